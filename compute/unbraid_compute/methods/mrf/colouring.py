"""A lattice laid out so that sites which do not interact are neighbours in memory.

The lattice is padded and read row by row, which makes each position one offset. If `colours`
divides none of the offsets, the sites whose index has the same remainder are independent given all
others. Each such class is stored as one run, and the neighbours of consecutive sites are then
consecutive too, so that loops over sites vectorise whatever the positions.
"""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np

from unbraid_compute.data.matrix import spans
from unbraid_compute.methods.mrf.positions import Position
from unbraid_compute.numerics.kernels import kernel
from unbraid_compute.tasks import checkpoint

PAIRS_PER_CALL = 2**24
"""Bounds the time between two checkpoints."""


class Colouring:
    """With `coloured` off there is one class, for work that changes no site."""

    def __init__(
        self, shape: Sequence[int], positions: Sequence[Position], coloured: bool = True
    ) -> None:
        self.shape = height, width = shape[0], shape[1]
        pairs = np.array(positions, np.int64).reshape(-1, 2)
        a, b = np.clip(pairs, (-height, -width), (height, width)).T
        least = width + int(np.abs(b).max(initial=0))
        self.colours, self.stride = next(
            (colours, stride)
            for colours in count(1)
            for stride in range(least, least + min(colours, 8))
            if not coloured or np.all((a * stride + b) % colours)
        )
        steps = np.concatenate([a * self.stride + b, -a * self.stride - b])
        self.margin = int(steps.max(initial=0)) // self.colours + 1
        self.length = -(-height * self.stride // self.colours)
        self.plane = self.length + 2 * self.margin
        own = np.arange(self.colours)[:, None]
        along, other = np.divmod(own + steps, self.colours)
        self.offsets: np.ndarray = (other - own) * self.plane + along
        """Colours x neighbours: first along each position, then against each."""
        step = max(2**12, PAIRS_PER_CALL // max(len(steps), 8))
        self._runs = [
            (colour, colour * self.plane + self.margin + span.start, span.stop - span.start)
            for colour in range(self.colours)
            for span in spans(self.length, step)
        ]

    def runs(self) -> Iterator[tuple[int, int, int]]:
        """The colour, first cell and length of stretches that together hold every site."""
        for run in self._runs:
            checkpoint()
            yield run

    def pack(self, image: np.ndarray, fill: Any) -> np.ndarray:
        """The cells of an image, with `fill` in the padding."""
        flat = np.full(self.length * self.colours, fill, image.dtype)
        self._window(flat)[:] = image
        cells = np.full((self.colours, self.plane), fill, image.dtype)
        cells[:, self.margin : -self.margin] = flat.reshape(-1, self.colours).T
        return cells.ravel()

    def unpack(self, cells: np.ndarray) -> np.ndarray:
        flat = np.empty(self.length * self.colours, cells.dtype)
        for colour, plane in enumerate(cells.reshape(self.colours, -1)):
            flat[colour :: self.colours] = plane[self.margin : -self.margin]
        return self._window(flat)

    def cooccurrence(self, cells: np.ndarray, labels: int) -> np.ndarray:
        """Counts of label pairs: labels x labels x positions."""
        positions = self.offsets.shape[1] // 2
        counts = np.zeros((positions, 2, (labels + 1) ** 2), np.int64)
        for colour, start, size in self.runs():
            _count(cells, start, size, self.offsets[colour], labels + 1, counts)
        pairs = counts.sum(axis=1).reshape(positions, labels + 1, labels + 1)
        return pairs[:, :labels, :labels].transpose(1, 2, 0)

    def _window(self, flat: np.ndarray) -> np.ndarray:
        height, width = self.shape
        return flat[: height * self.stride].reshape(height, self.stride)[:, :width]


def by_neighbour(potentials: np.ndarray, absent: float) -> np.ndarray:
    """From labels x labels x positions to neighbours x the neighbour's code x the site's label."""
    labels, _, positions = potentials.shape
    table = np.full((2 * positions, labels + 1, labels), absent, potentials.dtype)
    table[:positions, :labels] = potentials.transpose(2, 1, 0)
    table[positions:, :labels] = potentials.transpose(2, 0, 1)
    return table


@kernel
def _count(
    cells: np.ndarray, start: int, size: int, offsets: np.ndarray, base: int, counts: np.ndarray
) -> None:
    # Two tallies in turn, since equal pairs come in runs and each increment waits for the last.
    own, wide = cells[start : start + size], np.uint64(base)
    for position in range(len(counts)):
        other = cells[start + offsets[position] :]
        even, odd = counts[position, 0], counts[position, 1]
        for half in range(size // 2):
            even[own[2 * half] * wide + other[2 * half]] += 1
            odd[own[2 * half + 1] * wide + other[2 * half + 1]] += 1
        if size % 2:
            even[own[size - 1] * wide + other[size - 1]] += 1
