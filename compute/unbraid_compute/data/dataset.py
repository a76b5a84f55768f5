"""Datasets, and the set of them that a job is given."""

import json
from dataclasses import dataclass, field, replace
from operator import is_none
from typing import Any, Self

import numpy as np
import xxhash
from pydantic import Field

from unbraid_compute.data.columns import AnyColumns
from unbraid_compute.data.columns.variables import Variables
from unbraid_compute.data.matrix import Array, Stacked, size_of
from unbraid_compute.data.rows import Rows
from unbraid_compute.errors import InvalidInput
from unbraid_compute.model import Model


class Layout(Model):
    """What a dataset's rows and columns are."""

    rows: Rows
    columns: AnyColumns
    notes: list[str] = Field(default_factory=list)
    """What was left out, mended or assumed while reading."""
    counts: dict[str, int] = Field(default_factory=dict)
    """The same as figures, such as `constant_voxels`."""
    space: str | None = Field(None, exclude_if=is_none)
    """The template that images are registered to, if a file name or an option states it."""

    def fingerprint(self) -> str:
        """A hash of what pairs and groups the values: IDs, lengths of runs, names, categories."""
        columns = self.columns.model_dump(include={"names", "levels"}, exclude_defaults=True)
        labels = [self.rows.ids, [span.stop for span in self.rows.spans()], columns]
        return f"xxh3-128:{xxhash.xxh3_128_hexdigest(json.dumps(labels, sort_keys=True).encode())}"


@dataclass(frozen=True)
class Dataset:
    """A matrix (rows x columns) and its layout.

    On the server `values` stays in the store, even inside a task: slice it, or call `np.asarray`.
    """

    values: Array
    layout: Layout
    fingerprint: str | None = None
    """The hash of `values`, where it is already known."""
    removed_confounds: Array | None = None
    """(rows x terms): what the reader regressed out of each run, padded with zeros. A later filter
    includes them in its projection, so that it does not bring them back."""

    def __post_init__(self) -> None:
        expected = (self.rows.count, self.columns.count)
        if self.values.shape != expected:
            raise InvalidInput(f"The values have shape {self.values.shape}, the layout {expected}.")

    @classmethod
    def of_array(cls, array: Any, name: str = "The array") -> Self:
        """A bare matrix, whose rows and columns have no names."""
        values = as_numbers(array, name)
        if values.ndim != 2 or not values.size:
            raise InvalidInput(
                f"{name} has shape {values.shape}, but must be a matrix of rows (time points or "
                "subjects) x columns (voxels or variables)."
            )
        rows, columns = values.shape
        return cls(values, Layout(rows=Rows(count=rows), columns=Variables(count=columns)))

    @property
    def rows(self) -> Rows:
        return self.layout.rows

    @property
    def columns(self) -> AnyColumns:
        return self.layout.columns

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.count, self.columns.count

    def load(self) -> Self:
        """This dataset with its values as one numpy array."""
        removed = None if self.removed_confounds is None else np.asarray(self.removed_confounds)
        return replace(self, values=np.asarray(self.values), removed_confounds=removed)

    def lazy(self) -> Self:
        """This dataset in the form that a task can return without the next one reading it whole."""
        return replace(self, values=Stacked([self.values]))

    def __repr__(self) -> str:
        rows, columns = self.rows, self.columns
        return f"<Dataset: {rows.count:,} rows ({rows.kind}) x {columns.count:,} {columns.kind}>"


def as_numbers(array: Any, name: str) -> np.ndarray:
    """Real numbers in native byte order, copied only if they are not that already."""
    if np.ma.is_masked(array):
        raise InvalidInput(f"{name} has masked entries. Fill them in or leave their columns out.")
    try:
        values = np.asarray(array)
    except ValueError as error:
        raise InvalidInput(f"{name} is not rectangular: {error}") from None
    if values.dtype.kind not in "biuf":
        raise InvalidInput(f"{name} holds values of type {values.dtype}, not real numbers.")
    if values.dtype.kind == "b":
        return values.view(np.uint8)
    if values.dtype.kind == "f":
        return values.astype(np.float32 if values.dtype.itemsize <= 4 else np.float64, copy=False)
    return values.astype(values.dtype.newbyteorder("="), copy=False)


@dataclass(frozen=True)
class Inputs:
    """The datasets of a job: `data` by modality, and `extras` such as confounds by their role."""

    data: dict[str, Dataset] = field(default_factory=dict)
    extras: dict[str, Dataset] = field(default_factory=dict)

    @property
    def only(self) -> Dataset:
        """The dataset of a method that takes exactly one."""
        if len(self.data) != 1:
            raise InvalidInput(f"data: this method takes one dataset, and got {len(self.data)}.")
        return next(iter(self.data.values()))

    @property
    def all(self) -> dict[str, Dataset]:
        return self.data | self.extras

    @property
    def size(self) -> int:
        """Bytes that all values take in memory."""
        return sum(size_of(dataset.values) for dataset in self.all.values())
