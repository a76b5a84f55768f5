"""Updating every site of a field from its conditional distribution."""

from collections.abc import Sequence

import numpy as np

from unbraid_compute.methods.mrf.colouring import Colouring, by_neighbour
from unbraid_compute.methods.mrf.positions import Position
from unbraid_compute.methods.mrf.updates import (
    DRAW,
    cumulative_limits,
    draw_from_table,
    sum_tables,
    update,
)

TABLE = 1024
"""The most entries per label in a table, which then stays in the fastest cache."""

_NO_VALUES = np.empty(0, np.float32)
_NO_ROWS = np.empty((0, 0), np.float32)


class Chain:
    """A coded field that changes in place. Missing pixels and those in `fixed` never do."""

    def __init__(
        self,
        codes: np.ndarray,
        positions: Sequence[Position],
        theta: np.ndarray,
        fixed: np.ndarray | None = None,
    ) -> None:
        self.labels = len(theta)
        self.colouring = Colouring(codes.shape, positions)
        self.cells = self.colouring.pack(codes, self.labels)
        self.free = self.cells < self.labels
        if fixed is not None:
            self.free &= ~self.colouring.pack(fixed, False)
        # The codes of several neighbours are the digits of one number, which looks up their sum.
        neighbours = self.colouring.offsets.shape[1]
        sizes = range(1, min(neighbours, 8) + 1)
        self._group = max(size for size in sizes if (self.labels + 1) ** size <= TABLE)
        self._active = b"?"
        self.set_theta(theta)

    def set_theta(self, theta: np.ndarray) -> None:
        table = by_neighbour(theta, 0)
        active = table.any(axis=(1, 2))
        if active.tobytes() != self._active:
            self._active = active.tobytes()
            offsets = self.colouring.offsets[:, active]
            offsets = np.pad(offsets, [(0, 0), (0, -offsets.shape[1] % self._group)])
            groups = offsets.shape[1] // self._group
            self._offsets = offsets.reshape(len(offsets), groups, self._group).copy()
        self._tables = sum_tables(table[active], self._group)

    def draw(self, sweeps: int, rng: np.random.Generator) -> None:
        """Gibbs sampling."""
        if len(self._tables) != 1:
            for _ in range(sweeps):
                self.sweep(DRAW, rng)
            return
        # One number holds all neighbours, so the distributions themselves can be looked up.
        limits = cumulative_limits(self._tables[0])
        for key in rng.bit_generator.random_raw(sweeps):
            for colour, start, size in self.colouring.runs():
                offsets = self._offsets[colour, 0]
                draw_from_table(self.cells, self.free, limits, offsets, start, size, key)

    def sweep(
        self,
        action: int,
        rng: np.random.Generator | None = None,
        image: np.ndarray = _NO_VALUES,
        classes: np.ndarray = _NO_ROWS,
        probabilities: np.ndarray = _NO_ROWS,
    ) -> int:
        """Visit each site once, and return how many changed.

        With `image` (cells) and `classes` (labels x [mean, deviation]) the distributions are also
        conditional on that image. They are written to `probabilities` (labels x cells), if given.
        """
        key = np.uint64(rng.bit_generator.random_raw() if rng else 0)
        state = (self.cells, self.free, self._tables, image, classes, probabilities)
        return sum(
            update(*state, self._offsets[colour], start, size, action, key)
            for colour, start, size in self.colouring.runs()
        )

    def codes(self) -> np.ndarray:
        return self.colouring.unpack(self.cells)

    def cooccurrence(self) -> np.ndarray:
        return self.colouring.cooccurrence(self.cells, self.labels)


def random_codes(shape: tuple[int, ...], labels: int, rng: np.random.Generator) -> np.ndarray:
    """Independent, equally likely labels."""
    return rng.integers(labels, size=shape, dtype=np.uint8)


def draw_codes(
    shape: tuple[int, ...],
    positions: Sequence[Position],
    theta: np.ndarray,
    sweeps: int,
    rng: np.random.Generator,
    inside: np.ndarray | bool = True,
) -> np.ndarray:
    """A coded field that was drawn from a random start."""
    labels = len(theta)
    chain = Chain(np.where(inside, random_codes(shape, labels, rng), labels), positions, theta)
    chain.draw(sweeps, rng)
    return chain.codes()
