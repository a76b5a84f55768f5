"""What a mixture sees of each column, computed chunk by chunk from a matrix that may be stored."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from unbraid_compute.data.matrix import CHUNK_COLUMNS, Array, Stacked, spans
from unbraid_compute.tasks import checkpoint

HELD_BYTES = 2**26
"""Statistics up to this size are computed once and kept."""


def column_spans(height: int, columns: int) -> list[slice]:
    """Pieces that divide the store's chunks, and that stay small even as float64."""
    width = CHUNK_COLUMNS
    while width > 256 and 8 * width * height > HELD_BYTES:
        width //= 2
    return spans(columns, width)


@dataclass(frozen=True)
class Statistics:
    """Iterating gives C-ordered float32 chunks (height x columns)."""

    values: Array
    height: int
    transform: Callable[[np.ndarray], np.ndarray] = np.asarray
    """From some columns of `values` to their statistics."""
    positions: np.ndarray | None = None
    """The columns to use, ascending and perhaps repeated; None for all."""

    @property
    def columns(self) -> int:
        return self.values.shape[1] if self.positions is None else self.positions.shape[0]

    @property
    def capacity(self) -> int:
        """How many columns may be held at once."""
        return HELD_BYTES // (4 * self.height)

    def spans(self) -> list[slice]:
        return column_spans(max(self.height, self.values.shape[0]), self.values.shape[1])

    def shares(self) -> list[list[slice]]:
        """The spans of each task. They depend on the shape alone."""
        every = self.spans()
        return [every[share] for share in spans(len(every), -(-len(every) // 32))]

    def read(self, wanted: list[slice]) -> Iterator[np.ndarray]:
        for span in wanted:
            checkpoint()
            if self.positions is None:
                chunk = self.values[:, span]
            else:
                first, last = self.positions.searchsorted([span.start, span.stop])
                if first == last:
                    continue
                chunk = self.values[:, span].take(self.positions[first:last] - span.start, axis=1)
            yield np.ascontiguousarray(self.transform(chunk), np.float32)

    def __iter__(self) -> Iterator[np.ndarray]:
        return self.read(self.spans())

    def at(self, positions: np.ndarray) -> Self:
        """Only some of these columns, given in ascending order."""
        own = positions if self.positions is None else self.positions[positions]
        return replace(self, positions=own)

    def gather(self) -> np.ndarray:
        return np.hstack(list(self))

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """At most `count` of the columns, drawn without replacement."""
        if count >= self.columns:
            return self.gather()
        return self.at(np.sort(rng.choice(self.columns, count, replace=False))).gather()

    def held(self) -> "Statistics":
        """The same statistics, no longer tied to the input if they are small."""
        if self.columns > self.capacity:
            return self
        return Statistics(Stacked([self.gather()]), self.height)
