"""Maximum likelihood by stochastic approximation.

The parameters move along observed minus simulated statistics. One sweep answers a change in the
parameters with a change in the statistics of about the pseudo-likelihood's curvature times it. The
inverse of that curvature therefore scales the steps, for any field, family and size.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unbraid_compute.data.matrix import spans
from unbraid_compute.methods.mrf.gibbs import Chain
from unbraid_compute.methods.mrf.positions import Position
from unbraid_compute.methods.mrf.pseudo import Point, PseudoLikelihood
from unbraid_compute.methods.mrf.uncertainty import FLAT, Uncertainty

SWEEPS = 2
GAIN = 0.25
LONGEST_STEP = 0.5
DOUBLINGS = 3
DRIFT = 1.0
"""How far apart, in standard errors, the two halves of the averaged steps may lie."""
MISFIT = 4.0
"""How far, in their standard deviations, simulated statistics may lie from the observed."""
PATH_POINTS = 200


@dataclass(frozen=True)
class Approximation:
    parameters: np.ndarray
    uncertainty: Uncertainty
    path: np.ndarray
    """The averaged steps, in equal stretches: stretches x parameters."""
    steps: int
    drift: float
    misfit: float


def approximate(
    codes: np.ndarray,
    positions: Sequence[Position],
    model: PseudoLikelihood,
    point: Point,
    rough: Uncertainty,
    steps: int,
    rng: np.random.Generator,
    dispersed: bool = False,
) -> Approximation:
    """Go on from the maximum of the pseudo-likelihood, or if `dispersed` from a point round it."""
    tying = model.tying
    if rough.unknown.any():
        point = model.maximise(ridge=0.1)
    scaling = np.linalg.inv(point.curvature + np.eye(tying.size))
    parameters = point.parameters
    if dispersed:
        parameters = parameters + 3 * np.linalg.cholesky(scaling) @ rng.normal(size=tying.size)
    chain = Chain(codes, positions, tying.expand(parameters))
    observed = tying.statistics(chain.cooccurrence())

    def simulate() -> np.ndarray:
        chain.draw(SWEEPS, rng)
        return tying.statistics(chain.cooccurrence())

    points = path_points(steps)
    visited: list[np.ndarray] = []
    for doubling in range(DOUBLINGS + 1):
        while len(visited) < steps * 2**doubling:
            gain = GAIN / np.sqrt(1 + 3 * len(visited) / steps)
            step = gain * scaling @ (observed - simulate())
            parameters = parameters + step / max(1, np.abs(step).max() / LONGEST_STEP)
            chain.set_theta(tying.expand(parameters))
            visited.append(parameters)
        stretch = 2 * len(visited) // 3 // points
        path = np.reshape(visited[-stretch * points :], (points, stretch, -1)).mean(axis=1)
        early, late = (path[half].mean(axis=0) for half in spans(points, -(-points // 2)))
        if (drift := _largest(late - early, rough.errors())) < DRIFT:
            break

    parameters = path.mean(axis=0)
    chain.set_theta(tying.expand(parameters))
    # The inverse of a covariance is biased unless there are many more draws than parameters.
    draws = np.array([simulate() for _ in range(max(2 * steps, 30 * tying.size))], float)
    misfit = _largest(draws.mean(axis=0) - observed, np.maximum(draws.std(axis=0), 1))
    return Approximation(parameters, _inverse(draws, rough), path, len(visited), drift, misfit)


def path_points(steps: int) -> int:
    return min(PATH_POINTS, 2 * steps // 3)


def _inverse(draws: np.ndarray, rough: Uncertainty) -> Uncertainty:
    """The covariance of the sufficient statistics is the Fisher information."""
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(draws.T)))
    flat, root = vectors[:, values < FLAT], vectors[:, values >= FLAT]
    root = root / np.sqrt(values[values >= FLAT])
    return replace(rough, covariance=root @ root.T, unknown=rough.infinite + flat @ flat.T)


def _largest(differences: np.ndarray, scales: np.ndarray) -> float:
    return float(np.nan_to_num(np.abs(differences) / scales).max())
