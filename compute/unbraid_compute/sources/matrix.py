"""A matrix of numbers in a file."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from unbraid_compute.data.dataset import Dataset
from unbraid_compute.errors import InvalidInput
from unbraid_compute.sources.base import File, PathLike, Source, expand
from unbraid_compute.sources.series import SeriesOptions


class Matrix(SeriesOptions, Source):
    """A matrix of rows x columns in a `.npy`, `.npz`, MATLAB, HDF5, zarr or text file."""

    kind: Literal["matrix"] = "matrix"
    file: File
    variable: str | None = Field(None, max_length=1_000)
    """Which array to read, if the file holds several. A field of a struct is `name.field`."""
    transpose: bool = False
    """The file has a column per time point or subject, and a row per voxel or variable."""
    layout: File | None = None
    """A JSON file that says what the rows and columns are, as a dataset's `layout` does."""
    removed_confounds: File | None = None
    """A matrix (rows x terms) of the confounds that were already regressed out of each run. They
    are included in the projection that removes drifts, so that it does not bring them back."""

    file_fields: ClassVar[tuple[str, ...]] = ("file", "layout", "removed_confounds")
    suffixes: ClassVar[tuple[str, ...]] = (
        ".npy",
        ".npz",
        ".mat",
        ".h5",
        ".hdf5",
        ".zarr",
        ".zarr.zip",
    )

    def read(self) -> Dataset:
        from unbraid_compute.formats.matrix_files import read_matrix

        return self.declare_series(read_matrix(self))


def matrix(
    file: PathLike | np.ndarray,
    variable: str | None = None,
    *,
    transpose: bool = False,
    layout: PathLike | None = None,
    repetition_time: float | None = None,
    runs: Sequence[int | str] | np.ndarray | None = None,
) -> Matrix | Dataset:
    """A matrix from a path. See `Matrix` for the options.

    An array gives its dataset at once.
    """
    series: dict[str, Any] = {"repetition_time": repetition_time, "runs": runs}
    if not isinstance(file, np.ndarray):
        options = {"variable": variable, "transpose": transpose, "layout": layout}
        return Matrix.of_paths(expand(file), **options, **series)
    if variable or layout:
        raise InvalidInput("variable, layout: these apply to a file, not to an array in memory.")
    return SeriesOptions(**series).declare_series(Dataset.of_array(file.T if transpose else file))
