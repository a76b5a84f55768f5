"""The IDs of a table's rows."""

import re
from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.headers import simplified
from unbraid_compute.formats.numerals import MISSING, is_missing
from unbraid_compute.formats.tables import Table

FOOTERS = {"total", "sum", "mean", "average", "median", "sd", "std", "stdev"}


@dataclass(frozen=True)
class Identified:
    ids: list[str] | None
    """One for each row above any rows of totals."""
    columns: list[int]
    """The columns that label rows, and so are no variables."""


def identify(
    table: Table, column: int | None, notes: list[str], categorical: Container[int] = ()
) -> Identified:
    """The IDs in `column`, or by default in one that looks like IDs and is not `categorical`."""
    labelling = {0} if is_plink(table) else set()
    if column is None:
        column = _likely_column(table)
        if column in categorical:
            column = None
        elif column is not None:
            notes.append(f"Column {table.label(column)} of {table.name} holds the IDs.")
        elif table.names and not table.labelling_columns() and _distinct_integers(table.text(0)):
            notes.append(
                f"{table.name} has no IDs, so its rows pair with others by position. If column "
                f"{table.label(0)} holds IDs, name it as `id`."
            )
    labelling = labelling.union(table.labelling_columns()) - {column}
    if others := [table.label(other) for other in sorted(labelling)]:
        notes.append(f"Column {', '.join(others)} only labels the rows, and was left out.")
    if column is None:
        return Identified(None, sorted(labelling))
    return Identified(read_ids(table, column, notes), sorted({column, *labelling}))


def is_plink(table: Table) -> bool:
    """PLINK's tables begin with a family's ID and a person's, which are often the same."""
    if table.names is not None:
        return [simplified(name) for name in table.names[:2]] == ["fid", "iid"]
    values = table.parsed.values
    if table.shape[1] < 3 or not np.array_equal(values[:, 0], values[:, 1], equal_nan=True):
        return False
    if (first := table.text(0)) != table.text(1) or first == table.text(2):
        return False
    return len(first) > 2 and (_distinct_integers(first) or table.looks_like_ids(0))


def _likely_column(table: Table) -> int | None:
    """pandas' index 0, 1, 2 names nobody: as IDs it would meet subjects 1, 2, 3 off by one."""
    if is_plink(table):
        return 1
    column = table.id_column()
    if column != 0 or not table.names or table.names[0] not in ("", "Unnamed: 0"):
        return column
    cells = table.text(0)
    if all(map(str.isdecimal, cells)) and table.shape[1] > 1 and table.looks_like_ids(1):
        return 1
    return None if all(cell == str(row) for row, cell in enumerate(cells)) else 0


def _distinct_integers(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) and all(map(str.isdecimal, cells))


def read_ids(table: Table, column: int, notes: list[str]) -> list[str]:
    """A column as IDs, which must all be there and differ."""
    ids = table.text(column)
    while len(ids) > 1 and ids[-1].lower().rstrip(":") in FOOTERS:
        notes.append(f"The row {ids.pop()!r} at the end of {table.name} was left out.")
    if all(re.fullmatch(r"\d{1,15}(\.0)?", label) for label in ids):
        ids = [label.removesuffix(".0") for label in ids]
    distinct = set(map(str.lower, ids))
    if len(distinct) < len(ids) or distinct & MISSING or "+" in "".join(ids):
        _check_ids(table, column, ids)
    return ids


def _check_ids(table: Table, column: int, ids: list[str]) -> None:
    seen: dict[str, int] = {}
    for row, label in enumerate(ids):
        if is_missing(label):
            table.refuse(row, column, "is no ID. Give each row one, or delete the row")
        if "+" in label and re.fullmatch(r"\d[.,]\d+[Ee]\+\d+", label):
            table.refuse(row, column, "is an ID that has lost digits. Save the column as text")
        if (earlier := seen.setdefault(label, row)) != row:
            raise InvalidInput(
                f"{table.name}: lines {table.lines[earlier]} and {table.lines[row]} have the same "
                f"ID, {label!r}, in column {table.label(column)}. Keep one row for each, choose "
                "another column with `id`, or set `rows` to plain."
            )
