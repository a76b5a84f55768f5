"""Sending files and arrays: only what the server lacks, and from where a broken upload stopped."""

import hashlib
import io
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from unbraid.errors import Conflict, NotFound, Unavailable
from unbraid.progress import bar
from unbraid.wire import DatasetInfo, DatasetRequest, FileInfo, Upload, UploadRequest, source_digest
from unbraid_compute.data.dataset import Dataset
from unbraid_compute.data.matrix import Array
from unbraid_compute.sources.base import Source
from unbraid_compute.sources.matrix import Matrix

if TYPE_CHECKING:
    from unbraid.transport import Transport

BLOCK = 2**20


@dataclass(frozen=True)
class Content:
    """Bytes to upload, which can be read from any offset."""

    name: str
    size: int
    sha256: str
    blocks: Callable[[int], Iterator[bytes]]

    @classmethod
    def of(cls, name: str, blocks: Callable[[int], Iterator[Any]]) -> "Content":
        digest, size = hashlib.sha256(), 0
        for block in blocks(0):
            digest.update(block)
            size += len(block)
        return cls(name, size, digest.hexdigest(), blocks)


def file_content(path: Path, cleanup: ExitStack) -> Content:
    """A folder, such as a zarr array, travels as a zip file."""
    if path.is_dir():
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), path.name)
        path = Path(shutil.make_archive(str(scratch), "zip", path))
    return Content.of(path.name, partial(_file_blocks, path))


def _file_blocks(path: Path, offset: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(offset)
        yield from iter(partial(file.read, BLOCK), b"")


def _memory_blocks(pieces: list[Any], offset: int) -> Iterator[memoryview]:
    for piece in (memoryview(piece) for piece in pieces):
        yield from (piece[start : start + BLOCK] for start in range(offset, len(piece), BLOCK))
        offset = max(offset - len(piece), 0)


def _as_files(dataset: Dataset) -> tuple[Source, dict[Path, Content]]:
    """A dataset in memory as `.npy` files and its layout, none of which is written to disk."""
    paths = {"file": Path("array.npy"), "layout": Path("layout.json")}
    pieces = {
        paths["file"]: _encode_npy(dataset.values),
        paths["layout"]: [dataset.layout.model_dump_json().encode()],
    }
    if dataset.removed_confounds is not None:
        paths["removed_confounds"] = Path("removed_confounds.npy")
        pieces[paths["removed_confounds"]] = _encode_npy(dataset.removed_confounds)
    contents = {p: Content.of(p.name, partial(_memory_blocks, own)) for p, own in pieces.items()}
    return Matrix.model_validate(paths), contents


def _encode_npy(array: Array) -> list[Any]:
    values, header = np.ascontiguousarray(array), io.BytesIO()
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(values))
    return [header.getvalue(), values.reshape(-1).view(np.uint8)]


def send_file(http: "Transport", content: Content, advance: Callable[[int], Any]) -> FileInfo:
    """`advance` is told the bytes that the server has."""
    request = UploadRequest(name=content.name, size=content.size, sha256=content.sha256)

    def counted(offset: int) -> Iterator[bytes]:
        for block in content.blocks(offset):
            yield bytes(block)
            advance(offset := offset + len(block))

    def resume() -> FileInfo:
        upload = http.post(Upload, "/uploads", request)
        if upload.file is None:
            path, at = f"/uploads/{upload.id}", upload.offset
            try:
                reply = http.once("PATCH", path, params={"offset": at}, content=counted(at))
            except Conflict as error:
                raise Unavailable(str(error)) from error
            upload = Upload.model_validate_json(reply.content)
        if upload.file is None:
            raise Conflict(f"{content.name} became shorter while it was being sent.")
        return upload.file

    return http.retrying(resume)


def send_dataset(
    http: "Transport",
    data: Source | Dataset,
    name: str,
    progress: bool,
    wait: Callable[[DatasetInfo], DatasetInfo],
) -> DatasetInfo:
    with ExitStack() as cleanup:
        if isinstance(data, Dataset):
            source, contents = _as_files(data)
        else:
            source, contents = data, {path: file_content(path, cleanup) for path in data.paths()}
        digest = source_digest(source, lambda path: (contents[path].name, contents[path].sha256))
        for known in http.pages(DatasetInfo, "/datasets", digest=digest):
            if known.state not in ("failed", "cancelled"):
                return wait(known)
        total, before, ids = sum(content.size for content in contents.values()), 0, {}
        with bar("upload", progress, total=total, unit="B", unit_scale=True) as shown:
            for path, content in contents.items():
                advance = partial(lambda base, sent: shown.update(base + sent - shown.n), before)
                ids[path] = send_file(http, content, advance).id
                before += content.size
    request = DatasetRequest(name=name, source=source.with_files(lambda path: Path(ids[path])))
    made = wait(http.post(DatasetInfo, "/datasets", request, params={"wait": 1}))
    if isinstance(data, Dataset):
        # The dataset is all that an array is wanted for, so its copy as a file is not kept.
        with suppress(Conflict, NotFound):
            http.send("DELETE", f"/files/{ids[Path('array.npy')]}")
    return made
