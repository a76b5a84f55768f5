"""Telling from the data that nameless edges came in the other usual order."""

import numpy as np

from unbraid_compute.data.triangle import from_upper_rows, require_nodes, to_matrices
from unbraid_compute.errors import InvalidInput
from unbraid_compute.tasks import checkpoint

FEWEST_NODES = 16
"""In smaller networks the order cannot be told."""


def check_order(components: np.ndarray) -> None:
    """Refuse principal components (components x edges) that are of low rank only when reordered."""
    nodes = require_nodes(components.shape[1], "data")
    if nodes < FEWEST_NODES:
        return
    other = from_upper_rows(nodes)
    gains = [_concentration(row[other]) / _concentration(row) for row in components[:3]]
    # Chance makes a larger difference in a smaller network.
    if np.mean(np.log(gains)) > np.log(1.5 + FEWEST_NODES / nodes):
        raise InvalidInput(
            "data: the edges form networks in the order of np.triu_indices, (1,2), (1,3), (1,4), "
            "but not in the order that was assumed, (1,2), (1,3), (2,3). Read them with "
            'connectivity(..., order="triu"), or with order="tril" to keep them as they are.'
        )


def _concentration(edges: np.ndarray) -> float:
    """The sum of the eigenvalues' fourth powers, for edges whose sum of squares is fixed."""
    checkpoint()
    matrix = to_matrices(edges - edges.mean())
    square = matrix @ matrix.T
    return float(np.vdot(square, square)) + 1e-6
