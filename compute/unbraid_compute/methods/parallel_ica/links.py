"""A link is one loading column of each modality. This finds links and measures them.

The components of all modalities are numbered in one sequence, and `edges` holds the number at which
each modality starts, then the total. Links are rows of such numbers (links x modalities).
"""

from dataclasses import dataclass

import numpy as np

from unbraid_compute.numerics.kernels import kernel

RIDGE = 1e-6
"""Added to the diagonal of correlations, so that perfectly related loadings have a finite T."""


@dataclass(frozen=True)
class Solution:
    """What an estimator finds."""

    unmixing: np.ndarray
    """(components x components), with one block per modality."""
    links: np.ndarray
    converged: bool
    iterations: int

    def correlation(self, loadings: np.ndarray) -> np.ndarray:
        """Between all loading columns, given those of the whitened data (subjects x components)."""
        return correlation_of(loadings @ np.linalg.inv(self.unmixing))


def correlation_of(centred: np.ndarray) -> np.ndarray:
    """Between the columns of a matrix. A column of zeros correlates with nothing."""
    products = centred.T @ centred
    norms = np.sqrt(products.diagonal()) + 1e-150
    correlation = products / norms / norms[:, None]
    np.fill_diagonal(correlation, 1)
    return correlation


def among(matrix: np.ndarray, links: np.ndarray) -> np.ndarray:
    """The part of a matrix that each link spans (links x modalities x modalities)."""
    return matrix[links[:, :, None], links[:, None, :]]


def statistics(correlation: np.ndarray, links: np.ndarray, subjects: int) -> np.ndarray:
    """T = -N log det R for each link: the likelihood ratio against unrelated loadings."""
    shrunk = (among(correlation, links) + RIDGE * np.eye(links.shape[1])) / (1 + RIDGE)
    return -subjects * np.linalg.slogdet(shrunk)[1]


def pick(
    correlation: np.ndarray,
    edges: np.ndarray,
    count: int = 1,
    *,
    allowed: np.ndarray | None = None,
    pairwise: bool = False,
) -> np.ndarray:
    """The strongest link, then the strongest among the other components, and so on.

    Strength is T, or with `pairwise` the sum of the squared correlations.
    """
    free = np.ones(len(correlation), bool) if allowed is None else allowed.copy()
    links = np.empty((count, len(edges) - 1), np.int64)
    for link in links:
        _strongest(correlation, edges, free, pairwise, link)
        free[link] = False
    return links


@kernel
def _strongest(
    correlation: np.ndarray, edges: np.ndarray, free: np.ndarray, pairwise: bool, out: np.ndarray
) -> None:
    """Complete each pair of columns with the best column of each other modality in turn.

    Up to three modalities that tries every link, and one pair of modalities is enough to start at.
    """
    size, best = len(out), -1.0
    link, turn = np.empty(size, np.int64), np.empty(size, np.int64)
    factors = np.empty((size, len(correlation)))
    for first in range(size - 1 if size > 3 else 1):
        for second in range(first + 1, size if size > 3 else 2):
            turn[0], turn[1], filled = first, second, 2
            for other in range(size):
                if other != first and other != second:
                    turn[filled] = other
                    filled += 1
            for p in range(edges[first], edges[first + 1]):
                for q in range(edges[second], edges[second + 1]):
                    if free[p] and free[q]:
                        link[0], link[1] = p, q
                        strength = _complete(
                            correlation, edges, free, pairwise, turn, link, factors
                        )
                        if strength > best:
                            best = strength
                            for step in range(size):
                                out[turn[step]] = link[step]


@kernel
def _complete(
    correlation: np.ndarray,
    edges: np.ndarray,
    free: np.ndarray,
    pairwise: bool,
    turn: np.ndarray,
    link: np.ndarray,
    factors: np.ndarray,
) -> float:
    """Fill `link` from its third place on. Returns 1 / det R, or 1 + the squared correlations.

    Row t of `factors` is each column's correlation with member t: plain if `pairwise`, and
    otherwise given the earlier members, which makes it a row of the Cholesky factor.
    """
    strength = 1.0
    for step in range(1, len(link)):
        start, stop = edges[turn[step]], edges[turn[step] + 1]
        if step == 1:
            start, stop = link[1], link[1] + 1
        most = -1.0
        for column in range(start, stop):
            explained = 0.0
            for t in range(step):
                value = correlation[link[t], column]
                if not pairwise:
                    for earlier in range(t):
                        value -= factors[earlier, link[t]] * factors[earlier, column]
                    value /= factors[t, link[t]] if t else np.sqrt(1 + RIDGE)
                factors[t, column] = value
                explained += value * value
            if free[column] and explained > most:
                most, link[step] = explained, column
        if pairwise:
            strength += most
        else:
            left = max(1 + RIDGE - most, RIDGE)
            factors[step, link[step]] = np.sqrt(left)
            strength *= (1 + RIDGE) / left
    return strength
