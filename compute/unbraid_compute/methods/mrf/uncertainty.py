"""Standard errors, and the directions in which a field gives none."""

from dataclasses import dataclass

import numpy as np

from unbraid_compute.methods.mrf.families import CONTRAST_SIGNS, Tying
from unbraid_compute.methods.mrf.pseudo import Point, PseudoLikelihood

FLAT = 1e-4
"""A direction with less curvature has an error above 100: the field does not pin it down."""
LEAST_INFLATION = 0.1
"""Sampling noise can make the sandwich's filling indefinite in a small field."""


@dataclass(frozen=True)
class Uncertainty:
    """Each matrix is parameters x parameters."""

    covariance: np.ndarray
    unknown: np.ndarray
    """The projection on the directions that have no error, since the objective is flat there."""
    infinite: np.ndarray
    """The projection on those of them in which it rises for ever."""
    effective_parameters: float

    def errors(self) -> np.ndarray:
        return _deviation(np.diag(self.covariance), np.diag(self.unknown))

    def contrast_errors(self, tying: Tying) -> np.ndarray:
        """Labels x labels x positions."""
        return _deviation(_of_contrasts(self.covariance, tying), _of_contrasts(self.unknown, tying))

    def contrasts_are_infinite(self, tying: Tying) -> bool:
        return bool(self.infinite.any() and _of_contrasts(self.infinite, tying).max() > FLAT)


def sandwich(model: PseudoLikelihood, point: Point) -> Uncertainty:
    """At the maximum of the pseudo-likelihood."""
    values, vectors = np.linalg.eigh(point.curvature)
    flat = vectors[:, values < FLAT]
    whitening = vectors[:, values >= FLAT] / np.sqrt(values[values >= FLAT])
    filling = whitening.T @ model.score_covariance(point.parameters) @ whitening
    inflation, turn = np.linalg.eigh(filling)
    inflation = np.maximum(inflation, LEAST_INFLATION)
    root = whitening @ turn * np.sqrt(inflation)

    # What is flat here but curved at 0 has run off. What is flat everywhere is just not identified.
    infinite = flat
    if flat.size:
        at_zero = model.at(np.zeros_like(point.parameters)).curvature
        curved, turn = np.linalg.eigh(flat.T @ at_zero @ flat)
        infinite = flat @ turn[:, curved > 10 * FLAT]
    # Each pair is in two conditionals, so a parameter usually counts about twice.
    effective = float(inflation.sum()) + 2 * infinite.shape[1]
    return Uncertainty(root @ root.T, flat @ flat.T, infinite @ infinite.T, effective)


def bic(value: float, effective_parameters: float, pixels: int) -> float:
    """The information criterion for composite likelihoods of Gao and Song (2010)."""
    return float(-2 * value + effective_parameters * np.log(pixels))


def _of_contrasts(matrix: np.ndarray, tying: Tying) -> np.ndarray:
    padded = np.zeros((len(matrix) + 1,) * 2)
    padded[:-1, :-1] = matrix
    terms = tying.contrast_terms()
    return np.einsum("i,j,ij...", CONTRAST_SIGNS, CONTRAST_SIGNS, padded[terms[:, None], terms])


def _deviation(variance: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    return np.where(unknown > FLAT, np.nan, np.sqrt(np.maximum(variance, 0)))
