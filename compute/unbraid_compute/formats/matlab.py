"""The arrays in a MATLAB file of any version, or in a plain HDF5 file."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy import io, sparse

from unbraid_compute import limits
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.arrays import Entry, check_chunks
from unbraid_compute.formats.compressed import check_size, inflate
from unbraid_compute.tasks import checkpoint

CLASSES = {"double": "f8", "single": "f4", "logical": "u1", "sparse": "f8"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
FILTERS = (h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_FLETCHER32)
"""For most others HDF5 would look for a plugin."""
MATRIX, COMPRESSED = 14, 15
CONTAINERS = {1, 2, 3, 16, 17}
"""The classes of v5 that hold other arrays: cell, struct, object, function and opaque."""


def matlab_entries(path: Path, stack: ExitStack) -> dict[str, Entry]:
    if h5py.is_hdf5(path):
        file = stack.enter_context(h5py.File(path, "r", locking=False))
        return dict(_hdf5_entries(file, path.name))
    check_sizes(path, limits.DECODED_BYTES)
    entries = {}
    for name, shape, kind in io.whosmat(path):
        if kind in CLASSES:
            entries[name] = Entry.whole(shape, CLASSES[kind], partial(_load, path, name, kind))
        elif kind == "struct" and prod(shape) == 1:
            entries |= _fields(name, io.loadmat(path, variable_names=[name], spmatrix=False)[name])
    return entries


def _load(path: Path, name: str, kind: str) -> np.ndarray:
    """MATLAB stores doubles that are whole numbers in a smaller type."""
    values = io.loadmat(path, variable_names=[name], spmatrix=False)[name]
    if sparse.issparse(values):
        values.check_format()
        values = values.toarray()
    return values if np.iscomplexobj(values) else values.astype(CLASSES[kind], copy=False)


def _fields(name: str, value: Any) -> dict[str, Entry]:
    if not isinstance(value, np.ndarray):
        return {}
    if value.dtype.names is None or value.size != 1:
        return {name: Entry(value.shape, value.dtype, value.__getitem__)}
    inner = (_fields(f"{name}.{field}", value[field].item()) for field in value.dtype.names)
    return {key: entry for entries in inner for key, entry in entries.items()}


def check_sizes(path: Path, most: int) -> None:
    """Refuse a v5 file that scipy would need more than `most` bytes to load."""
    total = 0
    with path.open("rb") as file:
        order = {b"IM": "<", b"MI": ">"}.get(file.read(128)[126:])
        while order and len(tag := file.read(8)) == 8:
            checkpoint()
            kind, size = struct.unpack(f"{order}II", tag)
            end, element = file.tell() + size, tag + file.read(min(size, 1024))
            if kind == COMPRESSED:
                element = zlib.decompressobj().decompress(element[8:], 24)
            _, stated, _, _, flags = struct.unpack_from(f"{order}5I", element)
            check_size(path, total := total + stated, most)
            if flags & 0xFF in CONTAINERS:
                file.seek(end - size)
                data = file.read(size)
                element = inflate(data, stated + 8) if kind == COMPRESSED else tag + data
                check_size(path, total := total + _slots(element, order), most)
            file.seek(end)


def _slots(element: bytes, order: str) -> int:
    """Bytes that the cells and structs in a variable claim, which scipy allots before it reads."""
    total = position = 0
    while position + 8 <= len(element):
        checkpoint()
        kind, size = struct.unpack_from(f"{order}II", element, position)
        position += 8
        if kind == MATRIX and size:
            flags, _, _, length = struct.unpack_from(f"{order}4I", element, position + 8)
            if flags & 0xFF in CONTAINERS:
                shape = struct.unpack_from(
                    f"{order}{min(length // 4, 64)}I", element, position + 24
                )
                if (cells := prod(shape)) > len(element):
                    raise ValueError("it has more cells than bytes")
                total += 8 * cells
        elif not kind >> 16:  # Otherwise the tag holds its data too.
            position += size + -size % 8
    return total


def _hdf5_entries(file: h5py.File, name: str) -> Iterator[tuple[str, Entry]]:
    """`visititems` follows neither soft nor external links."""
    datasets: dict[str, h5py.Dataset] = {}

    def visit(key: str, node: Any) -> None:
        checkpoint()
        if isinstance(node, h5py.Dataset) and not key.startswith("#"):
            # Even the shape of a virtual dataset may come from the files that it names.
            if node.is_virtual or node.external:
                raise InvalidInput(f"{name} keeps numbers in other files. Save them in one file.")
            if node.shape is not None:
                datasets[key] = node

    file.visititems(visit)
    for key, dataset in datasets.items():
        kind = dataset.attrs.get("MATLAB_class")
        kind = kind.decode() if isinstance(kind, bytes) else kind
        if kind is None and "MATLAB_class" not in dataset.parent.attrs:
            read = partial(_read_hdf5, dataset, name, False)
            yield key, Entry(dataset.shape, dataset.dtype, read, streams=True)
        elif kind in CLASSES and not dataset.attrs.get("MATLAB_empty"):
            read = partial(_read_hdf5, dataset, name, True)
            yield key.replace("/", "."), Entry(dataset.shape[::-1], dataset.dtype, read)


def _read_hdf5(
    dataset: h5py.Dataset, name: str, reverse: bool, index: tuple[slice, ...]
) -> np.ndarray:
    plan = dataset.id.get_create_plist()
    filters = [plan.get_filter(place)[0] for place in range(plan.get_nfilters())]
    if filters != [own for own in FILTERS if own in filters]:
        raise InvalidInput(
            f"{name} is compressed in an unusual way. Save it with gzip compression."
        )
    if dataset.chunks:
        size = prod(dataset.chunks) * dataset.dtype.itemsize
        limits.check_decoded_size(name, size)
        check_chunks(name, dataset.shape, dataset.chunks)
        if h5py.h5z.FILTER_DEFLATE in filters:
            dataset.id.chunk_iter(partial(_check_chunk, dataset, size))
    return dataset[index[::-1]].T if reverse else dataset[index]


def _check_chunk(dataset: h5py.Dataset, size: int, chunk: Any) -> None:
    """HDF5 inflates a chunk to whatever it holds, which may be 1,032 times its stored size."""
    checkpoint()
    if 1032 * chunk.size > min(limits.DECODED_BYTES, 2**30) and not chunk.filter_mask:
        inflate(dataset.id.read_direct_chunk(chunk.chunk_offset)[1], size)
