"""The regression of a matrix's rows on whitened maps, in one streaming pass."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from unbraid_compute.data.matrix import Array
from unbraid_compute.numerics.mixtures.statistics import column_spans
from unbraid_compute.tasks import checkpoint


@dataclass(frozen=True)
class Regression:
    slopes: np.ndarray
    """(rows x maps)"""
    means: np.ndarray
    variances: np.ndarray
    """Both of each row, over the columns."""


def regress(chunks: Iterable[np.ndarray], white: np.ndarray) -> Regression:
    """`chunks` are the matrix's columns in order, and `white` (maps x columns) has mean 0."""
    total, origin, done = np.zeros(()), np.zeros(0), 0
    for chunk in chunks:
        # Measuring from the first chunk's means keeps a large offset out of the squares.
        origin = origin if done else chunk.mean(axis=1, dtype=np.float64)
        shifted, maps = chunk - origin[:, None], white[:, done : done + chunk.shape[1]]
        sums = [shifted @ maps.T, shifted.sum(axis=1), np.einsum("ij,ij->i", shifted, shifted)]
        total, done = total + np.column_stack(sums), done + chunk.shape[1]
    moments = total / done
    drift = moments[:, -2]
    return Regression(moments[:, :-2], origin + drift, np.maximum(moments[:, -1] - drift**2, 0))


def without(nuisance: np.ndarray, chunk: np.ndarray) -> np.ndarray:
    """Columns in float64, less their part in an orthonormal basis (rows x terms)."""
    chunk = chunk.astype(np.float64)
    if nuisance.size:
        chunk -= nuisance @ (nuisance.T @ chunk)
    return chunk


def chunks_of(values: Array) -> Iterable[np.ndarray]:
    for span in column_spans(*values.shape):
        checkpoint()
        yield values[:, span]
