"""A dataset as one lattice or a stack, and the way from their outcomes back to one result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, Self

import numpy as np

from unbraid_compute import limits, tasks
from unbraid_compute.data.columns.lattice import Pixels
from unbraid_compute.data.columns.variables import Variables
from unbraid_compute.data.dataset import Dataset, Layout
from unbraid_compute.data.listing import listed
from unbraid_compute.data.rows import Rows
from unbraid_compute.errors import InvalidInput
from unbraid_compute.methods.mrf.labels import labels_in, merge_labels
from unbraid_compute.results.result import DATA, Result, Table

PIXEL_AXES = ["row", "column"]


@dataclass(frozen=True)
class Outcome:
    """The part of a result that one lattice gives."""

    arrays: dict[str, np.ndarray]
    figures: dict[str, Any]
    """The summary of a single lattice, or one row of a stack's table `lattices`."""
    tables: dict[str, Table]
    notes: list[str]

    def blanked(self, note: str) -> "Outcome":
        """What stands, in the same shape, for a lattice of a stack that could not be fitted."""
        arrays = {
            name: np.full(array.shape, np.nan, np.promote_types(array.dtype, np.float32))
            for name, array in self.arrays.items()
        }
        tables: dict[str, Table] = {
            name: {column: [] for column in table} for name, table in self.tables.items()
        }
        return Outcome(arrays, dict.fromkeys(self.figures), tables, [note])


@dataclass(frozen=True)
class Stack:
    """The shape, names and notes of the lattices of a job."""

    pixels: Pixels
    layout: Layout

    @classmethod
    def of(cls, dataset: Dataset, name: str = "data") -> Self:
        columns, height = dataset.columns, dataset.rows.count
        if isinstance(columns, Variables) and not columns.levels and columns.names is None:
            columns = Pixels(count=columns.count, height=height)
        if not isinstance(columns, Pixels):
            raise InvalidInput(
                f"{name}: it was read as {columns.kind}, not as a lattice. Read it with "
                '`lattice(...)`, the source of kind "lattice".'
            )
        if columns.height * columns.lattices != height:
            raise InvalidInput(f"{name}: its {height} rows do not make up its lattices.")
        if prod(columns.shape) > limits.VOXELS:
            raise InvalidInput(f"{name}: a lattice may have at most {limits.VOXELS:,} pixels.")
        return cls(columns, dataset.layout.model_copy(update={"columns": columns}))

    @classmethod
    def blank(cls, pixels: Pixels) -> Self:
        return cls(pixels, Layout(rows=Rows(count=pixels.height * pixels.lattices), columns=pixels))

    @property
    def size(self) -> int:
        """The pixels of all lattices."""
        return self.pixels.lattices * prod(self.pixels.shape)

    def read(self, dataset: Dataset, index: int) -> np.ndarray:
        """One lattice, in a task. A dataset with only one gives it for every index."""
        start = index * self.pixels.height % dataset.rows.count
        return np.asarray(dataset.values[start : start + self.pixels.height])

    def map[Output](self, stage: str, function: Callable[[int], Output]) -> list[Output]:
        """Call `function` with the index of each lattice, in parallel."""
        return self.each(stage, function, range(self.pixels.lattices))

    def each[Output](
        self, stage: str, function: Callable[[Any], Output], items: Any
    ) -> list[Output]:
        """The same with one item per lattice."""
        batch = min(16, max(1, 2**16 // prod(self.pixels.shape)))
        return tasks.map(stage, function, items, batch=batch)

    def labels(self, dataset: Dataset) -> list[int]:
        """A driver: the labels that occur in any of a dataset's lattices."""
        count = dataset.rows.count // self.pixels.height
        return merge_labels(self.each("prepare", partial(self._labels, dataset), range(count)))

    def _labels(self, dataset: Dataset, index: int) -> list[int]:
        return labels_in(self.read(dataset, index))

    def result(
        self,
        outcomes: Sequence[Outcome | str],
        axes: dict[str, list[str]],
        totals: Sequence[str] = (),
    ) -> Result:
        """A driver. `axes` names those of each array, and `totals` the figures that add up.

        Text in place of an outcome says why that lattice could not be fitted.
        """
        if all(isinstance(outcome, str) for outcome in outcomes):
            raise InvalidInput(f"data: {outcomes[0]}")
        return tasks.call("finish", partial(self._result, axes, totals), outcomes)

    def _result(
        self, axes: dict[str, list[str]], totals: Sequence[str], given: Sequence[Outcome | str]
    ) -> Result:
        first, names = next(own for own in given if isinstance(own, Outcome)), self.pixels.stack
        outcomes = [
            own if isinstance(own, Outcome) else first.blanked(f"{own} Its results are NaN.")
            for own in given
        ]
        layouts = {DATA: self.layout}
        if names is None:
            dimensions = {name: axes[name] for name in first.arrays}
            summary = first.figures | {"notes": first.notes}
            return Result(dict(first.arrays), summary, dimensions, layouts, first.tables)

        arrays: dict[str, Any] = {
            name: np.stack([own.arrays[name] for own in outcomes]) for name in first.arrays
        }
        dimensions = {name: ["lattice", *axes[name]] for name in arrays}
        rows = [{key: [value] for key, value in own.figures.items()} for own in outcomes]
        tables = {"lattices": join_tables("lattice", names, rows)} | {
            name: join_tables("lattice", names, [own.tables[name] for own in outcomes])
            for name in first.tables
        }
        columns = tables["lattices"]
        summary = {
            "converged": False not in columns["converged"],
            "lattices": len(names),
            **{key: sum(value for value in columns[key] if value is not None) for key in totals},
            "notes": _merged_notes(names, outcomes),
        }
        return Result(arrays, summary, dimensions, layouts, tables)


def join_tables(key: str, names: Sequence[Any], tables: Sequence[Table]) -> Table:
    """Tables one below another, with a first column that says where each row is from."""
    lengths = [len(next(iter(table.values()))) for table in tables]
    own = [name for name, length in zip(names, lengths, strict=True) for _ in range(length)]
    return {key: own} | {
        column: [cell for table in tables for cell in table[column]] for column in tables[0]
    }


def cells(values: Any) -> Any:
    """A number or an array as JSON values: None for what is not finite."""
    return np.where(np.isfinite(values), np.asarray(values, object), np.array(None)).tolist()


def _merged_notes(names: Sequence[str], outcomes: Sequence[Outcome]) -> list[str]:
    holders: dict[str, list[str]] = {}
    for name, outcome in zip(names, outcomes, strict=True):
        for note in outcome.notes:
            holders.setdefault(note, []).append(name)
    return [
        f"{len(own)} of {len(names)} lattices ({listed(own, 8)}): {note}"
        for note, own in holders.items()
    ]
