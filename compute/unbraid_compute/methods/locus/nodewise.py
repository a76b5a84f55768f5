"""The update that refits one node at a time (Wang and Guo 2023, section 2.3)."""

import numpy as np

from unbraid_compute.methods.locus.lowrank import Network, eigenpairs
from unbraid_compute.numerics.kernels import kernel

DAMPING = 1e-2
"""Holds a coordinate in place where the other nodes do not determine it, as at the hub of a star.
It shortens steps and moves no fixed point."""


def refit_nodes(matrix: np.ndarray, network: Network) -> Network:
    """One sweep over the nodes, then the eigenvalues. The diagonal of `matrix` must be 0."""
    values = network.values
    # An axis without weight has no coordinates to fit.
    steps = np.divide(1, values, np.zeros(len(values)), where=abs(values) > 1e-4 * abs(values[0]))
    places = network.vectors.astype(float)
    inverse = np.eye(len(values)) / (1 + DAMPING)
    _sweep(matrix, places, values, steps, inverse)

    normal = (places @ places.T) ** 2 - places**2 @ (places**2).T
    missed = np.sum(places @ matrix * places, axis=1) - normal @ values
    values = values + np.linalg.solve(normal + DAMPING * np.eye(len(values)), missed)
    basis, upper = np.linalg.qr(places.T)
    small = eigenpairs(upper * values @ upper.T)
    return Network(small.values, (small.vectors @ basis.T).astype(np.float32))


@kernel
def _sweep(
    matrix: np.ndarray,
    places: np.ndarray,
    values: np.ndarray,
    steps: np.ndarray,
    inverse: np.ndarray,
) -> None:
    """`inverse` is that of the damped Gram matrix of `places` (rank x nodes), and is kept so."""
    rank, nodes = places.shape
    residual, slope, work = np.empty(nodes), np.empty(rank), np.empty(rank)
    for node in range(nodes):
        for j in range(nodes):
            residual[j] = matrix[node, j]
        for r in range(rank):
            weight = values[r] * places[r, node]
            for j in range(nodes):
                residual[j] -= weight * places[r, j]
        residual[node] = 0
        _apply(places, residual, slope)
        _count_node(inverse, places, node, -1.0, work)
        _apply(inverse, slope, work)
        for r in range(rank):
            places[r, node] += steps[r] * work[r]
        _count_node(inverse, places, node, 1.0, work)


@kernel
def _apply(matrix: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(matrix)):
        total = 0.0
        for j in range(len(vector)):
            total += matrix[i, j] * vector[j]
        out[i] = total


@kernel
def _count_node(
    inverse: np.ndarray, places: np.ndarray, node: int, sign: float, work: np.ndarray
) -> None:
    """Add a node to the Gram matrix or take it out, by the Sherman-Morrison formula."""
    place, divisor = places[:, node].copy(), sign
    _apply(inverse, place, work)
    for r in range(len(place)):
        divisor += place[r] * work[r]
    for i in range(len(place)):
        for j in range(len(place)):
            inverse[i, j] -= work[i] * work[j] / divisor
