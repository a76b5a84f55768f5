"""Maps over the edges of a network."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import FigureBase

from unbraid_compute.data.triangle import to_matrices
from unbraid_compute.plots.pen import TEXT_SIZE, Pen, paint, text_width, ticks
from unbraid_compute.plots.scale import Scale, limit_of
from unbraid_compute.plots.style import DIVERGING

if TYPE_CHECKING:
    from unbraid_compute.data.columns.edges import Edges

NAMED = 32
"""The most nodes or networks that get a name each."""
CELLS = 600
"""Along one side. In a larger matrix a cell shows the strongest of several edges."""


@dataclass(frozen=True)
class _Matrix:
    colours: np.ndarray
    scale: Scale
    marks: dict[float, str]
    """Labels of both axes, by their share of the side."""
    borders: list[float]
    """Between networks, as shares of the side."""
    label: str
    """What the marks count. Empty if they are names."""

    def paint(self, pen: Pen) -> None:
        size = TEXT_SIZE if self.label or len(self.marks) <= 10 else 6.0
        names = max(map(text_width, self.marks.values())) * size / TEXT_SIZE
        left, bottom = (names + 24, 30.0) if self.label else (names + 8, names + 8)
        side = min(pen.width - left - self.scale.width - 12, pen.height - bottom - 8)
        right, top = left + side, bottom + side
        pen.image(self.colours[::-1], left, bottom, side, side)
        for shares, colour, width in ((self.borders, "#666666", 0.4), ([0, 1], "#222222", 0.6)):
            across = [[(left, top - s * side), (right, top - s * side)] for s in shares]
            down = [[(left + s * side, bottom), (left + s * side, top)] for s in shares]
            pen.lines(across + down, colour, width)
        for share, mark in self.marks.items():
            x, y = left + share * side, top - share * side
            pen.text(left - 4, y, mark, "end", size=size)
            if self.label:
                pen.lines([[(left - 2, y), (left, y)], [(x, bottom - 2), (x, bottom)]])
                pen.text(x, bottom - 9, mark)
            else:
                pen.text(x, bottom - 4, mark, "end", upward=True, size=size)
        if self.label:
            pen.text(left + side / 2, 8, self.label)
            pen.text(8, bottom + side / 2, self.label, upward=True)
        self.scale.paint(pen, right + 12, bottom + side / 2, side)


def draw_matrix(figure: FigureBase, edges: "Edges", values: np.ndarray) -> None:
    """One map as a matrix whose nodes are grouped by network, in order of first appearance."""
    nodes, networks = edges.nodes, list(dict.fromkeys(edges.networks or [""]))
    member = np.array([networks.index(own) for own in edges.networks or [""] * nodes])
    order = np.argsort(member, kind="stable")
    scale = Scale("Edge weight", limit_of(values, 0.2), palette=DIVERGING)
    colours = scale.colours(_pooled(to_matrices(values)[np.ix_(order, order)]))
    borders, label = np.zeros(2), ""
    if edges.networks and len(networks) <= NAMED:
        borders = np.cumsum([0, *np.bincount(member)]) / nodes
        marks = _named((borders[:-1] + borders[1:]) / 2, networks)
    elif edges.names and nodes <= NAMED:
        marks = _named((np.arange(nodes) + 0.5) / nodes, [edges.names[node] for node in order])
    else:
        marks = {(node + 0.5) / nodes: text for node, text in ticks(0, nodes - 1, 6, True).items()}
        label = "Node, by network" if edges.networks else "Node"
    paint(figure, _Matrix(colours, scale, marks, borders[1:-1].tolist(), label).paint)


def _named(shares: np.ndarray, names: list[str]) -> dict[float, str]:
    pairs = zip(shares.tolist(), names, strict=True)
    return {share: " ".join(name.split())[:18] for share, name in pairs}


def _pooled(matrix: np.ndarray) -> np.ndarray:
    """Skipping rows instead would hide a hub, whose edges all lie in one."""
    if len(matrix) <= CELLS:
        return matrix
    starts = np.linspace(0, len(matrix), CELLS, endpoint=False).astype(int)
    low, high = (
        pick.reduceat(pick.reduceat(matrix, starts), starts, axis=1) for pick in (np.fmin, np.fmax)
    )
    return np.where(high >= -low, high, low)
