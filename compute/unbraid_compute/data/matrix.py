"""Matrices that may be too large to hold, and how to walk over them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import xxhash

from unbraid_compute.tasks import checkpoint

CHUNK_COLUMNS = 16_384
"""Columns that are read at once. The store's chunks have the same width."""


class Array(Protocol):
    """A numpy array, or a reference to one that is read when sliced."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __getitem__(self, index: Any, /) -> Any: ...
    def __array__(self) -> np.ndarray: ...


class Stacked:
    """Arrays joined along their rows. Stored parts stay in the store, even inside a task."""

    def __init__(self, parts: Sequence[Array]) -> None:
        self.parts: list[Array] = [
            inner
            for part in parts
            for inner in (part.parts if isinstance(part, Stacked) else [part])
        ]
        self._edges = np.cumsum([0, *(part.shape[0] for part in self.parts)]).tolist()
        self.shape: tuple[int, ...] = (self._edges[-1], *self.parts[0].shape[1:])
        self.dtype: np.dtype[Any] = np.result_type(*{part.dtype for part in self.parts})

    def __getitem__(self, index: Any) -> np.ndarray:
        """Read one row or a range of rows, and optionally a range of each other axis."""
        rows, *rest = index if isinstance(index, tuple) else (index,)
        if not isinstance(rows, slice):
            row = range(self.shape[0])[rows]
            return self[(slice(row, row + 1), *rest)][0]
        start, stop, step = rows.indices(self.shape[0])
        if step != 1:
            raise IndexError("Rows can only be read in one piece.")
        if start >= stop:
            return np.empty((0, *self.shape[1:]), self.dtype)[(slice(None), *rest)]
        pieces = [
            part[(slice(max(start - first, 0), min(stop, last) - first), *rest)]
            for part, (first, last) in zip(self.parts, pairwise(self._edges), strict=True)
            if first < stop and start < last
        ]
        if len(pieces) == 1:
            return pieces[0].astype(self.dtype, copy=False)
        return np.concatenate(pieces, dtype=self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype=dtype)

    def rows(self, span: slice) -> "Stacked":
        """The parts that make up `span`, unread, or else just those rows."""
        if span.start in self._edges and span.stop in self._edges:
            return Stacked(self.parts[self._edges.index(span.start) : self._edges.index(span.stop)])
        return Stacked([self[span]])


def size_of(array: Array) -> int:
    """Bytes that an array takes in memory."""
    return int(np.prod(array.shape)) * array.dtype.itemsize


def spans(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def fingerprint(array: Array) -> str:
    """A hash of the shape, type and values, whatever their layout in memory or in the store."""
    digest = xxhash.xxh3_128(f"{array.shape}{array.dtype.name}".encode())
    for part in array.parts if isinstance(array, Stacked) else [array]:
        rows = max(1, 2**26 * part.shape[0] // max(size_of(part), 1))
        for span in spans(part.shape[0], rows):
            checkpoint()
            digest.update(np.ascontiguousarray(part[span], dtype=array.dtype).data)
    return f"xxh3-128:{digest.hexdigest()}"
