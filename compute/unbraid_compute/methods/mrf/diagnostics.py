"""Whether Markov chains have mixed."""

from dataclasses import dataclass

import numpy as np

MIXED = 1.1
"""The split R-hat below which chains count as agreeing."""
LEAST_DRAWS = 4


@dataclass(frozen=True)
class Mixing:
    """Per quantity; NaN where there are too few draws."""

    r_hat: np.ndarray
    effective_draws: np.ndarray


def mixing(chains: np.ndarray) -> Mixing:
    """Split R-hat and the effective sample size of chains x draws x quantities.

    Both are as in Gelman et al., Bayesian Data Analysis, third edition, sections 11.4 and 11.5.
    """
    length = chains.shape[1] // 2
    if chains.shape[1] < LEAST_DRAWS:
        return Mixing(*np.full((2, chains.shape[2]), np.nan))
    halves = np.concatenate([chains[:, :length], chains[:, -length:]]).astype(float)
    means = halves.mean(axis=1, keepdims=True)
    power = np.abs(np.fft.rfft(halves - means, 2 * length, axis=1)) ** 2
    covariances = np.fft.irfft(power.mean(axis=0), axis=0)[:length] / length
    within = covariances[0] * length / (length - 1)
    pooled = covariances[0] + means[:, 0].var(axis=0, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hat = np.where(pooled > 0, np.sqrt(pooled / within), 1.0)
        correlations = np.where(pooled > 0, 1 - (within - covariances) / pooled, 0.0)
    correlations[0] = 1
    pairs = correlations[: length // 2 * 2].reshape(length // 2, 2, -1).sum(axis=1)
    time = 2 * (pairs * np.logical_and.accumulate(pairs > 0)).sum(axis=0) - 1
    return Mixing(r_hat, len(halves) * length / np.maximum(time, 1))
