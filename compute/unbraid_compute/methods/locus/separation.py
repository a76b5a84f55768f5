"""What keeps several sources from converging to the same strong network."""

import numpy as np

FLOOR_STEP, MAX_FLOOR = 0.02, 1.0
CYCLE_START, CYCLE_PERIOD, CYCLE_STEP = 150, 50, 0.08


class Separation:
    """A floor on the eigenvalues of the unmixed sources' correlation matrix.

    It starts at 1 - `max_correlation`, which bounds the correlation of the unmixed edges. Their
    low-rank parts can correlate more, so it rises in each step in which two of those do.
    """

    def __init__(self, max_correlation: float, white: np.ndarray) -> None:
        self.max_correlation, self.floor = max_correlation, 1 - max_correlation
        self.means = white.mean(axis=1)
        self.is_active = False
        """Whether the floor changed the latest unmixing matrix."""

    def raise_floor(self, sources: np.ndarray, gram: np.ndarray) -> bool:
        """Returns whether it rose. `gram` is that of `sources` (components x edges)."""
        means = sources.mean(axis=1).astype(float)
        correlations, _ = _normalize_covariance(gram / sources.shape[1] - np.outer(means, means))
        is_exceeded = np.abs(np.tril(correlations, -1)).max() > self.max_correlation
        if not is_exceeded or self.floor >= MAX_FLOOR:
            return False
        self.floor = min(self.floor + FLOOR_STEP, MAX_FLOOR)
        return True

    def break_cycle(self, iteration: int) -> None:
        """In structured noise, sources can keep exchanging parts until the floor is higher."""
        if iteration >= CYCLE_START and iteration % CYCLE_PERIOD == 0:
            self.floor = min(self.floor + CYCLE_STEP, MAX_FLOOR)

    def apply_floor(self, unmixing: np.ndarray) -> np.ndarray:
        """Each row of `unmixing` (components x dimensions) keeps its norm, which may be 0."""
        norms = np.linalg.norm(unmixing, axis=1, keepdims=True)
        used = norms[:, 0] > 0
        rows, means = unmixing[used], unmixing[used] @ self.means
        correlations, deviations = _normalize_covariance(rows @ rows.T - np.outer(means, means))
        values, vectors = np.linalg.eigh(correlations)
        self.is_active = bool(values[0] < self.floor - 1e-9)
        if not self.is_active:
            return unmixing
        gains = np.sqrt(np.maximum(self.floor / np.maximum(values, 1e-6), 1))
        rows = (vectors * gains) @ vectors.T @ (rows / deviations[:, None])
        separated = np.zeros_like(unmixing)
        separated[used] = rows * norms[used] / np.linalg.norm(rows, axis=1, keepdims=True)
        return separated


def _normalize_covariance(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Correlations and standard deviations. A constant row is uncorrelated with all others."""
    variances = np.diag(covariance)
    deviations = np.sqrt(np.where(variances > 0, variances, 1))
    correlations = (covariance / np.outer(deviations, deviations)).clip(-1, 1)
    np.fill_diagonal(correlations, 1)
    return correlations, deviations
