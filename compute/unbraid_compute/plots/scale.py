"""Colours for signed values, and the bar that explains them."""

from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps

from unbraid_compute.plots.pen import Pen, number, text_width

BRAIN_GREY = 215
ON_BRAIN = "coolwarm"
"""Its zero is grey, so that the brain keeps its outline on white paper."""
WARM = np.array([[190, 20, 20], [250, 120, 0], [255, 235, 60]])
COOL = np.array([[25, 60, 200], [0, 150, 245], [120, 245, 255]])
"""From the threshold to the peak. Neither passes through a grey that anatomy could have."""


@dataclass(frozen=True)
class Scale:
    """Colours for values from -limit to limit. Those within the threshold are transparent."""

    label: str
    limit: float
    threshold: float = 0.0
    palette: str = ON_BRAIN
    """Where there is no threshold."""

    @property
    def width(self) -> float:
        """The points that the bar and its labels need."""
        return 20 + max(text_width(number(-self.limit)), text_width(self.label) - 12, 22)

    def colours(self, values: np.ndarray) -> np.ndarray:
        """RGBA bytes (... x 4)."""
        if not self.threshold:
            return colormaps[self.palette](0.5 + values / (2 * self.limit), bytes=True)
        colours = np.zeros((*values.shape, 4), np.uint8)
        stops = np.linspace(self.threshold, self.limit, len(WARM))
        for side, ramp in ((values, WARM), (-values, COOL)):
            shown = side > self.threshold
            channels = [np.interp(side[shown], stops, channel) for channel in ramp.T]
            colours[shown] = np.column_stack([*channels, np.full(len(channels[0]), 255)])
        return colours

    def paint(self, pen: Pen, x: float, middle: float, room: float) -> None:
        """The bar, from `x` to the right, within a height of `room` around `middle`."""
        height = min(room - 22, 110)
        y = middle - height / 2 - 6
        bar = self.colours(np.linspace(-self.limit, self.limit, 256)[:, None])
        bar[bar[..., 3] == 0] = [BRAIN_GREY] * 3 + [255]
        pen.image(bar, x, y, 6, height)
        apart = 5 < height * self.threshold / (2 * self.limit) < height / 2 - 10
        inner = [-self.threshold, self.threshold] if apart else [0.0]
        marks = {
            y + height * (1 + v / self.limit) / 2: v for v in (-self.limit, *inner, self.limit)
        }
        pen.lines([[(x + 6, level), (x + 8.5, level)] for level in marks])
        for level, value in marks.items():
            pen.text(x + 10, level, number(value), "start")
        pen.text(x - 2, y + height + 11, self.label, "start")


def limit_of(values: np.ndarray, least: float = 0) -> float:
    """The end of a colour scale, to two digits. A few extreme values may lie beyond it.

    It is at least the share `least` of the largest size.
    """
    sizes = np.abs(values[np.isfinite(values)])
    if not sizes.size:
        return 1.0
    limit = max(np.percentile(sizes, 99.9), least * sizes.max()) or sizes.max()
    return float(f"{limit:.2g}") or 1.0
