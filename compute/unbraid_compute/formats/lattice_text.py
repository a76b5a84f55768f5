"""A table of numbers as a lattice, in which an empty row or column still takes up a place."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.headers import usual_width
from unbraid_compute.formats.numerals import is_missing, is_number
from unbraid_compute.formats.records import read_records
from unbraid_compute.formats.tables import TEXT, Table, read_table


def read_text_lattice(path: Path, notes: list[str]) -> np.ndarray:
    table = read_table(path)
    if table.names is not None and not _is_header(table.names):
        table = read_table(path, header=False)
    elif table.names is None:
        top, bottom = (_counts_up(table.cells[row].tolist(), least=5) for row in (0, -1))
        if top and not bottom:
            notes.append(f"The first row of {path.name} counts the columns, and was left out.")
            table = read_table(path, header=True)
    notes += table.notes
    labelled = table.id_column() == 0 and (table.names is not None or table.is_text[0])
    whole = _with_empty_lines(path, table)
    if (table.cells == "").any():
        table = whole
    elif whole.shape != table.shape:
        filled = whole.cells != ""
        for what, used in [("row", filled.any(axis=1)), ("column", filled.any(axis=0))]:
            if (np.diff(np.flatnonzero(used)) > 1).any():
                raise InvalidInput(
                    f"{path.name} has an empty {what} among its pixels, which may be spacing or "
                    "missing pixels. Delete it, or fill it with NA."
                )
        notes.append(f"Empty rows or columns round the pixels of {path.name} were left out.")
    return table.numbers(table.others(0 if labelled else None))


def _is_header(names: list[str]) -> bool:
    words = any(not is_missing(name) and not is_number(name) for name in names)
    return words or _counts_up(names[1:], least=2)


def _counts_up(cells: list[str], least: int) -> bool:
    """Whether these are 0, 1, 2, ... or 1, 2, 3, ..., as pandas and spreadsheets name columns."""
    counted = [str(number) for number in range(len(cells) + 1)]
    return len(cells) >= least and cells in (counted[:-1], counted[1:])


def _with_empty_lines(path: Path, table: Table) -> Table:
    """The table with the rows and columns of empty cells that reading it has dropped."""
    kept = set(table.lines)
    rows = [
        (line, np.strings.strip(np.array(cells, TEXT)))
        for line, cells in read_records(path, None, [])
        if line in kept or (len(cells) > 1 and not any(map(str.strip, cells)))
    ]
    width = usual_width([cells for line, cells in rows if line in kept])
    cells = np.zeros((len(rows), width), TEXT)
    for target, (_, own) in zip(cells, rows, strict=True):
        target[: len(own)] = own[:width]
    return replace(table, names=None, cells=cells, lines=[line for line, _ in rows])
