import asyncio
import io
import mimetypes
import zipfile
from collections.abc import Iterator
from itertools import chain
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Path, Response
from fastapi.responses import StreamingResponse

from unbraid.errors import NotFound
from unbraid.wire import ResultFile
from unbraid_compute.data.matrix import size_of
from unbraid_compute.results.document import ResultDocument
from unbraid_service.records import works
from unbraid_service.records.exports import exported_file, exported_files
from unbraid_service.routes.arrays import NPY, Box, npy_response
from unbraid_service.routes.context import Caller, PathId, TheLab
from unbraid_service.store.objects import Store
from unbraid_service.work.published import open_arrays, read_output

router = APIRouter(tags=["Results"], prefix="/jobs/{id}/result")
SMALL_BYTES = 2**23
REPORT_POLICY = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"
ANY_FILE: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {"*/*": {}}}},
}


@router.get("", response_model=ResultDocument)
def get_result(lab: TheLab, user: Caller, id: PathId) -> Response:
    """A result's summary, tables, layouts and provenance, and its arrays' shapes."""
    works.succeeded(lab, user, "job", id)
    return Response(read_output(lab.database, id, "document"), media_type="application/json")


@router.get("/arrays/{name:path}", **NPY)
def get_array(
    lab: TheLab,
    user: Caller,
    id: PathId,
    name: Annotated[str, Path(description="A key of `arrays`.", examples=["sources"])],
    box: Box = "",
) -> Response:
    """One array, or part of it, as a `.npy` file."""
    works.succeeded(lab, user, "job", id)
    arrays = open_arrays(lab.database, lab.store, id)
    if name not in arrays:
        raise NotFound(f"The result has no array {name!r}. It has: {', '.join([*arrays][:50])}.")
    return npy_response(arrays[name], box)


@router.get("/small.npz", **NPY)
def get_small_arrays(lab: TheLab, user: Caller, id: PathId) -> Response:
    """The smallest arrays in one `.npz` file: as many as fit in 8 MiB."""
    works.succeeded(lab, user, "job", id)
    arrays, room, buffer = open_arrays(lab.database, lab.store, id), SMALL_BYTES, io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(arrays, key=lambda name: size_of(arrays[name])):
            if (room := room - size_of(arrays[name])) >= 0 or not size_of(arrays[name]):
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, np.asarray(arrays[name]))
    return Response(buffer.getvalue(), media_type="application/octet-stream")


@router.get("/files")
async def list_result_files(lab: TheLab, user: Caller, id: PathId) -> list[ResultFile]:
    """The files that saving the result writes: maps in the input's format, tables, the report.

    The first request for any of them waits while a worker makes them.
    """
    files = await exported_files(lab, user, id)
    return [ResultFile(name=name, size=file["size"]) for name, file in files.items()]


@router.get("/files/{name:path}", **ANY_FILE)
async def get_result_file(
    lab: TheLab,
    user: Caller,
    id: PathId,
    name: Annotated[str, Path(description="A file's name.", examples=["report.html"])],
) -> Response:
    """One of those files."""
    file = await exported_file(lab, user, id, name)
    kind, compressed = mimetypes.guess_type(name)
    blocks = lab.store.checked_stream(file)
    return StreamingResponse(
        chain([await asyncio.to_thread(next, blocks, b"")], blocks),
        media_type=kind if kind and not compressed else "application/octet-stream",
        headers={"Content-Length": str(file["size"]), "Content-Security-Policy": REPORT_POLICY},
    )


@router.get("/files.zip", **ANY_FILE)
async def get_result_zip(lab: TheLab, user: Caller, id: PathId) -> Response:
    """All those files. Unpacked, they are a saved result."""
    return StreamingResponse(
        _zipped(lab.store, await exported_files(lab, user, id)),
        media_type="application/zip",
        headers={"Content-Disposition": f'attachment; filename="{id}.zip"'},
    )


class _Pipe(io.RawIOBase):
    def __init__(self) -> None:
        self.written: list[bytes] = []

    def write(self, block: Any) -> int:
        self.written.append(bytes(block))
        return len(block)

    def drained(self) -> bytes:
        written, self.written = self.written, []
        return b"".join(written)


def _zipped(store: Store, files: dict[str, dict[str, Any]]) -> Iterator[bytes]:
    with zipfile.ZipFile(pipe := _Pipe(), "w") as archive:
        for name, file in files.items():
            with archive.open(name, "w", force_zip64=True) as member:
                for block in store.checked_stream(file):
                    member.write(block)
                    yield pipe.drained()
    yield pipe.drained()
