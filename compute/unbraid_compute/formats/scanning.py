"""Volumes to a matrix, decompressing each only once."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import DTypeLike

from unbraid_compute.formats.masking import Survey
from unbraid_compute.tasks import checkpoint

HELD_BYTES = 2**28
SHEET_BYTES = 2**25
"""A long run is held on sheets so large that each goes back to the system once it is copied."""


class Scan:
    """One pass over slabs (... x volumes), which keeps the values of all voxels that are not zero.

    The voxels to keep are known only after the last volume, and most of the time goes into
    decompression, so the values are set aside until then. If they outgrow `HELD_BYTES` and
    fill most of the grid, as a head with noisy air around it does, they are let go and read again.
    """

    def __init__(
        self, slabs: Callable[[], Iterable[np.ndarray]], inside: np.ndarray | None, averaged: bool
    ) -> None:
        self._slabs = slabs
        self._pieces: list[np.ndarray] | None = []
        self._cells = np.empty(0, np.intp) if inside is None else offsets_of(inside)
        self._low, self._high, self._total = np.empty((3, 0))
        self._averaged = averaged
        self._free = np.empty(0, np.uint8)
        self.volumes = held = 0
        for slab in slabs():
            block = _flat(slab)
            if not self.volumes:
                self._shape = slab.shape[:-1]
                self._finite = np.isfinite(block[0])
                self._unseen = self._finite.copy() if inside is None else None
            cells = self._notice(block)
            held += (size := len(block) * cells.size * block.itemsize)
            if inside is None and held > HELD_BYTES and 2 * size > block.nbytes:
                self._pieces = None
            long = self._pieces is not None and held > SHEET_BYTES
            room = self._room(size) if long else np.empty(size, np.uint8)
            piece = room.view(block.dtype).reshape(len(block), cells.size)
            self._add(block.take(cells, 1, piece, "clip"))
            if self._pieces is not None:
                self._pieces.append(piece)
        del self._free

    def _room(self, size: int) -> np.ndarray:
        if size > self._free.size:
            self._free = np.empty(max(size, SHEET_BYTES), np.uint8)
        taken = -(-size // 64) * 64
        room, self._free = self._free[:size], self._free[taken:]
        return room

    def _notice(self, block: np.ndarray) -> np.ndarray:
        """New voxels go last, so that each piece holds the first few of them."""
        if self._unseen is not None:
            new = (block != 0).any(axis=0) if len(block) > 1 else block[0] != 0
            if (found := np.flatnonzero(np.logical_and(new, self._unseen, out=new))).size:
                self._unseen[found] = False
                self._cells = np.concatenate([self._cells, found])
        return self._cells

    def _add(self, piece: np.ndarray) -> None:
        """A voxel that is new to this piece was zero in all before it."""
        low, high = piece.min(axis=0), piece.max(axis=0)
        if self.volumes:
            new = (0, len(low) - len(self._low))
            low = np.minimum(low, np.pad(self._low, new) if new[1] else self._low)
            high = np.maximum(high, np.pad(self._high, new) if new[1] else self._high)
        self._low, self._high = low, high
        if self._averaged:
            with np.errstate(invalid="ignore", over="ignore"):
                total = piece.sum(axis=0, dtype=np.result_type(piece, np.float32))
                total[: len(self._total)] += self._total
            self._total = total
        self.volumes += len(piece)

    def survey(self) -> Survey:
        finite = self._finite.copy()
        finite[self._cells] = np.isfinite(self._low) & np.isfinite(self._high)
        return Survey(
            self._spread(self._low != self._high),
            finite.reshape(self._shape, order="F"),
            self._spread(np.logical_or(self._low, self._high)),
            self.volumes,
            self._spread(self._total / self.volumes) if self._averaged else None,
        )

    def steady(self) -> tuple[np.ndarray, np.ndarray]:
        """The voxels that always have one value other than zero, counted in F order, and that."""
        same = (self._low == self._high) & (self._low != 0)
        return self._cells[same], self._low[same]

    def _spread(self, values: np.ndarray) -> np.ndarray:
        spread = np.zeros(self._finite.size, values.dtype)
        spread[self._cells] = values
        return spread.reshape(self._shape, order="F")

    def values(self, keep: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """(volumes x voxels), in the order of `volume[keep]`. It can be asked for once."""
        wanted = offsets_of(keep)
        values, row = np.empty((self.volumes, wanted.size), dtype), 0
        for block in self._held(wanted) if self._pieces else self._read_again(wanted):
            values[row : (row := row + len(block))] = block
        return values

    def _held(self, wanted: np.ndarray) -> Iterator[np.ndarray]:
        position = np.full(self._finite.size, self._cells.size, np.int32)
        position[self._cells] = np.arange(self._cells.size)
        order = position[wanted].astype(np.intp)
        width = order.max(initial=-1) + 1
        unchanged = np.array_equal(wanted, self._cells)
        while self._pieces:
            checkpoint()
            piece = self._pieces.pop(0)
            if piece.shape[1] < width:
                piece = np.pad(piece, [(0, 0), (0, width - piece.shape[1])])
            yield piece if unchanged else piece.take(order, axis=1)

    def _read_again(self, wanted: np.ndarray) -> Iterator[np.ndarray]:
        return (_flat(slab).take(wanted, axis=1) for slab in self._slabs())


def _flat(slab: np.ndarray) -> np.ndarray:
    """(volumes x cells), with the cells in F order, as files have them."""
    return np.ascontiguousarray(slab.T).reshape(slab.shape[-1], -1)


def offsets_of(mask: np.ndarray) -> np.ndarray:
    """Where each voxel of `volume[mask]` comes in F order."""
    cells = np.unravel_index(np.flatnonzero(mask), mask.shape)
    return np.ravel_multi_index(cells, mask.shape, order="F")
