"""One table, or one per run or per subject, as one dataset."""

from functools import partial
from pathlib import Path

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.columns.variables import Variables
from unbraid_compute.data.dataset import Dataset, Layout
from unbraid_compute.data.listing import listed
from unbraid_compute.data.rows import Rows, Run
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.headers import simplified
from unbraid_compute.formats.tables import Table, read_table
from unbraid_compute.formats.tabulate import mend_missing, select, tabulate
from unbraid_compute.sources import table as sources
from unbraid_compute.sources.images import stem, subject_ids

FILES_PER_TASK = 32
CLOCKS = ("unnamed0", "index", "t", "time", "timepoint", "tr", "volume", "vol", "frame", "scan")


def read_tables(source: sources.Table) -> Dataset:
    files, options = source.files, source.model_copy(update={"files": []})
    if len(files) == 1:
        return tasks.call("read", _read_one, options, files[0])
    if source.rows == "subjects" or (
        source.rows is None and tasks.call("read", _share_labels, options, files[0], files[-1])
    ):
        parts = tasks.map("read", partial(_read_subject, options), files, batch=FILES_PER_TASK)
        return tasks.call("join", _join_subjects, parts, subject_ids(files), options.missing)
    options = options.model_copy(update={"rows": "time"})
    parts = tasks.map("read", partial(_read_one, options), files, batch=FILES_PER_TASK)
    return tasks.call("join", _join_runs, parts, [stem(path) for path in files])


def _open(options: sources.Table, path: Path) -> Table:
    return read_table(path, header=options.header, sheet=options.sheet)


def _read_one(options: sources.Table, path: Path) -> Dataset:
    return tabulate(_open(options, path), options).lazy()


def _share_labels(options: sources.Table, *paths: Path) -> bool:
    """Whether both tables begin with much the same labels, such as the regions of an atlas."""
    if options.id is not None:
        return True
    labels = []
    for table in (_open(options, path) for path in paths):
        cells = table.text(0)
        whole = table.is_text[0] or all(cell.isdecimal() for cell in cells)
        if not whole or len(set(cells)) < len(cells) or _counts_time(table):
            return False
        labels.append(set(cells))
    return 2 * len(labels[0] & labels[1]) > len(labels[0])


def _counts_time(table: Table) -> bool:
    name = simplified(table.names[0]) if table.names else ""
    return not table.is_text[0] and name in ("", *CLOCKS)


def _read_subject(options: sources.Table, path: Path) -> Dataset:
    """A table of labels x measures as one row, measure by measure."""
    table = _open(options, path)
    key = select(table, [options.id], "id")[0] if options.id else 0
    labels = set(table.text(key))
    own = {
        "exclude": [name for name in options.exclude if name not in labels],
        "missing": "keep",
    }
    dataset = tabulate(table, options.model_copy(update=own), key)
    columns, ids = _variables(dataset), dataset.rows.ids or []
    if columns.levels:
        raise InvalidInput(
            f"{path.name}: {listed(list(columns.levels))} holds text, but with one table per "
            "subject all values must be numbers. Choose them with `columns`."
        )
    kept = [row for row, label in enumerate(ids) if label not in options.exclude]
    measures = columns.names or [str(index + 1) for index in range(columns.count)]
    names = [f"{measure}_{ids[row]}" for measure in measures for row in kept]
    if not names:
        raise InvalidInput(f"exclude: no row of {path.name} is left.")
    notes = [*table.notes, f"Each file is one subject, with rows labelled by {table.label(key)}."]
    layout = Layout(rows=Rows(count=1), columns=Variables.named(names), notes=notes)
    return Dataset(dataset.values[kept].T.reshape(1, -1), layout)


def _join_subjects(parts: list[Dataset], ids: list[str], missing: str) -> Dataset:
    """A variable that a subject's table lacks is missing for that subject."""
    columns = Variables.named(list(dict.fromkeys(n for p in parts for n in _names(p))))
    values = np.full((len(parts), columns.count), np.nan)
    for row, part in zip(values, parts, strict=True):
        row[part.columns.locate(columns)] = np.asarray(part.values)[0]
    notes = list(parts[0].layout.notes)
    values, kept, counts = mend_missing(values, ids, [], missing, notes)
    layout = Layout(rows=Rows.of_subjects(kept or []), columns=columns, notes=notes, counts=counts)
    return Dataset(values, layout).lazy()


def _join_runs(parts: list[Dataset], names: list[str]) -> Dataset:
    """Runs one below the other, on the columns that they all have."""
    first = _variables(parts[0])
    shared = set(_names(parts[0])).intersection(*map(_names, parts))
    for name, part in zip(names, parts, strict=True):
        own = _variables(part)
        alike = shared if first.names else not own.names and own.count == first.count
        if not alike or own.levels != first.levels:
            raise InvalidInput(
                f"The runs {names[0]} to {name} do not have the same columns and categories. "
                "Choose the shared ones with `columns`."
            )
    notes = list(dict.fromkeys(note for part in parts for note in part.layout.notes))[:20]
    counts = {
        key: sum(part.layout.counts.get(key, 0) for part in parts)
        for key in dict.fromkeys(key for part in parts for key in part.layout.counts)
    }
    columns = first
    if unshared := sorted(set().union(*map(_names, parts)) - shared):
        kept = [name for name in _names(parts[0]) if name in shared]
        columns = Variables(count=len(kept), names=kept, levels=first.levels)
        notes.append(f"Columns that some runs lack were left out: {listed(unshared)}.")
        counts["unshared_columns"] = len(unshared)
    values = np.vstack([np.asarray(p.values)[:, columns.locate(p.columns)] for p in parts])
    runs = [Run(name=name, length=p.rows.count) for name, p in zip(names, parts, strict=True)]
    layout = Layout(rows=Rows.of_runs(runs), columns=columns, notes=notes, counts=counts)
    return Dataset(values, layout).lazy()


def _variables(dataset: Dataset) -> Variables:
    assert isinstance(dataset.columns, Variables)
    return dataset.columns


def _names(dataset: Dataset) -> list[str]:
    return _variables(dataset).names or []
