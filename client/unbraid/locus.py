"""Tools around LOCUS: matrices and edge vectors, and studies with known networks."""

import numpy as np
from numpy.typing import ArrayLike

from unbraid_compute.data import triangle
from unbraid_compute.data.dataset import as_numbers
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.networks.symmetric import symmetric_edges
from unbraid_compute.methods.locus.simulate import Study, manual_sources, random_sources
from unbraid_compute.methods.locus.simulate import simulate_study as simulate

__all__ = ["Study", "manual_sources", "random_sources", "simulate", "to_edges", "to_matrices"]


def to_edges(matrices: ArrayLike, *, diagonal: bool = False) -> np.ndarray:
    """Symmetric matrices (... x nodes x nodes) as edge vectors (... x edges).

    The order is (1,2), (1,3), (2,3), (1,4), ..., and with `diagonal` (1,1), (1,2), (2,2), ...
    One triangle of a matrix may be empty.
    """
    values = as_numbers(matrices, "matrices")
    if values.ndim < 2 or values.shape[-1] != values.shape[-2] or not values.size:
        raise InvalidInput(f"matrices: the last two axes of {values.shape} must be nodes x nodes.")
    flat = values.reshape(-1, *values.shape[-2:])
    edges = np.array([symmetric_edges(matrix, f"Matrix {i}") for i, matrix in enumerate(flat)])
    if diagonal:
        edges = np.insert(edges, np.arange(values.shape[-1]).cumsum(), flat.diagonal(0, 1, 2), 1)
    return edges.reshape(*values.shape[:-2], -1)


def to_matrices(edges: ArrayLike, *, diagonal: bool = False) -> np.ndarray:
    """The inverse of `to_edges`. Without `diagonal` the matrices have 0 there."""
    return triangle.to_matrices(np.atleast_1d(as_numbers(edges, "edges")), diagonal=diagonal)
