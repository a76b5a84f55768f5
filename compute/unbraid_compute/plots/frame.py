"""The two axes of a painted panel."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from unbraid_compute.plots.pen import TEXT_SIZE, Pen, text_width, ticks

TICK = 3.0


class Frame:
    """A vertical axis from `low` to `high`, and the room that it leaves for the data."""

    def __init__(self, pen: Pen, low: float, high: float) -> None:
        self._pen, self._low, self._high = pen, low, high
        self._ticks = ticks(low, high, 4)
        self.left = 20 + max(24, *map(text_width, self._ticks.values()))
        self.right, self.top, self.bottom = pen.width - 14, pen.height - 12, 21 + TEXT_SIZE

    @property
    def width(self) -> float:
        return self.right - self.left

    def x_of(self, share: ArrayLike) -> np.ndarray:
        """The place of a share, from 0 to 1, of the horizontal axis."""
        return self.left + TICK + np.asarray(share) * (self.width - TICK)

    def y_of(self, value: ArrayLike) -> np.ndarray:
        share = (np.asarray(value) - self._low) / (self._high - self._low)
        return self.bottom + share * (self.top - self.bottom)

    def paint(
        self, x_label: str, y_label: str, marks: Mapping[float, str], *, upward: bool = False
    ) -> None:
        """`marks` are the labels along the horizontal axis, by their share of it."""
        pen, left, bottom = self._pen, self.left, self.bottom
        lines = [[(left, self.top), (left, bottom)], [(left, bottom), (self.right, bottom)]]
        for value, label in self._ticks.items():
            y = float(self.y_of(value))
            lines.append([(left - TICK, y), (left, y)])
            pen.text(left - TICK - 2, y, label, "end")
        for share, label in marks.items():
            x = float(self.x_of(share))
            lines.append([(x, bottom - TICK), (x, bottom)])
            if upward:
                pen.text(x, bottom - TICK - 2, label, "end", upward=True)
            else:
                pen.text(x, bottom - TICK - 7, label)
        pen.lines(lines)
        pen.text((left + self.right) / 2, 8, x_label)
        pen.text(8, (bottom + self.top) / 2, y_label, upward=True)
