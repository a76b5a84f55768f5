"""A column of text as the numbers 0, 1, ... and the levels that they stand for."""

import re
import unicodedata
from collections import Counter
from math import nan

import numpy as np

from unbraid_compute.formats.numerals import is_missing
from unbraid_compute.formats.tables import Table

FEW_LEVELS = 10
DATE = re.compile(r"(^|[\W_])(?i:date)($|[\W_])|[a-z]Date$")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_SUFFIX = r"(id|code|no|nr|num|number|name|idx|index)?\b(?! \d+$)"
"""A name such as site_12 is one of a numbered series of variables."""
_SITE = re.compile(
    r"\b(mri|scan|study)?(site|scanner|batch|cent(er|re)|cohort|hospital|clinic|institution|plate|"
    rf"chip|vendor|manufacturer|device|coil|protocol|rater|study|dataset){_SUFFIX}"
)
_GROUP = re.compile(rf"\b(group|diagnosis|dx|ethnicity|race|population|strain|country){_SUFFIX}")
_MEASURE = re.compile(
    r"\b(n|count|size|total|mean|age|(day|week|month|year|hour|minute)s?|time|date|duration|"
    r"distance|strength|volume|area|thickness|score|dose|temperature|visits|stay|mass|x|y|z)\b"
)


def is_free_text(cells: list[str]) -> bool:
    """Names, dates and remarks differ too often to be categories."""
    filled = [cell for cell in cells if not is_missing(cell)]
    return len(set(filled)) > max(FEW_LEVELS, len(filled) / 2)


def serial_dates(table: Table) -> list[int]:
    """The columns of dates that a spreadsheet saved as days since 1900."""
    named = [c for c, name in enumerate(table.names or []) if DATE.search(name)]
    days = table.parsed.values[:, named]
    plausible = (np.isnan(days) | ((days > 2_000) & (days < 60_000))).all(axis=0)
    return np.compress(plausible & ~np.isnan(days).all(axis=0), named).tolist()


def find_coded_columns(table: Table) -> list[int]:
    """The columns of integers whose names say that they label sites, batches or groups."""
    coded = []
    for column, name in enumerate(table.names or []):
        words = " ".join(map(str.lower, _WORD.findall(name)))
        is_site, is_group = _SITE.search(words), _GROUP.search(words)
        if (is_site or is_group) and not (_MEASURE.search(words) or table.is_text[column]):
            values = table.parsed.values[:, column]
            codes = np.unique(values[~np.isnan(values)])
            # Two groups give the same model as a slope, so they stay numbers.
            coded += [column] * (len(codes) > (0 if is_site else 2) and not (codes % 1).any())
    return coded


def refuse_measurements(table: Table, column: int, cells: list[str]) -> None:
    """Numbers that carry a unit, or stand among words, must not pass for categories."""
    levels = {cell for cell in cells if not is_missing(cell)}
    measured = {
        cell for cell in levels if re.fullmatch(r"[^\w\s]{0,2} ?\d[\d,]*(\.\d+)? ?\D{0,6}", cell)
    }
    fractions = any(re.fullmatch(r"-?\d*[.,]\d+", cell) for cell in levels)
    if fractions or (len(measured) > 4 and 2 * len(measured) > len(levels)):
        row = int(table.parsed.words[:, column].argmax())
        table.refuse(
            row, column, "is not a number. Correct it, or list the column under `categorical`"
        )


def unify_spellings(table: Table, column: int, cells: list[str], notes: list[str]) -> list[str]:
    """Male, male and `male.` are one level. Short codes such as AA and Aa may well be two."""
    usual: dict[str, str] = {}
    spelling = {}
    for cell, _ in Counter(cells).most_common():
        key = " ".join(unicodedata.normalize("NFKC", cell).casefold().rstrip(".").split())
        spelling[cell] = cell if is_missing(cell) else usual.setdefault(key, cell)
        if spelling[cell] == cell:
            continue
        if len(key) < 3 or not key.isalpha() or re.search("[a-z][A-Z]", cell + " " + usual[key]):
            table.refuse(
                cells.index(cell),
                column,
                f"may or may not mean {usual[key]!r}. Spell them alike, or list the column under "
                "`categorical` to keep them apart",
            )
        notes.append(f"In column {table.label(column)}, {cell!r} was read as {usual[key]!r}.")
    return [spelling[cell] for cell in cells]


def encode(cells: list[str]) -> tuple[np.ndarray, list[str]]:
    """Each cell's level, NaN where it is missing, and the levels in sorted order."""
    levels = sorted({cell for cell in cells if not is_missing(cell)})
    code = {level: index for index, level in enumerate(levels)}
    return np.array([code.get(cell, nan) for cell in cells], np.float64), levels
