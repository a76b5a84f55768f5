"""Arrays in the store: zarr, in chunks that are bounded on every axis and carry a checksum."""

import base64
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import zarr
from numpy.lib.mixins import NDArrayOperatorsMixin
from zarr.storage import ObjectStore, StorePath

from unbraid_compute.data.matrix import CHUNK_COLUMNS, Array, Stacked
from unbraid_service.store.objects import Store, check_room, storing

CHUNK_BYTES = 2**22
Part = dict[str, Any]
"""A `StoredArray` as JSON, or {"npy": base64} for a small array that is kept in its place."""

# Every chunk is written, so that one which is absent can be told from one of zeros.
zarr.config.set({"array.write_empty_chunks": True, "async.concurrency": 4})


def chunk_shape(shape: Sequence[int], itemsize: int) -> list[int]:
    """Whole rows of at most `CHUNK_COLUMNS`, and equal shares of the other axes."""
    room, chunks = CHUNK_BYTES // itemsize, list[int]()
    for length in reversed([max(length, 1) for length in shape]):
        if not chunks and len(shape) > 1:
            chunks.append(min(length, CHUNK_COLUMNS))
        else:
            chunks.append(-(-length // -(-length // room)))
        room = max(room // chunks[-1], 1)
    return chunks[::-1]


def zarr_metadata(shape: Sequence[int], dtype: np.dtype, *codecs: dict[str, Any]) -> dict[str, Any]:
    chunks = chunk_shape(shape, dtype.itemsize)
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "data_type": dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": dtype.type(0).item(),
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, *codecs],
    }


class _NoGaps(ObjectStore):
    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if (chunk := await super().get(key, prototype, byte_range)) is None:
            raise FileNotFoundError(key)
        return chunk


@dataclass(frozen=True, eq=False)
class StoredArray(NDArrayOperatorsMixin):
    """A reference, which reads what is sliced.

    Any other use reads it whole. So a driver that computes with an array which is usually small,
    such as an unmixing matrix, still works when that array is large enough to be stored.
    """

    store: Store
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype
    finite: bool
    fortran: bool
    """BLAS rounds differently for each memory order, so the order is restored on reading."""

    @classmethod
    def write(cls, store: Store, key: str, values: np.ndarray) -> Self:
        finite = bool(np.isfinite([values.min(), values.max()]).all())
        stored = cls(store, key, values.shape, values.dtype, finite, bool(np.isfortran(values)))
        with storing("store an array"):
            check_room(store.folder, values.nbytes)
            store.put(f"{key}/zarr.json", json.dumps(stored._metadata).encode())
            stored._open(ObjectStore(store.objects))[...] = values
        return stored

    @property
    def _metadata(self) -> dict[str, Any]:
        # Measured values hardly compress, but masks, labels and genotypes do.
        lz4 = {"cname": "lz4", "clevel": 5, "shuffle": "noshuffle", "typesize": 1, "blocksize": 0}
        squeeze = [] if self.dtype.kind == "f" else [{"name": "blosc", "configuration": lz4}]
        return zarr_metadata(self.shape, self.dtype, *squeeze, {"name": "crc32c"})

    def _open(self, store: ObjectStore) -> zarr.Array:
        return zarr.Array.from_dict(StorePath(store, self.key), self._metadata)

    @cached_property
    def _reader(self) -> zarr.Array:
        return self._open(_NoGaps(self.store.objects))

    def __getitem__(self, index: Any) -> np.ndarray:
        with storing("read an array"):
            return np.asarray(self._reader[index])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype, order="F" if self.fortran else "C")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        arrays = [np.asarray(one) if isinstance(one, StoredArray) else one for one in inputs]
        return getattr(ufunc, method)(*arrays, **options)

    def __len__(self) -> int:
        return self.shape[0]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)


def to_part(array: Array) -> Part:
    if isinstance(array, StoredArray):
        known = {name: getattr(array, name) for name in ("key", "shape", "finite", "fortran")}
        return known | {"dtype": array.dtype.name}
    buffer = io.BytesIO()
    np.save(buffer, np.asarray(array), allow_pickle=False)
    return {"npy": base64.b64encode(buffer.getvalue()).decode()}


def from_part(store: Store, part: Part) -> Array:
    if "npy" in part:
        return np.load(io.BytesIO(base64.b64decode(part["npy"])))
    shape, dtype = tuple(part["shape"]), np.dtype(part["dtype"])
    return StoredArray(store, part["key"], shape, dtype, part["finite"], part["fortran"])


def from_parts(store: Store, parts: list[Part]) -> Array:
    """Parts that are joined along their rows. Stored ones stay unread, also inside a task."""
    arrays = [from_part(store, part) for part in parts]
    return arrays[0] if len(arrays) == 1 and "npy" in parts[0] else Stacked(arrays)
