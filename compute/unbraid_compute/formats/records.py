"""Delimited text and workbooks as records of text cells, before any meaning is given to them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.compressed import check_size, open_zip, read_decoded
from unbraid_compute.formats.numerals import NUMBER
from unbraid_compute.sources.base import parsing
from unbraid_compute.tasks import checkpoint

TEXT_BYTES = 2**31
"""The text of one table, after decompression."""
SHEET_BYTES = 2**29
"""The XML of one workbook."""
CELLS = 2**28
SAMPLE_LINES = 60
COMMENT = re.compile(r"```|#+ *$|#+ +[^,;\t ]")
SEPARATORS = "\t;,| "


class Record(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Records:
    rows: Iterator[Record]
    lines: Sequence[str] = ()
    """Of a text file, with its comments blanked."""
    separator: str | None = None
    """None for any run of spaces and tabs."""

    def __iter__(self) -> Iterator[Record]:
        return self.rows


def read_records(path: Path, sheet: str | None, notes: list[str]) -> Records:
    """The lines of a text file or the rows of a sheet. What is assumed is added to `notes`."""
    if path.name.lower().endswith((".xlsx", ".xlsm")):
        return Records(_sheet_records(path, sheet, notes))
    if sheet is not None:
        raise InvalidInput(f"sheet: {path.name} is not a workbook.")
    return _text_records(path)


def read_text(path: Path) -> str:
    """A text file, gzipped or not, in one of the encodings that spreadsheets save."""
    from bs4 import UnicodeDammit

    with parsing(path, "text"):
        content = read_decoded(path, TEXT_BYTES)
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or re.search("[\x01-\x08]", text[:4096]):
        raise InvalidInput(f"{path.name} is not text. Save it as CSV in UTF-8, or as .xlsx.")
    return text


def _text_records(path: Path) -> Records:
    text = read_text(path).replace("\0", "")
    lines = (text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text).split("\n")
    comments = {
        number: line
        for number, line in enumerate(lines)
        if line[:1] in "#`" and COMMENT.match(line)
    }
    lines = [
        "" if n in comments else "NA" if line == '""' else line for n, line in enumerate(lines)
    ]
    if stated := re.fullmatch(r'"?sep=(.)"?\s*', lines[0]):
        separator, lines[0] = stated[1], ""
    else:
        filled = [line for line in lines if line and not line.isspace()]
        sample = filled[: max(3, min(SAMPLE_LINES, 2**18 * len(filled) // (len(text) + 1)))]
        separator = _separator(sample)
    first = next((number for number, line in enumerate(lines) if line.strip()), 0)
    if _is_header(above := comments.get(first - 1, "").lstrip("# "), lines[first], separator, path):
        lines[first - 1] = above
    return Records(_split(lines, separator, path), lines, separator.strip(" ") or None)


def _is_header(comment: str, line: str, separator: str, path: Path) -> bool:
    """numpy writes the header as a comment above the numbers."""
    if not comment or comment.startswith("```"):
        return False
    names, cells = (next(_split([own], separator, path)).cells for own in (comment, line))
    numbers = [any(NUMBER.fullmatch(cell.strip()) for cell in row) for row in (names, cells)]
    return len(names) == len(cells) and numbers == [False, True]


def _split(lines: Iterable[str], separator: str, path: Path) -> Iterator[Record]:
    reader = _reader(lines, separator)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line + 20:
                raise csv.Error("a quotation mark is not closed")
            yield Record(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InvalidInput(f"{path.name}, line {line}: {error}.") from None


def _reader(lines: Iterable[str], separator: str) -> Any:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)


def _separator(sample: list[str]) -> str:
    """The one that gives most lines the same width, and then the largest share of numbers."""

    def merit(separator: str) -> tuple[int, float]:
        try:
            rows = list(_reader(sample, separator))
        except csv.Error:
            return 0, 0
        widths = Counter(map(len, reversed(rows)))
        width, agreeing = widths.most_common(1)[0]
        cells = [cell.strip() for row in rows[-5:] for cell in row[:200]]
        if width < 2 or (separator == " " and any(cell.endswith((",", ";")) for cell in cells)):
            return 0, 0
        return agreeing, sum(bool(NUMBER.fullmatch(cell)) for cell in cells) / len(cells)

    present = [mark for mark in SEPARATORS if any(mark in line for line in sample)]
    merits = {separator: merit(separator) for separator in present}
    best = max(merits, key=merits.__getitem__, default="\t")
    return best if merits.get(best, (0,))[0] else "\t"


def _sheet_records(path: Path, name: str | None, notes: list[str]) -> Iterator[Record]:
    import openpyxl

    with parsing(path, "a workbook"), path.open("rb") as file:
        with open_zip(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()), SHEET_BYTES)
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        for sheet in book.worksheets:
            sheet.reset_dimensions()
        rows, width = [], 0
        for line, row in enumerate(_choose_sheet(book, name, path, notes).iter_rows(), 1):
            checkpoint()
            width = max(width, len(row))
            if line > 2**20 or line * width > CELLS:
                raise InvalidInput(f"{path.name} has more than {CELLS:,} cells. Save it as .npy.")
            rows.append([_shown(cell) for cell in row])
    for line, cells in enumerate(rows, 1):
        yield Record(line, cells + [""] * (width - len(cells)))


def _choose_sheet(book: Any, name: str | None, path: Path, notes: list[str]) -> Any:
    if name is not None:
        if name not in book.sheetnames:
            raise InvalidInput(f"sheet: {path.name} has {', '.join(book.sheetnames)}, not {name}.")
        return book[name]
    tables = [own for own in book.worksheets if own.sheet_state == "visible" and _is_table(own)]
    if len(tables) > 1:
        titles = ", ".join(sheet.title for sheet in tables)
        raise InvalidInput(f"{path.name} has several sheets: {titles}. Choose one with `sheet`.")
    chosen = (tables or book.worksheets)[0]
    if len(book.worksheets) > 1:
        notes.append(f"Of the sheets in {path.name}, {chosen.title} was read.")
    return chosen


def _is_table(sheet: Any) -> bool:
    """A sheet of remarks has one text to a row."""
    rows = sheet.iter_rows(max_row=SAMPLE_LINES, values_only=True)
    filled = [[value for value in row if value is not None] for row in rows]
    return sum(len(row) > 1 or not isinstance(row[0], str) for row in filled if row) > 1


def _shown(cell: Any) -> str:
    """A cell as text. A number format of zeros is how a sheet shows an ID such as 007."""
    value = cell.value
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    return "" if value is None else str(value)
