"""One value per row or per variable."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix

import numpy as np

from unbraid_compute.data.rows import Rows
from unbraid_compute.plots.frame import Frame
from unbraid_compute.plots.pen import TEXT_SIZE, Area, Pen, paint, text_width, ticks
from unbraid_compute.plots.style import INK

MOST_RUNS = 30
"""Beyond this, the lines between runs would hide the time course."""
ROW_LABELS = {"subjects": "Subject", "measures": "Measure", "tensor": "Tensor element"}


@dataclass(frozen=True)
class _Series:
    values: np.ndarray
    x_label: str
    y_label: str
    names: Sequence[str] | None = None
    """Shown under the bars if there is room for all."""
    step: float | None = None
    """The distance between the points of a line. Without it, the values are bars."""
    breaks: Sequence[int] = ()

    def paint(self, pen: Pen) -> None:
        count, step, frame = len(self.values), self.step or 1, Frame(pen, *_range(self.values))
        if names := self._names_that_fit(frame.width, 0.35 * pen.height):
            frame.bottom += max(map(text_width, names)) - TEXT_SIZE
        zero, breaks = float(frame.y_of(0)), frame.x_of(np.array(self.breaks) / count)
        guides = [[(x, frame.bottom), (x, frame.top)] for x in breaks]
        pen.lines([*guides, [(frame.left, zero), (frame.right, zero)]], "#cccccc")
        x = frame.x_of((np.arange(count) + 0.5) / count)
        self._paint_values(pen, x, frame.y_of(self.values), zero, frame.width)
        places = dict(enumerate(names)) or self._places(frame.width)
        marks = {(place / step + 0.5) / count: label for place, label in places.items()}
        frame.paint(self.x_label, self.y_label, marks, upward=bool(names))

    def _names_that_fit(self, width: float, height: float) -> list[str]:
        """If whole names are too long, what they all begin with is left off."""
        if not self.names or len(self.names) * (TEXT_SIZE + 1) > width:
            return []
        whole = [" ".join(name.split()) for name in self.names]
        shared = re.match(r"(.*[\W_])?", commonprefix(whole))  # noqa: RUF071
        for names in (whole, [name[shared.end() if shared else 0 :] for name in whole]):
            if all(len(name) < 40 and text_width(name) <= height for name in names):
                return names
        return []

    def _places(self, width: float) -> dict[float, str]:
        """As many round numbers as can stand side by side."""
        count, step = len(self.values), self.step or 1
        for most in range(6, 0, -1):
            places = ticks(0, (count - 1) * step, most, step == 1) if count > 1 else {0.0: "0"}
            gap = np.diff(list(places)).min(initial=np.inf) * width / (count * step)
            if all(text_width(label) + 5 < gap for label in places.values()):
                break
        return places

    def _paint_values(
        self, pen: Pen, x: np.ndarray, y: np.ndarray, zero: float, room: float
    ) -> None:
        if self.step and len(x) <= 20 * room:
            pen.lines([np.column_stack([x, y])], INK, 0.9 if len(x) < 2 * room else 0.4)
            return
        # Where many values share a pixel, one bar spans them all.
        starts = np.arange(0, len(x), max(1, len(x) // int(4 * room + 1)))
        lowest, highest = np.fmin.reduceat(y, starts), np.fmax.reduceat(y, starts)
        if not self.step:
            lowest, highest = np.minimum(lowest, zero), np.maximum(highest, zero)
        bars = np.stack([x[starts], lowest, x[starts], highest], axis=1).reshape(-1, 2, 2)
        pen.lines(bars, INK, float(np.clip(0.7 * room / len(x), 0.4, 12)))


def draw_profile(area: Area, values: np.ndarray, names: Sequence[str] | None) -> None:
    """A map over plain variables."""
    paint(area, _Series(values, "Variable", "Weight", names).paint)


def draw_loadings(area: Area, values: np.ndarray, rows: Rows) -> None:
    """A time course, or one loading per subject or measure."""
    if rows.kind == "time":
        intervals = {run.interval for run in rows.runs}
        step = intervals.pop() if len(intervals) == 1 else None
        breaks = [span.start for span in rows.spans()[1:]] if len(rows.runs) <= MOST_RUNS else []
        label = "Time (s)" if step else "Volume"
        series = _Series(values, label, "Loading", step=step or 1, breaks=breaks)
    else:
        label = ROW_LABELS.get(rows.kind, "Row")
        series = _Series(values, label, "Loading", rows.ids)
    paint(area, series.paint)


def _range(values: np.ndarray) -> tuple[float, float]:
    """Zero and all finite values, with a margin."""
    finite = values[np.isfinite(values)]
    low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
    margin = 0.05 * (high - low) or 1.0
    return low - margin, high + margin
