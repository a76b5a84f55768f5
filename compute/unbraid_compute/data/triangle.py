"""Symmetric matrices and their edge vectors.

Edges run (1,2), (1,3), (2,3), (1,4), ...: the order of `np.tril_indices(nodes, -1)`, and that of
the upper triangle in R and MATLAB.
"""

from math import isqrt

import numpy as np

from unbraid_compute.errors import InvalidInput

NODES = 10_000
"""The most nodes in a network."""


def edge_count(nodes: int) -> int:
    return nodes * (nodes - 1) // 2


def node_count(edges: int) -> int | None:
    """The nodes of a network with this many edges, or None if there is no such network."""
    nodes = (1 + isqrt(1 + 8 * edges)) // 2
    return nodes if edges and edge_count(nodes) == edges else None


def require_nodes(edges: int, name: str) -> int:
    nodes = node_count(edges)
    if nodes is None:
        below = (1 + isqrt(1 + 8 * edges)) // 2
        raise InvalidInput(
            f"{name} has {edges:,} columns, but a network of {below} nodes has "
            f"{edge_count(below):,} edges and one of {below + 1} has {edge_count(below + 1):,}. "
            "Give subjects x edges, with each edge once, no diagonal and no other columns."
        )
    check_size(nodes, name)
    return nodes


def check_size(nodes: int, name: str) -> None:
    if not 2 <= nodes <= NODES:
        raise InvalidInput(f"{name} has {nodes:,} nodes, and a network may have 2 to {NODES:,}.")


def position(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Where in an edge vector the edges between these nodes are."""
    later = np.maximum(one, other)
    return later * (later - 1) // 2 + np.minimum(one, other)


def from_upper_rows(nodes: int) -> np.ndarray:
    """The columns to take from a vector in the order of `np.triu_indices(nodes, 1)`."""
    return np.argsort(position(*np.triu_indices(nodes, 1)))


def to_edges(matrices: np.ndarray, *, diagonal: bool = False) -> np.ndarray:
    """(... x nodes x nodes) to (... x edges), from the lower triangle."""
    return matrices[..., np.tri(matrices.shape[-1], k=diagonal - 1, dtype=bool)]


def to_matrices(edges: np.ndarray, *, diagonal: bool = False) -> np.ndarray:
    """(... x edges) to (... x nodes x nodes). The diagonal is 0 unless the vector includes it."""
    nodes = require_nodes(edges.shape[-1], "The edge vector") - diagonal
    lower = np.tri(nodes, k=diagonal - 1, dtype=bool)
    matrices = np.zeros((*edges.shape[:-1], nodes, nodes), edges.dtype)
    matrices[..., lower] = edges
    matrices.swapaxes(-1, -2)[..., lower] = edges
    return matrices
