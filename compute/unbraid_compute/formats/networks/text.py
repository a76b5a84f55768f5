"""Networks in delimited text and workbooks."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from unbraid_compute.data.edge_names import find_edges
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.headers import simplified
from unbraid_compute.formats.identifiers import identify
from unbraid_compute.formats.networks.batch import Batch
from unbraid_compute.formats.networks.edge_lists import list_columns, of_edge_list, plain_list
from unbraid_compute.formats.networks.shapes import Labelled, interpret, left_out, of_named_edges
from unbraid_compute.formats.tables import Table, read_table
from unbraid_compute.sources.connectivity import Connectivity

CLOCKS = ("time", "times", "timepoint", "seconds", "t", "tr", "volume", "frame", "index")
"""Names of a first column that counts time."""


def read_delimited(path: Path, options: Connectivity, alone: bool) -> Batch:
    may_list = options.content in (None, "edge_lists") and ".xls" not in path.suffix.lower()
    if may_list and (plain := plain_list(path)) and (listed := list_columns(plain, None)):
        return of_edge_list(plain, listed)
    table = read_table(path, sheet=options.sheet)
    if table.names and len(table.names) == 2 and np.isin(table.names, table.cells).any():
        table = read_table(path, sheet=options.sheet, header=False)  # Pairs of names, no header.
    stated = None if options.id is None else table.find(options.id, "id")
    content, notes = options.content, list(table.notes)
    named = find_edges(table.names or []) if content in (None, "edges") else None
    may_list = content == "edge_lists" or not (content or named or _is_square(table))
    if may_list and (listed := list_columns(table, stated)):
        return of_edge_list(table, listed)

    if named or (content in (None, "edges") and alone and not _is_square(table)):
        found = identify(table, stated, notes)
        table = table.head(len(found.ids)) if found.ids else table
        rows, columns = found.ids, table.others(*found.columns)
    else:
        label = _row_labels(table)
        rows = None if label is None else table.text(label)
        columns = table.others(label, *table.labelling_columns())

    if named:
        names = [table.label(column) for column in columns]
        position = {column: place for place, column in enumerate(columns)}
        own = np.array([position[column] for column in named.columns.tolist()])
        values = np.zeros((table.shape[0], len(columns)))
        values[:, own] = table.numbers(named.columns.tolist())
        named = replace(named, columns=own)
        return of_named_edges(Labelled(table.name, values, rows, names, notes), named)

    kept = _network_columns(table, columns, alone)
    if len(kept) < len(columns):
        notes.append(left_out([table.label(column) for column in sorted({*columns} - {*kept})]))
    values = table.numbers(kept)
    _refuse_cropped(table, values)
    header = [table.label(column) for column in kept] if table.names else None
    return interpret(Labelled(table.name, values, rows, header, notes), options, alone)


def _is_square(table: Table) -> bool:
    rows, columns = table.shape
    return rows == columns - (_row_labels(table) is not None) and rows > 3


def _row_labels(table: Table) -> int | None:
    """The first column, if it names the rows of a matrix or counts those of a time series."""
    names = table.names
    mirrored = names is not None and names[1:] == table.text(0)
    clock = names is not None and simplified(names[0]) in CLOCKS and len(names) != table.shape[0]
    return 0 if mirrored or clock or table.is_text[0] or 0 in table.labelling_columns() else None


def _network_columns(table: Table, columns: list[int], alone: bool) -> list[int]:
    """Not those of text, nor in a table of subjects the few beside V1, V2, V3, ..."""
    numeric = [column for column in columns if not table.is_text[column]]
    if not numeric:
        raise InvalidInput(f"{table.name} has no column of numbers.")
    if not (alone and table.names) or _is_square(table):
        return numeric
    patterns = [re.sub(r"\d+", "0", table.names[column]) for column in numeric]
    usual, times = Counter(patterns).most_common(1)[0]
    if times < 0.8 * len(numeric):
        return numeric
    return [column for column, own in zip(numeric, patterns, strict=True) if own == usual]


def _refuse_cropped(table: Table, values: np.ndarray) -> None:
    """Without its diagonal, a triangle of cells has an empty row and column, which are not read."""
    if table.names or len(values) != values.shape[1] or len(values) < 3:
        return
    blank = table.cells[0, -1] == "" or table.cells[-1, 0] == ""
    if blank and len(np.unique(np.diag(values))) > 1:
        raise InvalidInput(
            f"{table.name} is a triangle of cells, and it is unclear whether its longest diagonal "
            "holds edges. Fill the empty cells with 0."
        )
