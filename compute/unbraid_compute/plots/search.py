"""What ranks a grid, over its points."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from unbraid_compute.plots.style import INK, literal, new_figure
from unbraid_compute.results.result import Table

LABELS = 12
"""The most lines in a legend, and the most ticks with a label."""


def draw_grid(table: Table, fields: list[str], figure_name: str, best: int) -> Figure:
    """One panel per field, with one line for each setting of the other fields."""
    figure = new_figure(min(2.5 + 4 * len(fields), 10), 3.4 * -(-len(fields) // 2))
    panels = figure.subplots(-(-len(fields) // 2), min(len(fields), 2), squeeze=False, sharey=True)
    for axes in panels.flat[len(fields) :]:
        axes.remove()
    values = np.array(table[figure_name], float)
    for axes, field in zip(panels.flat, fields, strict=False):
        places = _places(axes, table[field])
        others = [name for name in fields if name != field]
        lines: dict[tuple[Any, ...], list[int]] = {}
        for point in range(len(values)):
            lines.setdefault(tuple(table[name][point] for name in others), []).append(point)
        colours = colormaps["viridis"](np.linspace(0, 0.85, len(lines)))
        for (settings, points), colour in zip(lines.items(), colours, strict=True):
            points.sort(key=places.item)
            label = ", ".join(f"{a} = {_short(b)}" for a, b in zip(others, settings, strict=True))
            style = {"color": colour if others else INK, "label": literal(label), "markersize": 4}
            axes.plot(places[points], values[points], "o-", linewidth=1, **style)
        axes.plot(places[best], values[best], "o", ms=12, mfc="none", mec="#c0392b", mew=1.5)
        axes.set_xlabel(field)
        axes.spines[["top", "right"]].set_visible(False)
        if others and len(lines) <= LABELS:
            axes.legend(fontsize="x-small", frameon=False)
    for axes in panels[:, 0]:
        axes.set_ylabel(figure_name.replace("_", " "))
    return figure


def _places(axes: Axes, settings: list[Any]) -> np.ndarray:
    """Where each point lies along the axis. Settings that are not all numbers go in their order."""
    distinct = list(dict.fromkeys(settings))
    if all(isinstance(value, int | float) and not isinstance(value, bool) for value in distinct):
        places, ticks = np.array(settings, float), np.array(distinct, float)
        if places.min() > 0 and places.max() >= 100 * places.min():
            axes.set_xscale("log")
        if len(distinct) > LABELS:
            return places
    else:
        places, ticks = np.array([*map(distinct.index, settings)]), np.arange(len(distinct))
    step = -(-len(distinct) // LABELS)
    labels = [literal(_short(value)) for value in distinct[::step]]
    crowded = len(labels) * max(map(len, labels)) > 50
    axes.set_xticks(
        ticks[::step], labels, rotation=35 * crowded, ha="right" if crowded else "center"
    )
    return places


def _short(value: Any) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return text if len(text) <= 28 else f"{text[:27]}\N{HORIZONTAL ELLIPSIS}"
