"""Columns that are the voxels of a mask."""

from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from unbraid_compute import limits
from unbraid_compute.data.columns.base import Columns
from unbraid_compute.data.packing import pack_mask, unpack_mask
from unbraid_compute.model import Model
from unbraid_compute.numerics.scores import zscores

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase

_AffineRow = Annotated[list[float], Field(min_length=4, max_length=4)]


class VoxelGrid(Model):
    """The cells of a volume and their place in the world."""

    shape: Annotated[list[PositiveInt], Field(min_length=3, max_length=3)]
    affine: Annotated[list[_AffineRow], Field(min_length=4, max_length=4)]
    """From voxel indices to millimetres: right, anterior, superior."""
    space: int = Field(2, ge=0, le=5)
    """NIfTI's code for the world: 0 unknown, 1 scanner, 2 aligned, 3 Talairach, 4 MNI."""

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if prod(self.shape) > limits.VOXELS:
            raise ValueError(f"a volume may have at most {limits.VOXELS:,} voxels")
        return self

    @property
    def voxel_sizes(self) -> np.ndarray:
        """Millimetres along each of the three axes."""
        return np.linalg.norm(np.array(self.affine)[:3, :3], axis=0)

    def world(self, cells: np.ndarray) -> np.ndarray:
        """Voxel indices (... x 3) as millimetres."""
        affine = np.array(self.affine)
        return cells @ affine[:3, :3].T + affine[:3, 3]


class Voxels(Columns):
    """The voxels inside a mask, in the order of numpy's `volume[mask]`."""

    kind: Literal["voxels"] = "voxels"
    grid: VoxelGrid
    packed_mask: str
    """The mask in C order as bits, first voxel highest, then deflated and in base64."""

    panel_inches: ClassVar[tuple[float, float]] = (7.0, 1.5)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (inside := np.count_nonzero(self.mask)) != self.count:
            raise ValueError(f"the mask has {inside} voxels for {self.count} columns")
        return self

    def __hash__(self) -> int:
        return hash(self.packed_mask)

    @classmethod
    def of_mask(cls, mask: np.ndarray, grid: VoxelGrid) -> Self:
        return cls(count=int(np.count_nonzero(mask)), grid=grid, packed_mask=pack_mask(mask))

    @property
    def mask(self) -> np.ndarray:
        return unpack_mask(self.packed_mask, prod(self.grid.shape)).reshape(self.grid.shape)

    def volumes(self, maps: np.ndarray, outside: float = 0) -> np.ndarray:
        """Put maps (... x columns) back on the grid: (x, y, z, ...)."""
        filled = np.full((*self.grid.shape, *maps.shape[:-1]), outside, np.float32, order="F")
        filled[self.mask] = np.moveaxis(maps, -1, 0)
        return filled

    def cells(self) -> np.ndarray:
        """The indices of each column's voxel (columns x 3)."""
        return np.transpose(np.unravel_index(np.flatnonzero(self.mask), self.grid.shape))

    def labels(self) -> dict[str, list]:
        return dict(zip("xyz", self.grid.world(self.cells()).T.tolist(), strict=True))

    def write(self, stem: Path, maps: np.ndarray, names: Sequence[str]) -> None:
        from unbraid_compute.formats.nifti_out import write_maps

        write_maps(stem.parent / f"{stem.name}.nii.gz", self, maps)

    def draw(self, figure: "FigureBase", values: np.ndarray) -> None:
        from unbraid_compute.plots.slices import draw_slices

        draw_slices(figure, self, values)

    def draw_source(
        self, figure: "FigureBase", values: np.ndarray, means: np.ndarray | None
    ) -> None:
        from unbraid_compute.plots.slices import draw_overlay

        draw_overlay(figure, self, zscores(values), means)

    def source_caption(self) -> str:
        from unbraid_compute.plots.slices import overlay_caption

        return overlay_caption(self)

    def peaks(self, scores: np.ndarray, threshold: float, most: int) -> list[dict[str, list]]:
        """One row per cluster, at its peak in millimetres."""
        from unbraid_compute.numerics.clusters import Neighbourhood

        cells = self.cells()
        neighbourhood, tables = Neighbourhood(cells), []
        volume = abs(np.linalg.det(np.array(self.grid.affine)[:3, :3]))
        for values in scores:
            found = neighbourhood.clusters(values, threshold)
            peaks, sizes = found.peaks[:most], found.sizes[:most]
            table = dict(zip("xyz", self.grid.world(cells[peaks]).round(3).T, strict=True))
            table |= {"z_score": values[peaks], "voxels": sizes, "volume_mm3": sizes * volume}
            tables.append({name: column.tolist() for name, column in table.items()})
        return tables

    def locate(self, other: Columns) -> np.ndarray:
        from unbraid_compute.formats.nifti import onto_grid

        if not isinstance(other, Voxels):
            return super().locate(other)
        position = np.full(other.grid.shape, -1)
        position[other.mask] = np.arange(other.count)
        return onto_grid(position, other.grid, self.grid, "The second set of images")[self.mask]
