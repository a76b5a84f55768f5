"""Runs that each have a mask and confounds of their own, as one dataset."""

from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.columns.base import Columns
from unbraid_compute.data.columns.voxels import Voxels
from unbraid_compute.data.dataset import Dataset, Layout
from unbraid_compute.data.listing import listed
from unbraid_compute.data.matrix import Stacked, spans
from unbraid_compute.data.rows import Rows
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.bids_names import find_space
from unbraid_compute.formats.tables import read_table
from unbraid_compute.numerics.nuisance import orthonormal
from unbraid_compute.numerics.series.settings import DRIFT_CONFOUNDS, count_drift_confounds
from unbraid_compute.sources.bids import Bids
from unbraid_compute.sources.images import Images

TABLES_PER_TASK = 32
VOLUMES_AT_ONCE = 64


def read_runs(source: Bids) -> Dataset:
    # The tables come first, because they are quick to read and the likeliest to be wrong.
    read = partial(_read_confounds, source.confounds)
    tables = tasks.map("confounds", read, source.confound_files, batch=TABLES_PER_TASK)
    nothing = [None] * len(source.files)
    masks = source.masks * (len(source.files) // len(source.masks)) if source.masks else nothing
    read_run = partial(_read_run, source.repetition_time is not None)
    runs = tasks.map("read", read_run, zip(source.files, masks, strict=True))
    names = [run.rows.runs[0].name for run in runs]
    shared, most = tasks.call("mask", _shared_voxels, [run.columns for run in runs], names)
    parts = [run.values for run in runs]
    if tables or any(run.columns != shared for run in runs):
        bases = [basis for basis, _ in tables] or nothing
        parts = list(tasks.map("clean", partial(_clean, shared), zip(runs, bases, strict=True)))

    lost = most - shared.count
    used = list(dict.fromkeys(name for _, own in tables for name in own))
    notes = [
        *(f"In {names[0]}: {note}" for note in runs[0].layout.notes),
        f"Regressed out of each run: {listed(used, 200)}."
        if used
        else "No confounds were removed.",
        *[f"{lost:,} voxels were left out because they are not usable in every run."] * (lost > 0),
    ]
    rows = Rows.of_runs([run.rows.runs[0] for run in runs])
    counts = runs[0].layout.counts | {"unshared_voxels": lost}
    if drift_count := count_drift_confounds(used):
        counts[DRIFT_CONFOUNDS] = drift_count
    space = find_space(source.files)
    layout = Layout(rows=rows, columns=shared, notes=notes, counts=counts, space=space)
    removed = None
    if term_count := max((basis.shape[1] for basis, _ in tables), default=0):
        batches = [tables[span] for span in spans(len(tables), TABLES_PER_TASK)]
        removed = Stacked(tasks.map("confounds", partial(_stack_bases, term_count), batches))
    return Dataset(Stacked(parts), layout, removed_confounds=removed)


def _stack_bases(term_count: int, tables: list[tuple[np.ndarray, list[str]]]) -> Stacked:
    padded = [np.pad(basis, [(0, 0), (0, term_count - basis.shape[1])]) for basis, _ in tables]
    return Stacked([np.vstack(padded)])


def _read_confounds(patterns: list[str], path: Path) -> tuple[np.ndarray, list[str]]:
    """An orthonormal basis (volumes x terms) of the chosen columns, and their names.

    It is centred, so that voxels keep their means, on which the report draws its maps.
    """
    table, chosen = read_table(path, header=True), list[int]()
    for pattern in patterns:
        if set(pattern) & set("*?["):
            chosen += [i for i, name in enumerate(table.names or []) if fnmatchcase(name, pattern)]
        else:
            chosen.append(table.find(pattern, "confounds"))
    chosen = list(dict.fromkeys(chosen))
    values = table.numbers(chosen)
    for row, column in np.argwhere(~np.isfinite(values[1:]))[:1]:
        table.refuse(row + 1, chosen[column], "is no number. Fill it in, or choose other confounds")
    # Differences between volumes, such as framewise displacement, have no first value.
    if len(values) > 1:
        values[0] = np.where(np.isfinite(values[0]), values[0], values[1:].mean(axis=0))
    values = values[:, np.ptp(values, axis=0) > 0]
    basis = orthonormal(values - values.mean(axis=0))
    if basis.shape[1] >= len(basis) - 1:
        raise InvalidInput(
            f"confounds: {len(chosen)} columns of {path.name} leave nothing of its {len(basis)} "
            "volumes. Choose fewer."
        )
    return basis, [*map(table.label, chosen)]


def _read_run(ignore_sidecar: bool, files: tuple[Path, Path | None]) -> Dataset:
    times = [None] if ignore_sidecar else None
    run = Images(files=[files[0]], mask=files[1], repetition_time=times).read()
    if run.rows.kind != "time" or not isinstance(run.columns, Voxels):
        raise InvalidInput(f"{files[0].name} is not a time series of volumes.")
    return run.lazy()


def _shared_voxels(masks: list[Columns], names: list[str]) -> tuple[Voxels, int]:
    """Those that all runs have, on the grid of the first, and the most that any run has."""
    first = masks[0]
    assert isinstance(first, Voxels)
    kept, shared = np.ones(first.count, bool), first.mask.copy()
    for other, name in zip(masks, names, strict=True):
        tasks.checkpoint()
        try:
            kept &= other == first or first.locate(other) >= 0
        except InvalidInput as error:
            raise InvalidInput(f"{name} cannot be joined to {names[0]}. {error}") from None
        if not kept.any():
            raise InvalidInput(f"{name} shares no voxel with the runs before it. Check its mask.")
    shared[first.mask] = kept
    return Voxels.of_mask(shared, first.grid), max(mask.count for mask in masks)


def _clean(shared: Voxels, item: tuple[Dataset, np.ndarray | None]) -> Stacked:
    run, basis = item
    positions, volumes = shared.locate(run.columns), run.rows.count
    values = np.empty((volumes, shared.count), np.result_type(run.values.dtype, np.float32))
    for rows in spans(volumes, VOLUMES_AT_ONCE):
        tasks.checkpoint()
        values[rows] = run.values[rows].take(positions, axis=1)
    if basis is not None:
        if len(basis) != volumes:
            raise InvalidInput(
                f"confounds: the table of {run.rows.runs[0].name} has {len(basis)} rows, but the "
                f"run has {volumes} volumes."
            )
        for span in spans(shared.count, 1024):
            tasks.checkpoint()
            values[:, span] -= basis @ (basis.T @ values[:, span])
    return Stacked([values])
