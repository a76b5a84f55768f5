"""Writing tables."""

import re
from collections.abc import Iterable, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from unbraid_compute.data.matrix import spans
from unbraid_compute.tasks import checkpoint

CELLS_AT_ONCE = 2**18
_FORMULA = ("=", "+", "-", "@", "\t", "\r")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')
"""Spreadsheets in some regions split at semicolons, which could set a formula free."""


def write_csv(path: Path, columns: Mapping[str, Iterable[Any]]) -> None:
    """Numbers get the fewest digits that read back exactly. None and NaN are empty cells."""
    cells = [c if isinstance(c, list | np.ndarray) else list(c) for c in columns.values()]
    if len(lengths := {len(column) for column in cells}) > 1:
        raise ValueError(f"The columns of {path.name} differ in length: {sorted(lengths)}.")
    with path.open("wb") as file:
        file.write(b",".join(map(_cell, columns)) + b"\n")
        for span in spans(max(lengths, default=0), 1 + CELLS_AT_ONCE // max(len(cells), 1)):
            checkpoint()
            parts: list[list[bytes]] = []
            for dtype, group in groupby((column[span] for column in cells), _number_type):
                alike = list(group)
                parts += [_block(alike)] if dtype else map(_column, alike)
            file.write(b"\n".join(map(b",".join, zip(*parts, strict=True))) + b"\n")


def _number_type(column: list[Any] | np.ndarray) -> str | None:
    numeric = isinstance(column, np.ndarray) and column.dtype.kind in "iuf"
    return column.dtype.name if numeric else None  # type: ignore[union-attr]


def _block(columns: list[Any]) -> list[bytes]:
    """Columns of one type as the text of each row. JSON spells numbers as CSV does."""
    values = np.ascontiguousarray(np.array(columns, columns[0].dtype.name).T)
    if np.isinf(values).any():
        return [b",".join(map(_cell, row)) for row in values]
    text = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)
    return (text.replace(b"null", b"") if np.isnan(values).any() else text)[2:-2].split(b"],[")


def _column(column: list[Any] | np.ndarray) -> list[bytes]:
    if set(map(type, column)) == {float}:
        return _block([np.array(column)])
    return [*map(_cell, column)]


def _cell(value: Any) -> bytes:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if type(value) is int:
        return b"%d" % value
    if value is None or value != value:
        return b""
    text = f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA) else str(value)
    if _NEEDS_QUOTES.search(text):
        text = '"' + text.replace('"', '""') + '"'
    return text.encode(errors="replace")
