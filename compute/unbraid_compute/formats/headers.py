"""Where a table begins: below its title, and with or without a row of names."""

import re
from collections import Counter
from collections.abc import Sequence, Sized
from itertools import pairwise

from unbraid_compute.formats.numerals import is_missing, is_number

ID_NAMES = (
    *("participantid", "iid", "subjectid", "subjid", "subid", "subjectkey", "srcsubjectid", "eid"),
    *("ptid", "patientid", "sampleid", "id", "subject", "subj", "sub", "participant"),
)
"""Names of columns that hold IDs, as `simplified` gives them. The earlier wins."""
DAMAGED = re.compile(r"#[A-Z/0]+[!?]|\W*\d+[.,]\d+\W*")
"""A spreadsheet's error, or a number in brackets or with a stray mark."""
COLUMNS_SEEN = 300
Row = Sequence[str]


def simplified(name: str) -> str:
    """A column's name without letter case, spaces or punctuation."""
    folded = name.casefold()
    return folded if folded.isalnum() else re.sub(r"[\W_]+", "", folded)


def find_start(rows: Sequence[Row], lines: Sequence[int], header: bool | None) -> tuple[int, bool]:
    """The first row below any title, and whether it is a header."""
    width = usual_width(rows)
    if header is not False and (found := find_header(rows, lines, width)) is not None:
        return found, True
    start = 0
    while start < len(rows) - 1 and _is_title(rows[start], width):
        start += 1
    return start, bool(header)


def _is_title(row: Row, width: int) -> bool:
    """Text alone, in a row that does not fill the table."""
    bare = len(row) != width or not any(row[1:])
    return width > 1 and bare and _is_word(row[0]) and not (len(row) > 2 and is_number(row[-1]))


def find_header(rows: Sequence[Row], lines: Sequence[int], width: int) -> int | None:
    """Which of a table's first rows names its columns, if any does."""
    fitting = [len(row) >= width - 1 for row in rows]
    rows = [[*[""] * (len(row) == width - 1), *row, *[""] * width][:width] for row in rows]
    rows = [row[:COLUMNS_SEEN] for row in rows]
    body = list(zip(*rows[max(1, len(rows) // 2) :] or rows, strict=True))
    used = [index for index, cells in enumerate(body) if any(cells)]
    numeric = [index for index in used if _mostly_numbers(body[index])]
    candidates = []
    for index, row in enumerate(rows):
        if numeric:
            named = _has_names(row, numeric) or _labels_by_number(row, body, numeric)
        else:
            named = not _like_data(row, [other for other in rows[index + 1 :] if other != row])
        if named and fitting[index]:
            candidates.append(index)
        elif fitting[index] and all(row[c] for c in used) and not all(map(is_missing, row)):
            break
    # Of rows that are equally full, a title stands apart and a row of units follows at once.
    apart = {a for a, b in pairwise(candidates) if numeric and lines[b] > lines[a] + 1}
    return max(candidates, key=lambda i: (_names_in(rows[i], used), i not in apart), default=None)


def usual_width(rows: Sequence[Sized]) -> int:
    return Counter(map(len, reversed(rows))).most_common(1)[0][0]


def _names_in(row: Row, used: list[int]) -> int:
    """The column of IDs often has no name, and counts all the same."""
    names = {row[column] for column in used[1:]} - {""}
    return len(names) + bool(names or (used and row[used[0]]))


def _has_names(row: Row, numeric: list[int]) -> bool:
    """Words above most columns of numbers. One damaged cell among measurements makes no header."""
    cells = [row[column] for column in numeric]
    words = sum(_is_word(cell) and not DAMAGED.fullmatch(cell) for cell in cells)
    measured = any(is_number(cell) and not cell.isdecimal() for cell in cells)
    return 2 * words >= len(cells) and not measured


def _like_data(row: Row, below: Sequence[Row]) -> bool:
    """Among text, a row of data has a category that recurs, or an ID such as those below it."""
    patterns = [{re.sub(r"\d+", "0", cell) for cell in cells} for cells in zip(*below, strict=True)]
    return any(
        cell and re.sub(r"\d+", "0", cell) in own for cell, own in zip(row, patterns, strict=False)
    )


def _is_word(cell: str) -> bool:
    return not is_missing(cell) and not is_number(cell)


def _mostly_numbers(cells: Row) -> bool:
    return sum(map(is_number, cells)) > sum(map(_is_word, cells))


def _labels_by_number(row: Row, body: Sequence[Row], numeric: list[int]) -> bool:
    """Whether a row of numbers names columns, as the labels of an atlas or pandas' 0, 1, 2 do."""
    if any(simplified(cell) in ID_NAMES for cell in row[:2]):
        return True
    labels = [row[column] for column in numeric if column or row[column]]
    if not labels or not all(label.isdecimal() and len(label) < 10 for label in labels):
        return False
    steps = [int(b) - int(a) for a, b in pairwise(labels)]
    if any(step <= 0 for step in steps):
        return False
    if not row[0] and all(body[0]):
        return True
    fractional = all(any(re.search(r"[.,]\d", cell) for cell in body[c]) for c in numeric)
    return fractional and (len(labels) > 4 or (labels[0] == "0" and set(steps) == {1}))
