"""Text cells as numbers, however their writer spelled them."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import nan

import numpy as np

from unbraid_compute.tasks import checkpoint

TEXT = np.dtypes.StringDType()
MISSING = frozenset({"", "na", "n/a", "nan", "#n/a", "<na>", "null", "."})
"""In any column, and in any letter case."""

_EXPONENT = r"(?:[eE][-+]?\d+)?"
_POINT = rf"[-+]?(?:(?:[1-9]\d{{0,2}}(?:[, ']\d{{3}})+|\d+)(?:\.\d*)?|\.\d+){_EXPONENT}"
_COMMA = rf"[-+]?(?:(?:[1-9]\d{{0,2}}(?:[. ']\d{{3}})+|\d+)(?:,\d+)?|,\d+){_EXPONENT}"
POINT, COMMA = re.compile(_POINT), re.compile(_COMMA)
NUMBER = re.compile(f"{_POINT}|{_COMMA}|[-+]?(?i:inf|infinity)")


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray
    """(rows x columns), NaN where a cell is missing or is no number."""
    words: np.ndarray
    """(rows x columns), true where a cell is neither a number nor missing."""
    unclear: dict[int, int]
    """For a column whose decimal mark is in doubt, a row that shows it."""


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(_plain(cell)))


def parse_numbers(cells: np.ndarray) -> Numbers:
    """Read a matrix of stripped strings. Each column has one decimal mark."""
    values, words = np.full(cells.shape, nan), np.zeros(cells.shape, bool)
    odd = []
    for column in _parse_plain(cells, values):
        if _only_words(text := cells[:, column].tolist()):
            values[:, column], words[:, column] = nan, [own.lower() not in MISSING for own in text]
        else:
            odd.append(column)
    texts = {column: [_plain(cell) for cell in cells[:, column].tolist()] for column in odd}
    marks = {column: _decimal_marks(text) for column, text in texts.items()}
    used = set().union(*marks.values())
    unclear: dict[int, int] = {}
    if any("," in cell for text in texts.values() for cell in text):
        for column in np.flatnonzero((np.strings.find(cells, ".") >= 0).any(axis=0)).tolist():
            if column not in texts:
                text = cells[:, column].tolist()
                used |= (own := _decimal_marks(text))
                if not own:
                    texts[column], marks[column] = text, own
    for column, text in texts.items():
        checkpoint()
        own = marks[column] or used
        if (row := _doubtful_row(text, marks[column], used)) is not None:
            unclear[column] = row
        values[:, column], words[:, column] = zip(
            *(_parse(cell, own == {","}) for cell in text), strict=True
        )
    return Numbers(values, words, unclear)


def _parse_plain(cells: np.ndarray, values: np.ndarray, first: int = 0) -> list[int]:
    """Fill in the columns that hold only plain numbers and gaps, and list the others."""
    checkpoint()
    width = cells.shape[1]
    if width <= 1 or cells.size <= 2**16:
        if _cast(cells, values):
            return []
        gaps = (cells == "") | (cells == "NA") | (cells == "n/a")
        if gaps.any() and _cast(np.where(gaps, "nan", cells), values):
            return []
    if width == 1:
        return [first]
    half = width // 2
    left = _parse_plain(cells[:, :half], values[:, :half], first)
    return left + _parse_plain(cells[:, half:], values[:, half:], first + half)


def _only_words(cells: list[str]) -> bool:
    """Whether each cell begins with a letter, other than the i of inf, and so is no number."""
    return all(
        first.isalpha() and first not in "iI" for first in {cell[:1] for cell in cells} - {""}
    )


def _cast(cells: np.ndarray, values: np.ndarray) -> bool:
    with suppress(ValueError), np.errstate(over="ignore"):
        values[...] = cells.astype(np.float64)
        return not (np.strings.find(cells, "_") >= 0).any()  # Python reads 1_2 as 12.
    return False


def _plain(cell: str) -> str:
    if cell.isascii():
        return cell
    wide = re.sub(r"[\uff00-\uffef\s]", lambda c: unicodedata.normalize("NFKC", c[0]), cell)
    return wide.replace("\u2212", "-").replace("\u2019", "'")


def _decimal_marks(cells: Sequence[str]) -> set[str]:
    """The marks that some cell can only have as its decimal mark: 1,5 does and 1,500 does not."""
    fits = {(bool(POINT.fullmatch(cell)), bool(COMMA.fullmatch(cell))) for cell in set(cells)}
    return {"." if point else "," for point, comma in fits if point != comma}


def _doubtful_row(cells: Sequence[str], own: set[str], used: set[str]) -> int | None:
    """1,500 needs the table to settle its meaning; 1.500 is in doubt beside decimal commas."""
    if len(own) == 1:
        return None
    doubtful = "," if own or not used else ",." if len(used) == 2 else "." if "," in used else ""
    marked = (any(mark in cell for mark in doubtful) and is_number(cell) for cell in cells)
    return next((row for row, found in enumerate(marked) if found), None)


def _parse(cell: str, decimal_comma: bool) -> tuple[float, bool]:
    if not NUMBER.fullmatch(cell):
        return nan, not is_missing(cell)
    if decimal_comma or not (POINT.fullmatch(cell) or "," not in cell):
        cell = cell.replace(".", "").replace(",", ".")
    elif cell.count(".") > 1:
        return nan, True
    return float(re.sub("[, ']", "", cell)), False
