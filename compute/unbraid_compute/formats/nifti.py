"""One volume file: its grid, its values, and the way back."""

import os
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel import orientations
from nibabel.arrayproxy import ArrayProxy

from unbraid_compute import limits
from unbraid_compute.data.columns.voxels import VoxelGrid
from unbraid_compute.data.matrix import spans
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.compressed import open_decoded, read_into
from unbraid_compute.formats.nifti_headers import grid_of, interval_of, load_image
from unbraid_compute.formats.nifti_out import image_of
from unbraid_compute.sources.base import parsing
from unbraid_compute.sources.memory import Held
from unbraid_compute.tasks import checkpoint

SLAB_BYTES = 2**22
"""Small enough to be masked while it is still in the processor's cache."""


class VolumeFile:
    """A NIfTI or Analyze image of three dimensions, or a series of them."""

    image: Any

    def __init__(self, path: Path | Held, image: Any = None) -> None:
        """`image` is the file's header as `load_image` gives it, if that is at hand."""
        self.path, self.name = path if isinstance(path, Path) else Path(path.name), path.name
        with parsing(self.path, "an image"):
            self.image = path.image if isinstance(path, Held) else image or load_image(path)
            shape, stored = (*self.image.shape, 1, 1), self.image.dataobj.dtype
            if sum(length > 1 for length in shape[3:]) > 1 or min(shape) < 1:
                raise InvalidInput(
                    f"{self.name} has shape {self.image.shape}, not 3 or 4 dimensions."
                )
            if stored.kind not in "biuf":
                raise InvalidInput(f"{self.name} holds values of type {stored}, not real numbers.")
            limits.check_decoded_size(self.name, max(4, stored.itemsize) * prod(shape))
            self.grid = grid_of(self.image)
            self.interval = interval_of(self.image.header)
            """Seconds between volumes, if the header states it."""
        self.length: int = prod(shape[3:])

    @property
    def dtype(self) -> type:
        """Bytes stay bytes. Doubles and far offsets get float64, as float32 might round them."""
        stored, (slope, intercept) = self.image.dataobj.dtype, self._scaling
        if stored.kind in "bu" and stored.itemsize == 1 and (slope, intercept) == (1, 0):
            return np.uint8
        return np.float64 if stored.itemsize >= 8 or abs(intercept / slope) > 2**18 else np.float32

    @property
    def _scaling(self) -> tuple[float, float]:
        data = self.image.dataobj
        return float(getattr(data, "slope", 1)), float(getattr(data, "inter", 0))

    def slabs(self, grid: VoxelGrid) -> Iterator[np.ndarray]:
        """A few volumes at a time (x, y, z, volumes), turned to lie on `grid`."""
        return (slab.astype(self.dtype, copy=False) for slab in self.compact_slabs(grid))

    def compact_slabs(self, grid: VoxelGrid) -> Iterator[np.ndarray]:
        """As `slabs`, but integers that need no scaling keep their type."""
        slope, intercept = self._scaling
        for slab in self._stored_slabs():
            checkpoint()
            if (slope, intercept) != (1, 0) and isinstance(self._file, Path):
                slab = slab.astype(self.dtype)
                slab *= slope
                slab += intercept
            slab = slab.astype(slab.dtype.newbyteorder("="), copy=False)
            yield onto_grid(slab, self.grid, grid, self.name)

    @property
    def _file(self) -> Path | None:
        """The file that holds the values, unless nibabel has to be asked for them."""
        data = self.image.dataobj
        plain = type(data) is ArrayProxy and isinstance(data.file_like, str | os.PathLike)
        path = Path(data.file_like) if plain and data.order == "F" else None
        return path if path and path.suffix.lower() in (".nii", ".img", ".gz") else None

    def _stored_slabs(self) -> Iterator[np.ndarray]:
        data, shape = self.image.dataobj, self.grid.shape
        pieces = spans(self.length, max(1, SLAB_BYTES // (data.dtype.itemsize * prod(shape))))
        if (path := self._file) is None:
            series = np.asanyarray(data).reshape((*shape, self.length))
            yield from (np.ma.filled(series[..., span], np.nan) for span in pieces)
            return
        with parsing(path, "an image"), open_decoded(path) as file:
            file.seek(data.offset)
            for span in pieces:
                slab = np.empty((span.stop - span.start, *shape[::-1]), data.dtype)
                read_into(file, slab)
                if span.stop == self.length:
                    file.read(1)  # Only at its end does gzip compare the checksum.
                yield slab.T


def read_mask(path: Path | Held, grid: VoxelGrid) -> np.ndarray:
    """Where an image is finite and non-zero (x, y, z)."""
    file = VolumeFile(path)
    if file.length > 1:
        raise InvalidInput(f"The mask {path.name} has {file.length} volumes, but must have one.")
    return as_mask(next(file.compact_slabs(grid))[..., 0], path.name)


def as_mask(values: np.ndarray, name: str) -> np.ndarray:
    mask = np.isfinite(values) & (values != 0)
    if not mask.any():
        raise InvalidInput(f"The mask {name} is empty.")
    return mask


def onto_grid(values: np.ndarray, own: VoxelGrid, target: VoxelGrid, name: str) -> np.ndarray:
    """Flip and swap the first three axes to lie on `target`. Nothing is ever resampled."""
    if own == target:
        return values
    if (turn := _exact_turn(own, target)) is not None:
        return orientations.apply_orientation(values, turn)
    if _stored_alike(own, target):
        return values
    raise InvalidInput(
        f"{name} lies on another grid than the first image: {_describe(own)}, against "
        f"{_describe(target)}. Resample one to the other."
    )


def placement(own: VoxelGrid, target: VoxelGrid) -> str | None:
    """What `onto_grid` does, as the end of a sentence; None if it has nothing to do or assume."""
    if own == target:
        return None
    if (turn := _exact_turn(own, target)) is None:
        return "matched to the first image voxel by voxel, since one of them states no position"
    if turn.tolist() != [[0, 1], [1, 1], [2, 1]]:
        return "reoriented to the axes of the first image"
    return None


def _exact_turn(own: VoxelGrid, target: VoxelGrid) -> np.ndarray | None:
    affine, wanted = np.array(own.affine), np.array(target.affine)
    turn = orientations.io_orientation(np.linalg.pinv(wanted) @ affine)
    if np.isnan(turn).any() or [own.shape[a] for a in np.argsort(turn[:, 0])] != target.shape:
        return None
    drift = affine @ orientations.inv_ornt_aff(turn, own.shape) - wanted
    furthest = np.abs(drift[:3]) @ [*target.shape, 1]
    return turn if furthest.max() < 0.05 * target.voxel_sizes.min() else None


def _stored_alike(own: VoxelGrid, target: VoxelGrid) -> bool:
    """A header without a position matches one of its shape, axes and voxel size, if it has one."""
    unplaced = [grid for grid in (own, target) if not grid.space]
    axes = [orientations.aff2axcodes(np.array(grid.affine)) for grid in (own, target)]
    sized = np.allclose(own.voxel_sizes, target.voxel_sizes, rtol=1e-3)
    sizeless = any((grid.voxel_sizes == 1).all() for grid in unplaced)
    return (
        bool(unplaced) and own.shape == target.shape and axes[0] == axes[1] and (sized or sizeless)
    )


def _describe(grid: VoxelGrid) -> str:
    sizes = " x ".join(f"{size:.4g}" for size in grid.voxel_sizes)
    origin = ", ".join(f"{row[3]:.5g}" for row in grid.affine[:3])
    axes = "".join(code or "?" for code in orientations.aff2axcodes(np.array(grid.affine)))
    return f"{' x '.join(map(str, grid.shape))} voxels of {sizes} mm, {axes} from ({origin})"


def write_volumes(path: Path, volumes: np.ndarray, grid: VoxelGrid) -> None:
    """Write whole volumes (x, y, z, ...) in the type that they have."""
    nib.save(image_of(volumes, grid), path)
