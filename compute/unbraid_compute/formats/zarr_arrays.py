"""The arrays in a zarr folder, or in a zip file of one.

A file names its own codecs, among them pickle, and these decode to any size. So only known
compressors are run, each into a buffer of one chunk.
"""

import struct
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from pathlib import Path, PurePosixPath
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.abc.codec import BytesBytesCodec
from zarr.storage import LocalStore, StorePath, ZipStore

from unbraid_compute import limits
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.arrays import Entry, check_chunks
from unbraid_compute.formats.compressed import check_size, inflate, open_zip

METADATA = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")
METADATA_BYTES = 2**26
COMPRESSORS = ("blosc", "zstd", "lz4", "gzip", "zlib")
HARMLESS = ("bytes", "transpose", "crc32c")


def zarr_entries(path: Path, stack: ExitStack) -> dict[str, Entry]:
    store: Any
    if path.is_dir():
        store, top = LocalStore(path, read_only=True), ""
    else:
        top, store = _top_folder(path), ZipStore(path, mode="r")
    root = zarr.open(store, mode="r", path=top)
    stack.callback(store.close)
    nodes = [("", root)] if isinstance(root, zarr.Array) else root.members(max_depth=None)
    return {
        name: Entry(node.shape, node.dtype, partial(_read, node, path.name), streams=True)
        for name, node in nodes
        if isinstance(node, zarr.Array)
    }


def _top_folder(path: Path) -> str:
    """A zip file may hold the folder's content, or the folder itself."""
    with open_zip(path) as archive:
        found = [m for m in archive.infolist() if PurePosixPath(m.filename).name in METADATA]
    check_size(path, sum(member.file_size for member in found), METADATA_BYTES)
    if not found:
        raise InvalidInput(f"{path.name} holds no zarr array.")
    return min((member.filename.rpartition("/")[0] for member in found), key=len)


def _read(array: Any, name: str, index: tuple[slice, ...]) -> np.ndarray:
    limits.check_decoded_size(name, prod(array.shards or array.chunks) * array.dtype.itemsize)
    for shape in (array.shape, array.shards or array.chunks):
        check_chunks(name, shape, array.chunks)
    metadata = array.metadata
    if metadata.zarr_format == 3:
        metadata = replace(metadata, codecs=tuple(_bounded(metadata.codecs, name)))
    else:
        for codec in metadata.filters or ():
            _refuse(codec.codec_id, name)
        if (compressor := metadata.compressor) is not None:
            if compressor.codec_id not in COMPRESSORS:
                _refuse(compressor.codec_id, name)
            size = prod(array.chunks) * array.dtype.itemsize
            metadata = replace(metadata, compressor=_BoundedV2(compressor.codec_id, size))
    place = StorePath(array.store, array.path)
    return np.asarray(zarr.Array(zarr.AsyncArray(metadata, place))[index])


def _bounded(codecs: Iterable[Any], name: str, compressible: bool = True) -> Iterable[Any]:
    """Only a whole chunk may be compressed, and only once, so that its size is known."""
    for codec in codecs:
        kind = codec.to_dict()["name"].removeprefix("numcodecs.")
        if kind == "sharding_indexed":
            tuple(_bounded(codec.index_codecs, name, False))
            if any(inner.to_dict()["name"] == kind for inner in codec.codecs):
                _refuse("shards within shards", name)
            codec, compressible = replace(codec, codecs=tuple(_bounded(codec.codecs, name))), False
        elif kind in COMPRESSORS and compressible:
            codec, compressible = _BoundedV3(kind), False
        elif kind not in HARMLESS:
            _refuse(kind, name)
        yield codec


def _refuse(codec: str, name: str) -> None:
    raise InvalidInput(f"{name} is encoded with {codec}. Save it with zstd, blosc or gzip alone.")


def _decompress(compressor: str, data: Any, size: int) -> Any:
    if compressor in ("gzip", "zlib"):
        return inflate(bytes(data), size)
    # Blosc trusts the lengths in its header: decoded at byte 4, and stored at byte 12.
    if compressor == "blosc" and struct.unpack_from("<4xI4xI", data) != (size, len(data)):
        raise ValueError("a chunk is damaged")
    chunk = np.zeros(size, np.uint8)
    numcodecs.get_codec({"id": compressor}).decode(data, chunk)
    return chunk


class _BoundedV2(numcodecs.abc.Codec):
    codec_id = "bounded"

    def __init__(self, compressor: str, size: int) -> None:
        self.compressor, self.size = compressor, size

    def decode(self, buf: Any, out: Any = None) -> Any:
        return _decompress(self.compressor, buf, self.size)

    def encode(self, buf: Any) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class _BoundedV3(BytesBytesCodec):
    compressor: str
    is_fixed_size = False

    async def _decode_single(self, chunk_data: Any, chunk_spec: Any) -> Any:
        size = prod(chunk_spec.shape) * chunk_spec.dtype.to_native_dtype().itemsize
        decoded = _decompress(self.compressor, chunk_data.as_numpy_array(), size)
        return chunk_spec.prototype.buffer.from_bytes(decoded)

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: Any) -> int:
        raise NotImplementedError
