"""A clean table as a dataset: its IDs, the chosen columns, categories and missing values."""

import re
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np

from unbraid_compute.data.columns.variables import Variables
from unbraid_compute.data.dataset import Dataset, Layout
from unbraid_compute.data.listing import listed
from unbraid_compute.data.rows import Rows, Run
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats import categories
from unbraid_compute.formats.identifiers import Identified, identify, is_plink
from unbraid_compute.formats.tables import Table, first_cell
from unbraid_compute.sources.table import TableOptions

DIFFERENCE = re.compile(r"_derivative1|dvars$|^framewise_?displacement$|^rmsd$", re.IGNORECASE)
"""fMRIPrep's confounds that compare a volume with the one before, which the first volume lacks."""


def tabulate(table: Table, options: TableOptions, named: int | None = None) -> Dataset:
    """`named` is the column of IDs, where the caller knows it."""
    notes = list(table.notes)
    table = table.transposed() if options.transpose else table
    table = table.without(options.missing_codes)
    named = named if options.id is None else select(table, [options.id], "id")[0]
    if options.rows in ("time", "plain") and named is None:
        found = Identified(None, table.labelling_columns())
    else:
        found = identify(table, named, notes, select(table, options.categorical, "categorical"))
    if found.ids is not None and len(found.ids) < table.shape[0]:
        table = table.head(len(found.ids))
    chosen = _choose(table, options, found.columns, notes)
    values, levels = _values(table, chosen, options, notes)
    names = _names(table, chosen)
    if is_plink(table) and (coded := values == -9).any():
        values[coded] = np.nan
        notes.append("-9 was read as a missing value, as PLINK does.")
    if found.ids is None and names and len(values) > 1:
        _fill_first_volume(values, names, notes)
    if options.missing == "drop" and options.rows == "time":
        raise InvalidInput("missing: time points cannot be dropped. Choose mean or zero.")
    values, ids, counts = mend_missing(values, found.ids, list(levels), options.missing, notes)
    if levels and not names:
        names = [table.label(column) for column in chosen]
    columns = Variables(
        count=len(chosen), names=names, levels={names[i]: own for i, own in levels.items() if names}
    )
    if left_out := table.shape[1] - len({*chosen, *found.columns}):
        counts["dropped_columns"] = left_out
    rows = _rows(options.rows, ids, len(values), table.name)
    return Dataset(values, Layout(rows=rows, columns=columns, notes=notes, counts=counts))


def select(table: Table, wanted: Sequence[str], field: str) -> list[int]:
    """The columns that names, patterns and positions stand for."""
    names, chosen = table.names if wanted and table.names else [], []
    known, numbered = set(names), any(map(str.isdecimal, names))
    for name in wanted:
        if name in known:
            chosen.append(table.find(name, field))
        elif name.isdecimal() and 1 <= int(name) <= table.shape[1] and not numbered:
            chosen.append(int(name) - 1)
        else:
            matches = [column for column, own in enumerate(names) if fnmatchcase(own, name)]
            chosen += matches or [table.find(name, field)]
    return list(dict.fromkeys(chosen))


def _choose(
    table: Table, options: TableOptions, labelling: list[int], notes: list[str]
) -> list[int]:
    excluded = set(select(table, options.exclude, "exclude"))
    if options.columns is None:
        declared = select(table, options.categorical, "categorical")
        excluded |= set(labelling)
        empty = (np.isnan(table.parsed.values) & ~table.parsed.words).all(axis=0)
        prose = [column for column in categories.serial_dates(table) if column not in declared]
        for column in sorted(set(np.flatnonzero(table.is_text).tolist()) - {*excluded, *declared}):
            categories.refuse_measurements(table, column, cells := table.text(column))
            prose += [column] * categories.is_free_text(cells)
        for cause, columns in [
            ("no values", np.flatnonzero(empty).tolist()),
            ("dates or free text", prose),
        ]:
            if labels := [table.label(column) for column in columns if column not in excluded]:
                notes.append(f"Columns with {cause} were left out: {listed(labels)}.")
            excluded |= set(columns)
        chosen = table.others()
    else:
        chosen = select(table, options.columns, "columns")
        if not {table.label(column) for column in labelling} & set(options.columns):
            excluded |= set(labelling) if len(chosen) > 1 else set()
    if not (chosen := [column for column in chosen if column not in excluded]):
        raise InvalidInput(f"{table.name} has no column of numbers or categories to read.")
    return chosen


def _values(
    table: Table, chosen: list[int], options: TableOptions, notes: list[str]
) -> tuple[np.ndarray, dict[int, list[str]]]:
    """The chosen columns, and the levels of those among them that are categories."""
    declared = set(select(table, options.categorical, "categorical"))
    declared.update(categories.find_coded_columns(table) if options.rows != "time" else [])
    coded = [column in declared or bool(table.is_text[column]) for column in chosen]
    values = table.numbers(c for c, category in zip(chosen, coded, strict=True) if not category)
    for row, index in first_cell(np.isinf(values)):
        table.refuse(row, np.compress(np.logical_not(coded), chosen)[index], "is not finite")
    if not any(coded):
        return values, {}
    numbers, values = values, np.empty((table.shape[0], len(chosen)))
    values[:, np.logical_not(coded)] = numbers
    levels = {}
    for index in np.flatnonzero(coded).tolist():
        cells = table.text(column := chosen[index])
        if column not in declared:
            categories.refuse_measurements(table, column, cells)
            cells = categories.unify_spellings(table, column, cells, notes)
        values[:, index], levels[index] = categories.encode(cells)
    labels = [table.label(chosen[index]) for index in levels]
    notes.append(f"These columns are categories: {listed(labels)}.")
    return values, levels


def _names(table: Table, chosen: list[int]) -> list[str] | None:
    if table.names is None:
        return None
    names = [table.label(column) for column in chosen]
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise InvalidInput(
            f"{table.name} has several columns named {listed(repeated)}. Give each its own name, "
            "or set `header` to false if the first row is data."
        )
    return names


def _fill_first_volume(values: np.ndarray, names: list[str], notes: list[str]) -> None:
    gaps = np.flatnonzero(np.isnan(values[0]) & ~np.isnan(values[1:]).any(axis=0))
    if columns := [column for column in gaps if DIFFERENCE.search(names[column])]:
        values[0, columns] = values[1:, columns].mean(axis=0)
        notes.append(
            f"The first volume has no value for {listed([names[c] for c in columns], 3)}, which "
            "compare it with an earlier one, and was given the column's mean."
        )


def mend_missing(
    values: np.ndarray, ids: list[str] | None, coded: list[int], how: str, notes: list[str]
) -> tuple[np.ndarray, list[str] | None, dict[str, int]]:
    """Apply the option `missing`. The columns in `coded` are categories."""
    gaps = np.isnan(values)
    if not (count := int(np.count_nonzero(gaps))):
        return values, ids, {}
    counts = {"missing_values": count}
    if how == "drop":
        lacking = gaps.any(axis=1)
        if lacking.all():
            raise InvalidInput("missing: every row has a missing value. Choose fewer columns.")
        labels = np.array(ids or [str(row + 1) for row in range(len(values))], object)
        notes.append(f"Rows with missing values were left out: {listed(labels[lacking].tolist())}.")
        counts["dropped_rows"] = int(lacking.sum())
        return values[~lacking], ids and labels[~lacking].tolist(), counts
    if how == "keep":
        notes.append(f"{count:,} of the values are missing.")
        return values, ids, counts
    known = np.where(gaps, 0, values)
    fill = known.sum(axis=0) / np.maximum((~gaps).sum(axis=0), 1) * (how == "mean")
    for column in coded:
        fill[column] = np.bincount(
            values[~gaps[:, column], column].astype(int), minlength=1
        ).argmax()
    words = "their column's mean" if how == "mean" else "zero"
    notes.append(
        f"{count:,} missing values were set to {words}"
        + (", or to the most frequent category." if gaps[:, coded].any() else ".")
    )
    return np.where(gaps, fill, values).astype(values.dtype), ids, counts


def _rows(kind: str | None, ids: list[str] | None, count: int, name: str) -> Rows:
    if kind == "time":
        return Rows.of_runs([Run(name=name, length=count)])
    return Rows.of_subjects(ids) if ids else Rows(kind=kind or "plain", count=count)
