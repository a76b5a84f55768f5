"""Networks as a few eigenpairs, and the steps between those and edge vectors."""

from dataclasses import dataclass

import numpy as np

from unbraid_compute.numerics.kernels import f32, kernel

SPARE = 3
"""Eigenvectors that are followed beyond the rank, so that one that rises is seen."""


@dataclass(frozen=True)
class Network:
    """vectors.T @ diag(values) @ vectors, with the value of largest magnitude first."""

    values: np.ndarray
    """(rank,)"""
    vectors: np.ndarray
    """(rank x nodes) float32, orthonormal."""

    @property
    def rank(self) -> int:
        return len(self.values)

    def leading(self, rank: int) -> "Network":
        return Network(self.values[:rank], self.vectors[:rank])

    def times(self, factor: float) -> "Network":
        return Network(self.values * factor, self.vectors)

    def diagonal(self) -> np.ndarray:
        return self.values @ self.vectors**2

    def edges(self, out: np.ndarray) -> np.ndarray:
        _expand(self.values.astype(f32), np.ascontiguousarray(self.vectors, f32), out)
        return out


def as_matrix(edges: np.ndarray, diagonal: np.ndarray | float, out: np.ndarray) -> np.ndarray:
    _mirror(edges, out)
    np.fill_diagonal(out, diagonal)
    return out


def eigenpairs(matrix: np.ndarray) -> Network:
    values, vectors = np.linalg.eigh(matrix)
    order = np.argsort(-np.abs(values), kind="stable")
    return Network(values[order].astype(float), vectors.T[order])


def refine(matrix: np.ndarray, guess: np.ndarray) -> Network:
    """Twice as many eigenpairs as `guess` has rows, from the span of it and its image.

    The matrix changes little between iterations, so one such Rayleigh-Ritz step keeps up with it.
    """
    if 4 * len(guess) > len(matrix):
        return eigenpairs(matrix)
    basis = np.linalg.qr(np.vstack([guess, guess @ matrix]).T)[0].T
    small = eigenpairs(basis @ matrix @ basis.T)
    return Network(small.values, small.vectors @ basis)


def leading_pairs(matrix: np.ndarray) -> Network:
    """The few eigenpairs of largest magnitude, roughly, with nothing to start from."""
    found = Network(np.empty(0), np.random.default_rng(0).standard_normal((6, len(matrix)), f32))
    for _ in range(3):
        found = refine(matrix, found.vectors[:6])
    return found


@kernel
def _mirror(edges: np.ndarray, out: np.ndarray) -> None:
    nodes = len(out)
    for i in range(nodes):
        row, target = edges[i * (i - 1) // 2 :], out[i]
        for j in range(i):
            target[j] = row[j]
    # Sixteen rows at a time, so that each column is written as one cache line.
    for first in range(0, nodes, 16):
        last = min(first + 16, nodes)
        for j in range(last):
            for i in range(np.uint64(max(first, j + 1)), np.uint64(last)):
                out[np.uint64(j), np.uint64(i)] = out[np.uint64(i), np.uint64(j)]


@kernel
def _expand(values: np.ndarray, vectors: np.ndarray, out: np.ndarray) -> None:
    for i in range(vectors.shape[1]):
        row = out[i * (i - 1) // 2 :]
        for j in range(i):
            row[j] = 0
        for r in range(len(values)):
            vector, weight = vectors[r], values[r] * vectors[r, i]
            for j in range(i):
                row[j] += weight * vector[j]
