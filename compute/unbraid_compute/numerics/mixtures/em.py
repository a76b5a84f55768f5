"""Fitting a mixture by EM, from k-means."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from unbraid_compute.errors import NumericalError
from unbraid_compute.numerics.mixtures.families import Centroids, Classes, Family
from unbraid_compute.numerics.mixtures.passes import add_class_sums
from unbraid_compute.tasks import checkpoint

Chunks = Iterable[np.ndarray]
"""Statistics x columns, C-ordered float32, in pieces that can be walked over again and again."""

KMEANS_STEPS = 10
SEEDING_COLUMNS = 2048
SEEDING_DRAWS = 4
FEWEST = 2.0
"""A class with less weight than this many columns counts as emptied."""


@dataclass(frozen=True)
class Mixture:
    """Fitted classes, in their family's order."""

    coefficients: np.ndarray
    """(classes x statistics + 1) float32: log densities less a shared term. Intercepts last."""
    shares: np.ndarray
    parameters: dict[str, np.ndarray]
    log_likelihood: float
    """Per column. With hard assignment it is that of each column's best class."""
    iterations: int
    converged: bool
    restarts: int

    def scores(self, priors: bool = True) -> np.ndarray:
        """The coefficients of the classes' log weights."""
        scores = self.coefficients.copy()
        scores[:, -1] += np.log(self.shares) * priors
        return scores


def fit_mixture(
    family: Family,
    chunks: Chunks,
    classes: int,
    rng: np.random.Generator,
    *,
    tolerance: float,
    max_iterations: int,
) -> Mixture:
    """EM has converged when a step gains less than `tolerance` in log-likelihood per column."""
    steps = _Steps(chunks, family.size, rng)
    means, counts = steps.seeds(classes), np.ones(classes)
    for _ in range(KMEANS_STEPS):
        centres = Centroids(family.size).estimate(means, counts, steps.squares)
        means, counts, _ = steps.expect(centres, np.zeros(classes), True)
    steps.restarts, previous, iteration, converged = 0, -np.inf, 0, False
    while not converged and iteration < max_iterations:
        iteration, restarts = iteration + 1, steps.restarts
        fitted, shares = family.estimate(means, counts, steps.squares), counts / counts.sum()
        means, counts, objective = steps.expect(fitted, np.log(shares), family.hard)
        converged = abs(objective - previous) < tolerance and restarts == steps.restarts
        previous = objective
    order = np.argsort(fitted.position, kind="stable")
    return Mixture(
        coefficients=_coefficients(fitted, np.zeros(classes))[order],
        shares=shares[order],
        parameters={name: values[order] for name, values in fitted.parameters.items()},
        log_likelihood=objective,
        iterations=iteration,
        converged=converged,
        restarts=steps.restarts,
    )


def log_likelihood(family: Family, mixture: Mixture, chunks: Chunks) -> float:
    """Per column, summed over the classes even where the fit assigned each column to one."""
    scores, total = mixture.scores(), 0.0
    sums, squares = np.zeros(scores.shape), np.zeros(scores.shape[1] - 1)
    for chunk in chunks:
        total += add_class_sums(chunk, scores, False, sums)
        squares += _squares(chunk)
    columns = sums[:, -1].sum()
    return float(total / columns + family.shared(mixture.parameters, squares / columns))


class _Steps:
    """E steps over fixed data, with a random sample of it at hand to start classes from."""

    def __init__(self, chunks: Chunks, size: int, rng: np.random.Generator) -> None:
        self.chunks, self.size, self.rng, self.restarts = chunks, size, rng, 0
        squares, keys, self.columns = [], np.empty(0), 0
        picked: list[np.ndarray] = []
        for chunk in chunks:
            squares.append(_squares(chunk))
            self.columns += chunk.shape[1]
            # The columns with the smallest random keys so far are a uniform sample.
            drawn = rng.random((chunk.shape[1],))
            own = _smallest(drawn, SEEDING_COLUMNS)
            joined = np.append(keys, drawn[own])
            kept = _smallest(joined, SEEDING_COLUMNS)
            picked, keys = [np.hstack([*picked, chunk.take(own, 1)]).take(kept, 1)], joined[kept]
        self.squares, self.sample = np.sum(squares, axis=0) / self.columns, picked[0]
        self._lengths = np.einsum("ij,ij->j", self.sample[:size], self.sample[:size])

    def seeds(self, classes: int) -> np.ndarray:
        """Greedy k-means++ (Arthur and Vassilvitskii 2007): each is the best of a few draws."""
        chosen = [self.rng.integers(self.sample.shape[1])]
        nearest = self._distances(chosen)[0]
        for _ in range(classes - 1):
            reach = np.cumsum(nearest, dtype=np.float64)
            drawn = reach.searchsorted(self.rng.random(SEEDING_DRAWS) * reach[-1])
            options = np.minimum(nearest, self._distances(drawn))
            best = options.sum(axis=1).argmin()
            chosen.append(drawn[best])
            nearest = options[best]
        return self.sample[:, chosen].T.astype(np.float64)

    def expect(
        self, classes: Classes, log_priors: np.ndarray, hard: bool
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Each class's mean statistics and weight, and the objective per column."""
        coefficients = _coefficients(classes, log_priors)
        sums, total = np.zeros(coefficients.shape), 0.0
        for chunk in self.chunks:
            checkpoint()
            total += add_class_sums(chunk, coefficients, hard, sums)
        if not np.isfinite(total):
            raise NumericalError("The mixture reached values that are not finite.")
        for emptied in np.flatnonzero(sums[:, -1] < FEWEST):
            sums[emptied] = self._restarted(sums)
        return (
            sums[:, :-1] / sums[:, -1:],
            sums[:, -1],
            float(total / self.columns + classes.shared),
        )

    def _restarted(self, sums: np.ndarray) -> np.ndarray:
        """The sums of a new class around a random column.

        Data with too few distinct columns would empty classes for ever, so in the end they become
        slight copies of the largest one.
        """
        if self.restarts >= len(sums):
            largest = sums[sums[:, -1].argmax()]
            return largest / largest[-1]
        self.restarts += 1
        distances = self._distances(self.rng.integers(self.sample.shape[1], size=1))[0]
        near = _smallest(distances, max(4, len(distances) // (2 * len(sums))))
        mean = self.sample[:, near].mean(axis=1, dtype=np.float64)
        return np.append(mean, 1) * self.columns * len(near) / len(distances)

    def _distances(self, columns: ArrayLike) -> np.ndarray:
        """Squared, from some columns of the sample to all of them."""
        places, chosen = self.sample[: self.size], np.asarray(columns)
        across = self._lengths - 2 * places[:, chosen].T @ places
        return np.maximum(across + self._lengths[chosen, None], 0)


def _smallest(values: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(values, min(count, len(values)) - 1)[:count]


def _squares(chunk: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", chunk, chunk, dtype=np.float64)


def _coefficients(classes: Classes, log_priors: np.ndarray) -> np.ndarray:
    joined = np.column_stack([classes.slopes, classes.intercepts + log_priors])
    return joined.astype(np.float32, order="C")
