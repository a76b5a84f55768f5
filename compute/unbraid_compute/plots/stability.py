"""How far the reruns of an ensemble agree."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from unbraid_compute.data.columns.base import Columns
from unbraid_compute.plots.pen import Pen, paint
from unbraid_compute.plots.style import INK, new_figure
from unbraid_compute.results.result import Table

ROW_INCHES = 14.0
MEASURES = {
    "quality": ("Quality index", "o", INK),
    "median_dice": ("Median Dice", "s", "#d9822b"),
    "share_of_reruns": ("Share of reruns", "_", "0.35"),
}


def draw_dice(dice: np.ndarray) -> Figure:
    figure = new_figure(5, 3)
    _histogram(figure.subplots(), dice)
    return figure


def draw_stability(dice: np.ndarray, clusters: Table) -> Figure:
    """The distribution of Dice beside each component's figures."""
    figure = new_figure(10, 3.2)
    left, right = figure.subplots(1, 2, width_ratios=[2, 3])
    _histogram(left, dice)
    size = float(np.clip(200 / len(clusters["component"]), 2, 6))
    for name, (label, marker, colour) in MEASURES.items():
        right.plot(clusters["component"], clusters[name], marker, c=colour, ms=size, label=label)
    right.set(xlabel="Component", ylim=(min(0, *clusters["quality"]) - 0.03, 1.05))
    right.xaxis.set_major_locator(MaxNLocator(15, integer=True, steps=[1, 2, 5, 10]))
    right.legend(ncols=3, frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1))
    right.grid(axis="y", color="0.92")
    right.spines[["top", "right"]].set_visible(False)
    return figure


def _histogram(axes: Axes, dice: np.ndarray) -> None:
    counts, edges = np.histogram(dice, 40, (0, 1))
    axes.stairs(counts / dice.size, edges, fill=True, color=INK)
    low, median = np.percentile(dice, [10, 50])
    axes.axvline(median, color="#d9822b", label=f"Median {median:.2f}")
    axes.axvline(low, color="#d9822b", linestyle=":", label=f"10th percentile {low:.2f}")
    axes.set(xlabel="Dice of matched maps", ylabel="Share of matches", xlim=(-0.02, 1.02))
    axes.legend(ncols=2, frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1))
    axes.spines[["top", "right"]].set_visible(False)


def draw_side_by_side(columns: Columns, rows: list[list[tuple[str, np.ndarray]]]) -> Figure:
    """A table of maps, each (columns,) with a title."""
    width, height = map(float, columns.panel_inches)
    shrink = min(1.0, ROW_INCHES / (width * len(rows[0])))
    heights = [0.25, height * max(shrink, 0.8)] * len(rows)
    figure = new_figure(width * shrink * len(rows[0]), sum(heights))
    panels = figure.subfigures(len(heights), len(rows[0]), False, height_ratios=heights)
    for row, titles, areas in zip(rows, panels[::2], panels[1::2], strict=True):
        for (text, values), title, area in zip(row, titles, areas, strict=True):
            paint(title, partial(_title, text))
            columns.draw(area, values)
    if not figure.axes:
        figure.set_layout_engine("none")
    return figure


def _title(text: str, pen: Pen) -> None:
    pen.text(pen.width / 2, pen.height / 2 - 2, text, bold=True)
