"""What CIFTI and GIFTI files have in common once their headers are read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np

from unbraid_compute.data.columns.surfaces import Sites
from unbraid_compute.data.matrix import spans
from unbraid_compute.errors import InvalidInput
from unbraid_compute.tasks import checkpoint

MAPS_PER_SLAB = 32
SITES_PER_TILE = 1024
"""CIFTI stores site after site. A tile stays in cache while it is transposed."""


@dataclass
class SiteFile:
    name: str
    grid: Sites
    length: int
    dtype: type
    load: Callable[[], np.ndarray]
    """Gives all values (sites x maps)."""
    interval: float | None = None
    maps: list[str] | None = None
    """Their names, unless they are a time series."""

    def compact_slabs(self, grid: Sites) -> Iterator[np.ndarray]:
        """A few maps at a time (sites x maps), in the order of `grid`."""
        order: slice | np.ndarray = slice(None)
        if grid != self.grid:
            order = grid.sites_in(self.grid, self.name)
            if (order < 0).any() or len(grid.structures()) > len(self.grid.structures()):
                raise InvalidInput(
                    f"{self.name} lacks sites that the first image has: it has "
                    f"{self.grid.described()}, against {grid.described()}."
                )
        values = self.load()
        for span in spans(self.length, MAPS_PER_SLAB):
            checkpoint()
            stored = values[order, span]
            slab: np.ndarray = np.empty(stored.shape, self.dtype, order="F")
            for sites in spans(len(slab), SITES_PER_TILE):
                slab[sites] = stored[sites]
            yield slab


def parse_xml(content: bytes) -> ElementTree.Element:
    """ElementTree opens no other file, and a declared entity could only serve to inflate text."""
    if b"<!ENTITY" in content.replace(b"\0", b""):
        raise ValueError("its XML declares entities")
    return ElementTree.fromstring(content.rstrip(b"\0"))


def printable(text: str) -> str:
    """XML has no place for control characters."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
