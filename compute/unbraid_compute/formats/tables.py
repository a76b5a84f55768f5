"""A CSV, TSV, whitespace-separated or xlsx file, as people save them, as one clean table.

    table = read_table(path)
    column = table.id_column()                  # or None
    ids = table.text(column)                    # "007" stays "007"
    values = table.numbers(table.others(column))

Call it in a task. Text may be gzipped. A title above the header, comments, empty rows and empty
columns are dropped, and the separator and decimal mark are found from the content.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np

from unbraid_compute.data.listing import listed
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats import records
from unbraid_compute.formats.headers import ID_NAMES, find_start, simplified, usual_width
from unbraid_compute.formats.numerals import TEXT, Numbers, parse_numbers
from unbraid_compute.formats.plain_lines import Lines
from unbraid_compute.formats.records import Record, Records
from unbraid_compute.tasks import checkpoint

ID_LIKE = re.compile(r"(ID|Id|[ _.]id)$|^(?i:subj|participant|patient)")
SMALL_CELLS = 2_000


@dataclass(frozen=True)
class Table:
    """The cells below the header. Columns are addressed by position; `find` gives it for a name."""

    name: str
    """The file's name, for messages."""
    names: list[str] | None
    """The header, with "" for a column that has no name; None if the file has no header."""
    cells: np.ndarray
    """(rows x columns) strings, as written but for the spaces around them."""
    lines: Sequence[int]
    """The line of the file that each row is on."""
    notes: list[str]
    """What was dropped or assumed, for `Layout.notes`."""
    given: Numbers | None = None
    """The numbers, if they are known. The `cells` of a frame are empty where it has numbers."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.cells.shape[0], self.cells.shape[1]

    @cached_property
    def parsed(self) -> Numbers:
        return self.given or parse_numbers(self.cells)

    @cached_property
    def is_text(self) -> np.ndarray:
        """(columns,) true where a column holds more words than numbers."""
        return self.parsed.words.sum(axis=0) > (~np.isnan(self.parsed.values)).sum(axis=0)

    def text(self, column: int) -> list[str]:
        """One column as it was written."""
        cells = self._written(column)
        if self.given and not any(cells):
            numbers = self.given.values[:, column].tolist()
            return [str(number).removesuffix(".0").removesuffix("nan") for number in numbers]
        return tidied(cells)

    def numbers(self, columns: Iterable[int] | None = None, *, missing: bool = True) -> np.ndarray:
        """Columns as float64 (rows x columns), all by default, with NaN where a cell is missing.

        A word is refused by its line and column, and so is a gap unless `missing` allows it.
        """
        chosen = list(range(self.shape[1]) if columns is None else columns)
        parsed = self.parsed
        for column in sorted(parsed.unclear.keys() & chosen):
            self.refuse(
                parsed.unclear[column],
                column,
                "may have a decimal mark or a thousands mark. Save the table with decimal points "
                "and no thousands marks",
            )
        values = parsed.values.take(chosen, axis=1)
        for row, index in first_cell(parsed.words.take(chosen, axis=1)):
            self.refuse(row, chosen[index], "is not a number. Correct it, or leave the cell empty")
        if not missing:
            for row, index in first_cell(np.isnan(values)):
                self.refuse(row, chosen[index], "is a missing value, where a number is needed")
        return values

    def others(self, *columns: int | None) -> list[int]:
        """All columns but these."""
        return sorted(set(range(self.shape[1])).difference(columns))

    def find(self, name: str, field: str = "columns") -> int:
        """The column of this name; letter case and punctuation count only if they must."""
        found = self._positions.get(name) or [
            column for column, own in enumerate(self._simplified) if own and own == simplified(name)
        ]
        if len(found) == 1:
            return found[0]
        if found:
            raise InvalidInput(f"{field}: {self.name} has {len(found)} columns named {name!r}.")
        has = f"It has {listed(self.names)}" if self.names else "It has no header"
        raise InvalidInput(f"{field}: {self.name} has no column {name!r}. {has}.")

    def id_column(self) -> int | None:
        """The column that holds IDs, if any does.

        It has a name such as `participant_id`, `IID` or `subject`, or else it comes first and is
        unnamed, or is text that mostly differs from row to row.
        """
        for name in ID_NAMES:
            if name in self._simplified:
                return self._simplified.index(name)
        if self.names is not None and re.fullmatch(r"|Unnamed: 0", self.names[0]):
            return 0
        return 0 if self.looks_like_ids(0) else None

    def looks_like_ids(self, column: int) -> bool:
        if (
            not self.is_text[column]
            and np.modf(np.nan_to_num(self.parsed.values[:, column]))[0].any()
        ):
            return False
        cells = self.text(column)
        if len(set(cells)) < len(cells) and len(set(cells)) <= max(2, 0.75 * len(cells)):
            return False
        if all(re.fullmatch(r"\d+(\.0)?", cell) for cell in cells):
            coded = any(re.fullmatch(r"0\d+|\d{16,}", cell) for cell in cells)
            return coded or bool(ID_LIKE.search(self.label(column)))
        return bool(self.is_text[column])

    def labelling_columns(self) -> list[int]:
        """The columns that only name, number or group the rows, such as PLINK's FID and IID."""
        named = [c for c, name in enumerate(self._simplified) if name in (*ID_NAMES, "fid")]
        unnamed = self.names is not None and re.fullmatch(r"|Unnamed: 0", self.names[0])
        return [0, *named] if unnamed else named

    def head(self, rows: int) -> "Table":
        given = self.given and replace(
            self.given, values=self.given.values[:rows], words=self.given.words[:rows]
        )
        return replace(self, cells=self.cells[:rows], lines=self.lines[:rows], given=given)

    def without(self, codes: Sequence[str]) -> "Table":
        """This table with a gap wherever a cell is one of `codes`, as text or as a number."""
        if not codes:
            return self
        wanted = np.array([codes], TEXT)
        gaps = np.isin(self.parsed.values, parse_numbers(wanted).values)
        for code in codes:
            gaps |= self.cells == code
        values = np.where(gaps, np.nan, self.parsed.values)
        given = replace(self.parsed, values=values, words=self.parsed.words & ~gaps)
        return replace(self, cells=np.where(gaps, "", self.cells), given=given)

    def transposed(self) -> "Table":
        """The header as the first column, and a first column of labels as the header."""
        labelled = self.is_text[0] or 0 in self.labelling_columns()
        cells, names = self.cells.T, self.text(0) if labelled else None
        if self.names is not None:
            cells = np.column_stack([np.array(self.names, TEXT), cells])
            names = ["", *(names or (str(row + 1) for row in range(self.shape[0])))]
        lines = range(1 + labelled, len(cells) + 1)
        return Table(f"{self.name} (transposed)", names, cells[int(labelled) :], lines, self.notes)

    def label(self, column: int) -> str:
        """A column's name, or else its position from 1."""
        return (self.names and self.names[column]) or str(column + 1)

    def refuse(self, row: int, column: int, cause: str) -> None:
        """Raise `InvalidInput` for one cell. `cause` continues a sentence that begins with it."""
        raise InvalidInput(
            f"{self.name}, line {self.lines[row]}, column {self.label(column)}: "
            f"{self.text(column)[row][:60]!r} {cause}."
        )

    def _written(self, column: int) -> list[str]:
        return self.cells[:, column].tolist()

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for column, name in enumerate(self.names or []):
            positions.setdefault(name, []).append(column)
        return positions

    @cached_property
    def _simplified(self) -> list[str]:
        return [simplified(name) for name in self.names or []]


class _PlainTable(Table):
    """A table whose numbers came straight from its lines, and whose `cells` are made on demand."""

    _body: Lines | None = None

    @classmethod
    def of(cls, heading: Table, body: Lines, parsed: Numbers) -> Table:
        table = cls(**vars(heading))
        del vars(table)["cells"]
        vars(table).update(_body=body, parsed=parsed)
        return table

    @cached_property
    def cells(self) -> np.ndarray:
        assert self._body is not None
        return self._body.cells()

    @property
    def shape(self) -> tuple[int, int]:
        return self._body.shape if self._body else super().shape

    def _written(self, column: int) -> list[str]:
        return self._body.column(column) if self._body else super()._written(column)


def tidied(cells: list[str]) -> list[str]:
    joined = "".join(cells)
    return cells if joined.isascii() and "'" not in joined else [tidy(cell) for cell in cells]


def tidy(cell: str) -> str:
    """Accents in one form, and no apostrophe that only kept a spreadsheet from running the text."""
    return unicodedata.normalize("NFC", cell[1:] if re.match("'[-=+@]", cell) else cell)


def first_cell(flags: np.ndarray) -> list[tuple[int, int]]:
    """The row and column of the first flag that is set, if any is."""
    return [divmod(int(flags.argmax()), flags.shape[1])] if flags.any() else []


def read_table(path: Path, *, header: bool | None = None, sheet: str | None = None) -> Table:
    """Read a file that has a header, has none, or by default whichever its content shows.

    `sheet` chooses among the sheets of a workbook that has several.
    """
    notes: list[str] = []
    found = records.read_records(path, sheet, notes)
    filled = _filled(found.rows, path.name)
    top: list[Record] = []
    for line, cells in islice(filled, records.SAMPLE_LINES):
        top.append(Record(line, list(map(str.strip, cells))))
        if len(top) >= 12 and len(top) * len(cells) > 10 * SMALL_CELLS:
            break
    if not top:
        raise InvalidInput(f"{path.name} is empty.")
    start, named = find_start([row.cells for row in top], [row.line for row in top], header)
    if start:
        notes.append(f"A title above line {top[start].line} of {path.name} was left out.")
    names = tidied(list(top[start].cells)) if named else None
    start += named
    table = _plain_table(path.name, names, top[start:], found, notes)
    if table is None:
        heading = top[start - 1].cells if names else None
        rows = (row for row in chain(top[start:], filled) if row.cells != heading)
        table = _any_table(path.name, names, rows, notes)
    lines = table.lines
    if table.shape[1] == 1 and (gaps := lines[-1] - lines[0] + 1 - len(lines)):
        notes.append(f"{gaps:,} empty lines in {path.name} were skipped. Write NA for a gap.")
    return table


def _plain_table(
    name: str, names: list[str] | None, top: list[Record], found: Records, notes: list[str]
) -> Table | None:
    """The table that `_any_table` would give, if it is large and needs no mending."""
    if not top or len(found.lines) * (width := len(top[0].cells)) < SMALL_CELLS:
        return None
    if any(len(row.cells) != width for row in top) or (names and len(names) != width):
        return None
    sample = np.array([row.cells for row in top], TEXT)
    if not (sample != "").any(axis=0).all() or len(found.lines) * width > records.CELLS:
        return None
    numbers = [n for n in range(top[0].line, len(found.lines) + 1) if found.lines[n - 1].strip()]
    body = Lines([found.lines[number - 1] for number in numbers], found.separator, width)
    parsed = body.parse(sample)
    if parsed is None:
        return None
    return _PlainTable.of(Table(name, names, sample, numbers, notes), body, parsed)


def _any_table(
    name: str, names: list[str] | None, rows: Iterable[Record], notes: list[str]
) -> Table:
    body = [(line, np.array(cells, TEXT)) for line, cells in rows]
    if not body:
        raise InvalidInput(f"{name} has a header but no rows.")
    names, cells = _rectangle(names, body, name)
    cells = np.strings.strip(cells)
    kept = (cells != "").any(axis=0)
    if names is not None:
        kept |= np.array(names) != ""
        names = [own for own, keep in zip(names, kept, strict=True) if keep]
    cells = cells if kept.all() else cells[:, kept]
    return Table(name, names, cells, [line for line, _ in body], notes)


def _filled(rows: Iterable[Record], name: str) -> Iterator[Record]:
    count = 0
    for record in rows:
        checkpoint()
        if (count := count + len(record.cells)) > records.CELLS:
            raise InvalidInput(f"{name} has more than {records.CELLS:,} cells. Save it as .npy.")
        if any(map(str.strip, record.cells)):
            yield record


def _rectangle(
    names: list[str] | None, body: list[tuple[int, np.ndarray]], name: str
) -> tuple[list[str] | None, np.ndarray]:
    """Rows of one width. A separator at the end of a line does not make a column."""
    width = usual_width([cells for _, cells in body])
    if names is not None and len(names) == width - 1 and any(row[-1].strip() for _, row in body):
        names = ["", *names]  # R writes no name above its row names.
    if names is not None:
        width = max(width, len(names)) if any(names[width:]) else width
        names = [*names, *[""] * width][:width]
    for line, own in body:
        if len(own) < width or (len(own) > width and "".join(own[width:]).strip()):
            raise InvalidInput(
                f"{name}, line {line}: there are {len(own)} cells, where the table has {width} "
                "columns. Give each line the same number, with NA for what is missing."
            )
    return names, np.array([own[:width] for _, own in body])
