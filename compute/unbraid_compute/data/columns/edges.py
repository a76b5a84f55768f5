"""Columns that are the edges of a network."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from unbraid_compute.data import triangle
from unbraid_compute.data.columns.base import Columns
from unbraid_compute.data.matrix import Array

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase


class Edges(Columns):
    """Every pair of nodes once, in the order (1,2), (1,3), (2,3), (1,4), ..."""

    kind: Literal["edges"] = "edges"
    names: list[str] | None = None
    """The name of each node."""
    networks: list[str] | None = None
    """The network, or other group, that each node belongs to."""
    order_assumed: bool = False
    """Whether the edges came as nameless columns, whose order nobody stated."""

    panel_inches: ClassVar[tuple[float, float]] = (4.6, 3.6)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        nodes = self.nodes
        for what, given in {"node names": self.names, "network labels": self.networks}.items():
            if given is not None and len(given) != nodes:
                raise ValueError(f"there are {len(given)} {what} for {nodes} nodes")
        if repeated := [name for name, times in Counter(self.names).items() if times > 1]:
            raise ValueError(f"these node names occur more than once: {', '.join(repeated[:10])}")
        return self

    @property
    def nodes(self) -> int:
        return triangle.require_nodes(self.count, "The layout")

    def node_labels(self) -> dict[str, list]:
        """Table columns that identify each node."""
        labels: dict[str, list] = {"node": self.names or list(range(self.nodes))}
        return labels | ({"network": self.networks} if self.networks else {})

    def labels(self) -> dict[str, list]:
        return self.labels_of(np.arange(self.count))

    def labels_of(self, edges: np.ndarray) -> dict[str, list]:
        """Table columns that identify the edges at these positions."""
        later = ((1 + np.sqrt(1 + 8.0 * edges)) // 2).astype(np.int64)
        ends = {"a": edges - later * (later - 1) // 2, "b": later}
        return {
            f"{label}_{end}": np.array(values, object)[nodes].tolist()
            for label, values in self.node_labels().items()
            for end, nodes in ends.items()
        }

    def write(self, stem: Path, maps: Array, names: Sequence[str]) -> None:
        """One table of all edges, and each map as a matrix with the nodes' names on both axes."""
        from unbraid_compute.formats.csv_out import write_csv

        maps = np.asarray(maps)
        super().write(stem, maps, names)
        nodes = self.node_labels()["node"]
        corner = "node" if "node" not in nodes else ""
        for name, values in zip(names, maps, strict=True):
            path = stem.parent / "matrices" / f"{stem.name}_{name}.csv"
            path.parent.mkdir(exist_ok=True)
            columns = zip(map(str, nodes), triangle.to_matrices(values), strict=True)
            write_csv(
                path.with_stem(name) if name == stem.name else path,
                {corner: nodes, **dict(columns)},
            )

    def draw(self, figure: "FigureBase", values: np.ndarray) -> None:
        from unbraid_compute.plots.networks import draw_matrix

        draw_matrix(figure, self, values)

    def locate(self, other: Columns) -> np.ndarray:
        if isinstance(other, Edges) and self.names and other.names:
            index = {name: place for place, name in enumerate(other.names)}
            nodes = np.array([index.get(name, -1) for name in self.names])
            one, another = nodes[np.array(np.tril_indices(self.nodes, -1))]
            return np.where(np.minimum(one, another) < 0, -1, triangle.position(one, another))
        if isinstance(other, Edges) and other.count == self.count:
            return np.arange(self.count)
        return super().locate(other)
