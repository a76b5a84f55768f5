"""The families of classes, each with its M step."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np
from scipy import special

from unbraid_compute.data.tensor_entries import FROBENIUS, as_entries, as_matrices

SMOOTHING = 0.01
"""No Bernoulli class comes closer to certainty, so that no one subject decides a voxel's class."""


@dataclass(frozen=True)
class Classes:
    """log p(column | class) = slopes @ statistics + intercepts + a term that all classes share."""

    slopes: np.ndarray
    """(classes x statistics)"""
    intercepts: np.ndarray
    shared: float
    """The mean of the shared term over the columns."""
    position: np.ndarray
    """Classes are put in the order of this value."""
    parameters: dict[str, np.ndarray]
    """In the family's own terms, each with one entry per class."""


@dataclass(frozen=True)
class Family(ABC):
    """The first `size` statistics of a column place it for the k-means that starts a fit."""

    size: int

    hard: ClassVar[bool] = False
    """Whether EM gives each column wholly to its best class."""
    priors_in_weights: ClassVar[bool] = True

    @abstractmethod
    def estimate(self, means: np.ndarray, counts: np.ndarray, squares: np.ndarray) -> Classes:
        """Classes from their mean statistics (classes x statistics) and numbers of columns.

        `squares` is the mean square of each statistic over all columns.
        """

    @abstractmethod
    def free_parameters(self, classes: int) -> int:
        """Not counting the priors."""

    def shared(self, parameters: dict[str, np.ndarray], squares: np.ndarray) -> float:
        """The mean over the columns of the term that all classes' log densities share."""
        return 0.0


class Centroids(Family):
    """k-means. The statistics beyond the first `size` are only averaged."""

    hard = True

    def estimate(self, means: np.ndarray, counts: np.ndarray, squares: np.ndarray) -> Classes:
        centres = means * (np.arange(means.shape[1]) < self.size)
        lengths = np.sum(centres**2, axis=1)
        return Classes(centres, -lengths / 2, 0.0, lengths, {})

    def free_parameters(self, classes: int) -> int:
        return classes * self.size


class SharedDiagonal(Family):
    """Gaussians with one diagonal covariance. The statistics are the centred values."""

    priors_in_weights = False

    def estimate(self, means: np.ndarray, counts: np.ndarray, squares: np.ndarray) -> Classes:
        within = squares - counts @ means**2 / counts.sum()
        variances = np.maximum(within, 1e-6 * squares + 1e-12 * squares.max())
        slopes = means / variances
        parameters = {"means": means, "variances": np.tile(variances, (len(means), 1))}
        intercepts = -np.sum(slopes * means, axis=1) / 2
        shared = self.shared(parameters, squares)
        return Classes(slopes, intercepts, shared, means.mean(axis=1), parameters)

    def shared(self, parameters: dict[str, np.ndarray], squares: np.ndarray) -> float:
        variances = parameters["variances"][0]
        return -np.sum(squares / variances + np.log(2 * np.pi * variances)) / 2

    def free_parameters(self, classes: int) -> int:
        return (classes + 1) * self.size


@dataclass(frozen=True)
class FullCovariance(Family):
    """Gaussians with a covariance each. The statistics come from `with_products`."""

    blur: np.ndarray
    """Each value counts as spread by this variance, so that no class shrinks onto a point mass."""

    def estimate(self, means: np.ndarray, counts: np.ndarray, squares: np.ndarray) -> Classes:
        i, j = np.triu_indices(self.size)
        centres, covariances = means[:, : self.size], np.empty((len(means), self.size, self.size))
        covariances[:, i, j] = covariances[:, j, i] = means[:, self.size :]
        covariances += np.diag(self.blur) - centres[:, :, None] * centres[:, None, :]
        precisions = np.linalg.inv(covariances)
        linear = np.einsum("kij,kj->ki", precisions, centres)
        slopes = np.hstack([linear, precisions[:, i, j] * np.where(i == j, -0.5, -1)])
        penalty = np.sum(linear * centres, axis=1) + np.einsum("kii,i->k", precisions, self.blur)
        intercepts = -(penalty + np.linalg.slogdet(2 * np.pi * covariances)[1]) / 2
        parameters = {"means": centres, "covariances": covariances}
        return Classes(slopes, intercepts, 0.0, centres.mean(axis=1), parameters)

    def free_parameters(self, classes: int) -> int:
        return classes * self.size * (self.size + 3) // 2


def with_products(values: np.ndarray) -> np.ndarray:
    """The rows, and then the product of each pair of them."""
    i, j = np.triu_indices(len(values))
    return np.vstack([values, values[i] * values[j]])


class Bernoulli(Family):
    """Products of Bernoullis. The statistics are the values, which are 0 or 1."""

    def estimate(self, means: np.ndarray, counts: np.ndarray, squares: np.ndarray) -> Classes:
        smoothing = SMOOTHING + 0.5 / counts[:, None]
        chances = (means + smoothing) / (1 + 2 * smoothing)
        intercepts = np.log1p(-chances).sum(axis=1)
        parameters = {"probabilities": chances}
        return Classes(special.logit(chances), intercepts, 0.0, -chances.mean(axis=1), parameters)

    def free_parameters(self, classes: int) -> int:
        return classes * self.size


class Wishart(Family):
    """Wisharts of 3 x 3 tensors. The statistics are the entries x FROBENIUS, and log det."""

    hard = True

    def estimate(self, means: np.ndarray, counts: np.ndarray, squares: np.ndarray) -> Classes:
        mean = as_matrices(means[:, :6] / FROBENIUS)
        log_det = np.linalg.slogdet(mean)[1]
        degrees = np.exp(np.interp(-np.log(np.maximum(log_det - means[:, 6], 1e-30)), *_degrees()))
        precisions = as_entries(np.linalg.inv(mean)) * FROBENIUS * degrees[:, None]
        slopes = np.column_stack([-precisions / 2, (degrees - 4) / 2])
        log_scale = log_det - 3 * np.log(degrees)
        log_gamma = special.gammaln((degrees[:, None] - np.arange(3)) / 2).sum(axis=1)
        intercepts = -degrees / 2 * (log_scale + 3 * np.log(2)) - log_gamma - 1.5 * np.log(np.pi)
        parameters = {"scales": mean / degrees[:, None, None], "degrees_of_freedom": degrees}
        return Classes(slopes, intercepts, 0.0, log_scale, parameters)

    def free_parameters(self, classes: int) -> int:
        return 7 * classes


@cache
def _degrees() -> tuple[np.ndarray, np.ndarray]:
    """The likelihood equation of the degrees of freedom n, as a table of -log gap and log n.

    The gap, log det of the mean less the mean of log det, equals 3 log(n/2) - digamma_3(n/2). The
    table ends where float32 scores would stop resolving a class of identical tensors.
    """
    degrees = 2 + np.geomspace(1e-2, 1e4, 4096)
    digamma = special.digamma((degrees[:, None] - np.arange(3)) / 2).sum(axis=1)
    return -np.log(3 * np.log(degrees / 2) - digamma), np.log(degrees)
