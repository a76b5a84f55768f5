"""Subject weights that bound each subject's influence on a link."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

TAIL_PROBABILITY = 0.01
"""The share of subjects with Gaussian loadings who get a weight below 1."""
MAX_ITERATIONS = 100
TOLERANCE = 1e-6


@dataclass(frozen=True)
class WeightedLoadings:
    weights: np.ndarray
    """(subjects,), in (0, 1]."""
    residuals: np.ndarray
    """(subjects x components): the loadings less their weighted fit of the nuisance."""

    @property
    def values(self) -> np.ndarray:
        """(subjects x components), orthogonal to the nuisance."""
        return self.weights[:, None] * self.residuals


def weight_loadings(loadings: np.ndarray, nuisance: np.ndarray) -> WeightedLoadings:
    """Downweight the outlying rows of one modality's `loadings` (subjects x components).

    Mahalanobis distances come from Huber's M-estimator of regression and scatter, so the weights
    are invariant to the unmixing matrix. The final weights are the squares of Huber's: the
    influence of a gross outlier then tends to 0, even if it has a principal component to itself.
    """
    count = loadings.shape[1]
    # Without unit columns, the scatter matrix would be as ill-conditioned as the spectrum.
    normalised = loadings / np.linalg.norm(loadings, axis=0)
    cutoff, median = chdtri(count, [TAIL_PROBABILITY, 0.5])
    weights = np.ones(len(loadings))
    for _ in range(MAX_ITERATIONS):
        fit = _remove_nuisance(normalised, nuisance, weights)
        precision = np.linalg.pinv(fit.values.T @ fit.values, hermitian=True)
        distances = np.sum(fit.residuals @ precision * fit.residuals, axis=1)
        # A subject who is alone in a covariate's level has no residual, and is left out here.
        scale = np.median(distances[distances > 1e-12 * distances.mean()]) / median
        previous, weights = weights, np.maximum(distances / (scale * cutoff), 1) ** -0.5
        if np.abs(weights / previous - 1).max() < TOLERANCE:
            break
    # The location must be refitted with these weights: an outlier shifts all other residuals.
    return _remove_nuisance(loadings, nuisance, weights**2)


def _remove_nuisance(
    loadings: np.ndarray, nuisance: np.ndarray, weights: np.ndarray
) -> WeightedLoadings:
    weighted = nuisance.T * weights
    coefficients = np.linalg.lstsq(weighted @ nuisance, weighted @ loadings)[0]
    return WeightedLoadings(weights, loadings - nuisance @ coefficients)
