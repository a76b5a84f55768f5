"""Two-dimensional images and fields of labels."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt

from unbraid_compute import limits
from unbraid_compute.data.dataset import Dataset
from unbraid_compute.errors import InvalidInput
from unbraid_compute.model import Model
from unbraid_compute.sources.base import File, Files, Source, expand
from unbraid_compute.sources.images import PAIRS

_Slices = Annotated[list[NonNegativeInt], Field(min_length=1, max_length=limits.FILES)]


class Cut(Model):
    """Which part of an array makes the lattices."""

    axis: int | None = Field(None, ge=0, le=2)
    """The axis along which three dimensions are a stack. By default the last for NIfTI and MATLAB,
    and otherwise the first."""
    slice: NonNegativeInt | _Slices | None = None
    """The index on that axis of the one lattice to read, or of several. By default all."""
    missing: float | None = None
    """A value that marks pixels outside the region, as NaN always does."""
    variable: str | None = Field(None, max_length=1000)
    """The array to read, in a file that holds several."""


class Lattice(Cut, Source):
    """A lattice or a stack of them, from CSV, PNG, TIFF, NIfTI or array files."""

    kind: Literal["lattice"] = "lattice"
    files: Files
    mask: File | None = None
    """An image that is finite and non-zero at the pixels to keep, shaped like one lattice or like
    the whole file."""

    file_fields: ClassVar[tuple[str, ...]] = ("files", "mask")
    suffixes: ClassVar[tuple[str, ...]] = (".png", ".tif", ".tiff")

    @classmethod
    def of_paths(cls, paths: list[Path], **options: Any) -> Self:
        for path in paths:
            if path.name.lower().endswith(PAIRS):
                raise InvalidInput(f"{path.name} is half of an Analyze pair. Save it as one .nii.")
        return super().of_paths(paths, **options)

    def read(self) -> Dataset:
        from unbraid_compute.formats.lattices import read_lattices

        return read_lattices(self)


def lattice(
    data: Any,
    *,
    mask: Any = None,
    axis: int | None = None,
    slice: int | Sequence[int] | None = None,
    missing: float | None = None,
    variable: str | None = None,
) -> Lattice | Dataset:
    """Lattices from a path, a glob pattern, a list of paths or an array. See `Lattice`.

    An array is height x width or a stack of those, and gives a dataset at once.
    """
    cut = Cut(axis=axis, slice=slice, missing=missing, variable=variable)
    if isinstance(mask, str | os.PathLike):
        mask = expand(mask)[0]
    if not isinstance(
        data[0] if isinstance(data, list | tuple) and data else data, str | os.PathLike
    ):
        from unbraid_compute.formats.lattices import lattices_of

        return lattices_of(data, cut, mask)
    if not isinstance(mask, Path | None):
        raise InvalidInput("mask: with files as data, the mask must be a file too.")
    return Lattice.of_paths(expand(data), mask=mask, **cut.model_dump())
