"""What was understood of data and of a job, before any work is done."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from unbraid_compute.data.dataset import Dataset, Inputs
from unbraid_compute.data.join import join_rows
from unbraid_compute.data.matrix import size_of
from unbraid_compute.plans.recipe import Recipe

SHOWN = 8


class _Shown(BaseModel):
    """Shows itself as lines of text, in a terminal and in a notebook."""

    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)

    def __repr__(self) -> str:
        return str(self)


class Inspection(_Shown):
    """What a dataset is."""

    shape: list[int]
    rows: str
    columns: str
    dtype: str
    size: int
    """Bytes that its values take."""
    ids: list[str]
    """The first of the rows' IDs, or of the runs' names."""
    notes: list[str]
    counts: dict[str, int]
    """What was left out or filled in, such as `constant_voxels`."""

    def __str__(self) -> str:
        head = f"{self.shape[0]:,} rows ({self.rows}) x {self.shape[1]:,} columns ({self.columns})"
        lines = [f"{head}, {self.dtype}, {self.size / 1e6:,.1f} MB"]
        if self.ids:
            lines.append(f"{'Runs' if self.rows == 'time' else 'IDs'}: {_some(self.ids)}")
        return "\n".join([*lines, *self.notes])


class Preview(_Shown):
    """What a job would do."""

    spec: dict[str, Any]
    """The spec with its defaults filled in."""
    inputs: dict[str, Inspection]
    matched: int | None
    """The rows that all inputs share, if there are several inputs with IDs."""
    unmatched: dict[str, list[str]]
    """Per input, the IDs that another input lacks."""
    fits: int
    """Grid points times reruns."""
    memory: int
    """Bytes that its largest task is estimated to need."""

    def __str__(self) -> str:
        lines = [", ".join(f"{name}={value}" for name, value in self.spec.items())]
        lines += [f"{name}: {seen}".replace("\n", "\n  ") for name, seen in self.inputs.items()]
        if self.matched is not None:
            lines.append(f"{self.matched:,} IDs match.")
        for name, ids in self.unmatched.items():
            lines.append(f"{len(ids):,} of {name} have no match: {_some(ids)}")
        lines.append(f"Fits: {self.fits:,}. Memory per task: {self.memory / 1e6:,.0f} MB.")
        return "\n".join(lines)


def _some(names: list[str]) -> str:
    return ", ".join(names[:SHOWN]) + (", ..." if len(names) > SHOWN else "")


def inspection(dataset: Dataset) -> Inspection:
    rows = dataset.rows
    return Inspection(
        shape=list(dataset.shape),
        rows=rows.kind,
        columns=dataset.columns.kind,
        dtype=dataset.values.dtype.name,
        size=size_of(dataset.values),
        ids=(rows.ids or [run.name for run in rows.runs])[:100],
        notes=dataset.layout.notes,
        counts=dataset.layout.counts,
    )


def preview(recipe: Recipe, inputs: Inputs) -> Preview:
    recipe = recipe.resolve(inputs)
    named = {name: dataset.rows for name, dataset in inputs.all.items() if dataset.rows.ids}
    join = join_rows(named) if len(named) > 1 else None
    return Preview(
        spec=recipe.spec.model_dump(mode="json"),
        inputs={name: inspection(dataset) for name, dataset in inputs.all.items()},
        matched=join.rows.count if join else None,
        unmatched=join.unmatched if join else {},
        fits=recipe.fits,
        memory=recipe.memory(inputs),
    )
