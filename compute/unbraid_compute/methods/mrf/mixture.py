"""The independent Gaussian mixtures that a segmentation starts from.

Their classes share one variance, since with their own a background of one value takes over.
"""

from dataclasses import dataclass

import numpy as np

FLOOR = 1e-3
"""The least deviation of a class, in a standardised image."""
BINS = 256
STEPS = 25
RANDOM_STARTS = 3
STRAYS = 3e-4
"""The share of pixels that is left out at each end, so that a hot pixel starts no class."""


@dataclass(frozen=True)
class Mixture:
    means: np.ndarray
    deviation: float
    shares: np.ndarray

    @property
    def resolved(self) -> bool:
        """Whether each class makes a peak of its own."""
        return bool(np.diff(self.means).min() > 2 * self.deviation)

    def classify(self, values: np.ndarray) -> np.ndarray:
        """The likeliest class of each value."""
        labels, best = np.zeros(values.shape, np.uint8), np.full_like(values, np.inf)
        costs = -2 * self.deviation**2 * np.log(self.shares)
        for label, (mean, cost) in enumerate(zip(self.means.tolist(), costs.tolist(), strict=True)):
            own = (values - mean) ** 2 + cost
            labels[own < best] = label
            np.minimum(best, own, out=best)
        return labels


class Histogram:
    """Stands in for the pixels."""

    def __init__(self, values: np.ndarray, classes: int) -> None:
        self._classes = classes
        strays = int(STRAYS * len(values))
        ordered = np.sort(values)[strays : len(values) - strays]
        # Bins by rank resolve the bulk, and bins by value a class of few pixels.
        ranks = np.linspace(0, len(ordered), BINS // 2, endpoint=False).astype(int)
        levels = np.linspace(ordered[0], ordered[-1], BINS // 2, dtype=ordered.dtype)
        edges = np.union1d(ranks, np.searchsorted(ordered, levels[:-1]))
        counts = np.diff(edges, append=len(ordered))
        self._points = np.add.reduceat(ordered, edges, dtype=float) / counts
        self._mass = counts / len(ordered)

    def at(self, means: np.ndarray) -> Mixture:
        deviation = np.sqrt(self._nearest(means) @ self._mass) + FLOOR
        return Mixture(means, float(deviation), np.full(len(means), 1 / len(means)))

    def balanced(self) -> Mixture:
        """Equally likely classes from a wide, even start, as in Freguglia and Garcia (2022)."""
        even = self.at(np.linspace(self._points[0], self._points[-1], self._classes))
        wide = Mixture(even.means, (even.means[1] - even.means[0]) / 2 + FLOOR, even.shares)
        return self._fit([wide], free_shares=False)

    def likeliest(self, rng: np.random.Generator, only_random: bool) -> Mixture:
        """Classes of any size, from the best of several starts."""
        starts = [self._seeded(rng) for _ in range(RANDOM_STARTS)]
        if not only_random:
            middles = (np.arange(self._classes) + 0.5) / self._classes
            starts.append(self._points[np.searchsorted(np.cumsum(self._mass), middles)])
            starts.append(np.linspace(self._points[0], self._points[-1], self._classes))
        return self._fit([self.at(means) for means in starts], free_shares=True)

    def _seeded(self, rng: np.random.Generator) -> np.ndarray:
        """Means that are drawn as in k-means++."""
        means, running = np.empty(self._classes), np.cumsum(self._mass)
        for index in range(self._classes):
            means[index] = self._points[np.searchsorted(running, rng.random() * running[-1])]
            running = np.cumsum(self._mass * self._nearest(means[: index + 1]) + 1e-15)
        return means

    def _nearest(self, means: np.ndarray) -> np.ndarray:
        return np.min((self._points - means[:, None]) ** 2, axis=0)

    def _fit(self, starts: list[Mixture], free_shares: bool) -> Mixture:
        """EM from all starts at once. Arrays are starts x classes x bins."""
        means = np.array([start.means for start in starts])[..., None]
        shares = np.array([start.shares for start in starts])[..., None]
        variance = np.array([start.deviation for start in starts])[:, None, None] ** 2
        squares = (self._points - means) ** 2
        for _ in range(STEPS):
            weights = shares * np.exp(-np.minimum(squares * (0.5 / variance), 300))
            density = weights.sum(axis=1, keepdims=True)
            weights *= self._mass / density
            counts = weights.sum(axis=2, keepdims=True)
            means = (weights @ self._points)[..., None] / counts
            squares = (self._points - means) ** 2
            last, variance = variance, (weights * squares).sum(axis=(1, 2), keepdims=True)
            variance += FLOOR**2
            shares = counts + 1e-12 if free_shares else shares
        best = np.argmax(np.log(density / np.sqrt(last)) @ self._mass)
        order = np.argsort(means[best, :, 0])
        return Mixture(means[best, order, 0], variance[best].item() ** 0.5, shares[best, order, 0])
