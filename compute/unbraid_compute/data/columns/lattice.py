"""Columns that are the columns of pixels in an image."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from unbraid_compute.data.columns.base import Columns
from unbraid_compute.data.columns.voxels import VoxelGrid
from unbraid_compute.model import Model


class Slicing(Model):
    """Where lattices lie in the volume that they were cut from."""

    grid: VoxelGrid
    axis: int = Field(ge=0, le=2)
    indices: list[NonNegativeInt]


class Pixels(Columns):
    """A lattice is kept whole, as `height` rows. Those of a stack follow one another."""

    kind: Literal["pixels"] = "pixels"
    height: PositiveInt
    stack: list[str] | None = None
    """The name of each lattice, if results are to have an axis for them."""
    origin: Literal["array", "picture"] | Slicing = "array"
    """What it was read from, and so how results are written."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if isinstance(cut := self.origin, Slicing):
            shape = list(cut.grid.shape)
            depth = shape.pop(cut.axis)
            if shape != [self.height, self.count] or len(cut.indices) != self.lattices:
                raise ValueError("the slices of the volume do not match the lattices")
            if max(cut.indices, default=depth) >= depth:
                raise ValueError("a slice lies outside the volume")
        return self

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.count

    @property
    def lattices(self) -> int:
        return 1 if self.stack is None else len(self.stack)

    def size_in_words(self, rows: str) -> str:
        lattices = "a lattice" if self.lattices == 1 else f"{self.lattices:,} lattices"
        return f"{lattices} of {super().size_in_words(f'{self.height:,}')}"

    def write(self, stem: Path, maps: np.ndarray, names: Sequence[str]) -> None:
        """`maps` has a lattice's two axes last, and a stack's axis first."""
        from unbraid_compute.formats.lattice_out import write_lattices

        write_lattices(stem, maps.reshape(self.lattices, -1, *self.shape), self.origin)
