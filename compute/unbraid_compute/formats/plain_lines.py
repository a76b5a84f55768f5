"""The common kind of large table: no quotes, and plain numbers in most columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import nan
from typing import Any

import numpy as np
import orjson

from unbraid_compute.data.matrix import spans
from unbraid_compute.formats.numerals import TEXT, Numbers, parse_numbers
from unbraid_compute.tasks import checkpoint

BLOCK_CELLS = 2**16


@dataclass(frozen=True)
class Lines:
    """Rows of equal width, which are split into cells only if their text is asked for."""

    lines: Sequence[str]
    separator: str | None
    width: int
    _columns: dict[int, list[str]] = field(default_factory=dict, init=False)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.lines), self.width

    def column(self, column: int) -> list[str]:
        if column not in self._columns:
            cells = (line.split(self.separator, column + 1)[column] for line in self.lines)
            self._columns[column] = list(map(str.strip, cells))
        return self._columns[column].copy()

    def cells(self) -> np.ndarray:
        rows = [np.array(line.split(self.separator), TEXT) for line in self.lines]
        return np.strings.strip(np.array(rows))

    def parse(self, sample: np.ndarray) -> Numbers | None:
        """The numbers, or None if a cell or a line is not as `sample` suggests."""
        seen = parse_numbers(sample)
        odd = np.flatnonzero(np.isnan(seen.values).any(axis=0)).tolist()
        marks = '"' if self.separator == "," else '",'
        if len(odd) > min(20, self.width - 1) or any(
            mark in line for mark in marks for line in self.lines
        ):
            return None
        values, words = np.empty(self.shape), np.zeros(self.shape, bool)
        for span in spans(len(values), max(1, BLOCK_CELLS // self.width)):
            checkpoint()
            lines, block = self.lines[span], values[span]
            if not (self._fill_strict(lines, odd, block) or self._fill(lines, odd, block)):
                return None
        for column in odd:
            own = parse_numbers(np.array(self.column(column), TEXT)[:, None])
            values[:, column], words[:, column] = own.values[:, 0], own.words[:, 0]
        return Numbers(values, words, {})

    def _fill_strict(self, lines: Sequence[str], odd: list[int], block: np.ndarray) -> bool:
        """Programs write labels first and numbers as JSON does, whose parser is the fastest."""
        labels, mark = len(odd), self.separator or " "
        if odd != list(range(labels)):
            return False
        tails = ["".join(line.split(self.separator, labels)[labels:]) for line in lines]
        if {tail.count(mark) for tail in tails} != {self.width - labels - 1}:
            return False
        text = ",".join(tails)
        if any(letter in text for letter in "ul[{"):  # JSON's other values, such as true and false
            return False
        try:
            numbers = orjson.loads(f"[{text.replace(mark, ',')}]")
            block[:, labels:] = np.fromiter(numbers, float).reshape(len(lines), self.width - labels)
        except ValueError:
            return False
        return True

    def _fill(self, lines: Sequence[str], odd: list[int], block: np.ndarray) -> bool:
        skipped: dict[Any, Any] = dict.fromkeys(odd, lambda _: nan)
        try:
            numbers = np.loadtxt(lines, float, None, self.separator, skipped, ndmin=2)
            block[:] = numbers.reshape(block.shape)
        except ValueError:
            return False
        return True
