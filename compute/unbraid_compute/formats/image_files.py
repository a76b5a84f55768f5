"""Volumes, CIFTI and GIFTI behind one interface."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import nibabel as nib
import numpy as np

from unbraid_compute.data.columns.surfaces import Grayordinates, Sites, Vertices
from unbraid_compute.data.columns.voxels import VoxelGrid, Voxels
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats import cifti, gifti
from unbraid_compute.formats.nifti import VolumeFile, as_mask, placement, read_mask
from unbraid_compute.formats.nifti_headers import (
    has_milliseconds_as_seconds,
    has_two_positions,
    load_image,
)
from unbraid_compute.sources.base import parsing
from unbraid_compute.sources.images import Recording
from unbraid_compute.sources.memory import Held

Space = VoxelGrid | Grayordinates | Vertices
"""All the cells that an image has, before any is left out."""


class ImageFile(Protocol):
    name: str
    length: int
    interval: float | None

    @property
    def grid(self) -> Any: ...
    @property
    def dtype(self) -> type: ...
    def compact_slabs(self, grid: Any) -> Iterator[np.ndarray]: ...


def open_image(recording: Recording, space: Space | None = None) -> ImageFile:
    """A file, or a pair of hemispheres, which must be of the same format as `space`."""
    file = _open(recording)
    if space is not None and type(file.grid) is not type(space):
        formats: dict[type, str] = {
            VoxelGrid: "a volume",
            Grayordinates: "CIFTI",
            Vertices: "GIFTI",
        }
        raise InvalidInput(
            f"{file.name} is {formats[type(file.grid)]}, but the first image is "
            f"{formats[type(space)]}. Give images of one kind."
        )
    return file


def _open(recording: Recording) -> ImageFile:
    first = recording[0]
    if isinstance(first, Held):
        if isinstance(first.image, nib.GiftiImage):
            return gifti.read_gifti(recording)
        if isinstance(first.image, nib.Cifti2Image):
            return cifti.read_cifti(first, first.image)
        return VolumeFile(first)
    if first.name.lower().endswith((".gii", ".gii.gz")):
        return gifti.read_gifti(recording)
    with parsing(first, "an image"):
        image = load_image(first)
    return cifti.read_cifti(first, image) if cifti.is_cifti(image) else VolumeFile(first, image)


def mask_of(mask: Path | Held | None, space: Space) -> np.ndarray | None:
    """Where a mask is on, in the shape of `space`."""
    if mask is None:
        return None
    if isinstance(mask, Held) and isinstance(mask.image, np.ndarray):
        if mask.image.shape != shape_of(space):
            raise InvalidInput(f"mask: the shape is {mask.image.shape}, not {shape_of(space)}.")
        return as_mask(mask.image, "array")
    file = open_image((mask,), space)
    if isinstance(space, VoxelGrid):
        return read_mask(mask, space)
    if file.length > 1:
        raise InvalidInput(f"The mask {mask.name} has {file.length} maps, but must have one.")
    return as_mask(next(file.compact_slabs(space))[:, 0], mask.name)


def shape_of(space: Space) -> tuple[int, ...]:
    return tuple(space.shape) if isinstance(space, VoxelGrid) else (space.total,)


def columns_of(space: Space, keep: np.ndarray) -> Voxels | Sites:
    return Voxels.of_mask(keep, space) if isinstance(space, VoxelGrid) else space.keeping(keep)


def remarks(file: ImageFile, space: Space) -> list[tuple[str, str]]:
    """What had to be done or assumed: the end of a sentence, and the file's name."""
    if not isinstance(file, VolumeFile) or not isinstance(space, VoxelGrid):
        return [] if file.grid == space else [("matched to the first image's sites", file.name)]
    found = [placement(file.grid, space)]
    if has_two_positions(file.image.header):
        found.append("placed by the sform, although the qform has left and right the other way")
    if file.length > 1 and has_milliseconds_as_seconds(file.image.header):
        found.append("taken to have its repetition time in milliseconds, not in seconds as stated")
    return [(remark, file.name) for remark in found if remark]
