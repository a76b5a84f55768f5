"""The separate and the joint estimator, which both search over rotations of whitened data.

They maximise the sum over sources of columns x negentropy, plus T / 2 for each link. Both terms are
log likelihood ratios, so no weight stands between them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.linalg import block_diag

from unbraid_compute.methods.parallel_ica.links import (
    RIDGE,
    Solution,
    among,
    correlation_of,
    pick,
)
from unbraid_compute.methods.parallel_ica.negentropy import Negentropy, negentropy
from unbraid_compute.numerics import lbfgs
from unbraid_compute.numerics.infomax import orthogonal
from unbraid_compute.tasks import checkpoint

ROUNDS = 3
LEAST_CURVATURE = 5.0
"""Sampling error alone bends the objective this much between two Gaussian sources."""
NO_LINKS = np.empty((0, 1), np.int64)


def edges_of(whites: Sequence[np.ndarray]) -> np.ndarray:
    """Where each modality starts in the sequence of all components, then the total."""
    return np.cumsum([0, *(len(white) for white in whites)])


def blocks_of(edges: np.ndarray) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(edges.tolist())]


def random_rotation(count: int, rng: np.random.Generator) -> np.ndarray:
    return orthogonal(rng.standard_normal((count, count)))


@dataclass(frozen=True)
class Rotations:
    """The search over the rotations of some modalities (each components x columns)."""

    whites: Sequence[np.ndarray]
    tolerance: float
    max_iterations: int

    def separate(self, rng: np.random.Generator) -> Solution:
        """Each modality alone, from a random start."""
        descents = [
            Rotations([white], self.tolerance, self.max_iterations)._alone(rng)
            for white in self.whites
        ]
        return Solution(
            block_diag(*(descent.point.place.unmixing for descent in descents)),
            NO_LINKS,
            all(descent.converged for descent in descents),
            max(descent.iterations for descent in descents),
        )

    def joint(self, start: "Place", loadings: np.ndarray, subjects: int, count: int) -> Solution:
        """Pick `count` links, optimise, and pick again until the choice stands."""
        place, covariance, iterations = start, loadings.T @ loadings, 0
        proposed = pick(correlation_of(loadings @ place.unmixing.T), self.edges, count)
        for _ in range(ROUNDS):
            links = proposed
            descent = self._descend(place, _Linking(covariance, links, subjects))
            place, iterations = descent.point.place, iterations + descent.iterations
            proposed = pick(correlation_of(loadings @ place.unmixing.T), self.edges, count)
            if sorted(proposed.tolist()) == sorted(links.tolist()):
                break
        return Solution(place.unmixing, links, descent.converged, iterations)

    def at(self, unmixing: np.ndarray) -> "Place":
        """One pass over the data."""
        size = len(unmixing)
        blank = Place(unmixing, np.zeros(size), np.zeros((size, size)), np.zeros(size))
        return self._turned(blank, unmixing, range(len(self.whites)))

    def _turned(self, place: "Place", unmixing: np.ndarray, modalities: Iterable[int]) -> "Place":
        """`unmixing` differs from that of `place` only in some modalities."""
        values, gradient, curvature = (
            place.values.copy(),
            place.gradient.copy(),
            place.curvature.copy(),
        )
        for modality in modalities:
            block = self._blocks[modality]
            found = negentropy(self.whites[modality], unmixing[block, block])
            values[block], gradient[block, block] = found.values, found.gradient
            curvature[block] = np.abs(found.curvature)
        return Place(unmixing, values, gradient, curvature)

    @cached_property
    def edges(self) -> np.ndarray:
        return edges_of(self.whites)

    @cached_property
    def _blocks(self) -> list[slice]:
        return blocks_of(self.edges)

    @cached_property
    def _within(self) -> np.ndarray:
        owner = np.repeat(np.arange(len(self.whites)), np.diff(self.edges))
        return owner == owner[:, None]

    def _alone(self, rng: np.random.Generator) -> "lbfgs.Descent[_Point]":
        """Far from any optimum, fixed-point steps (Hyvarinen 1999) are longer than a search's."""
        (white,) = self.whites
        unmixing = random_rotation(len(white), rng)
        for _ in range(30):
            checkpoint()
            found = negentropy(white, unmixing)
            previous, unmixing = unmixing, orthogonal(_fixed_point(found) @ unmixing)
            turned = 1 - np.abs(np.sum(previous * unmixing, axis=1))
            if turned @ found.values <= 0.002 * found.values.sum():
                break
        return self._descend(self.at(unmixing), None)

    def _descend(self, place: "Place", linking: "_Linking | None") -> "lbfgs.Descent[_Point]":
        """Each angle's unit is the same multiple of its standard error, so one tolerance fits all.

        The unit of the best determined angle is a radian, since a step is at most one unit. Links
        cannot budge clear-cut sources, so a modality is turned only once it is off its optimum.
        """
        pull = linking.at(place.unmixing) if linking else _NO_PULL
        errors = 1 / np.sqrt(_curvature(place, pull))
        units, tolerance = self._within * errors / errors.min(), self.tolerance / errors.min()
        identity, moving = np.eye(len(units)), np.zeros(len(self.whites), bool)

        def move(point: _Point, step: np.ndarray) -> _Point:
            half = step * point.units / 2
            turned = np.linalg.solve(identity - half, (identity + half) @ point.place.unmixing)
            reached = self._turned(point.place, turned, np.flatnonzero(moving))
            return _Point(reached, linking.at(turned) if linking else _NO_PULL, point.units)

        iterations, converged = 0, True
        while True:
            point = _Point(place, pull, units)
            off = (
                np.maximum.reduceat(np.abs(point.gradient).max(axis=1), self.edges[:-1])
                >= tolerance
            )
            if not (converged and (off & ~moving).any()):
                return lbfgs.Descent(point, iterations, converged)
            moving |= off
            descent = lbfgs.minimise(
                _Point(place, pull, units * np.repeat(moving, np.diff(self.edges))),
                move,
                tolerance=tolerance,
                max_iterations=self.max_iterations - iterations,
                noise=place.noise,
            )
            place, pull = descent.point.place, descent.point.pull
            iterations, converged = iterations + descent.iterations, descent.converged


def _fixed_point(found: Negentropy) -> np.ndarray:
    step = found.gradient.copy()
    np.fill_diagonal(step, found.curvature)
    return step


@dataclass(frozen=True)
class Place:
    """The negentropy of all sources under one unmixing matrix. It does not depend on subjects."""

    unmixing: np.ndarray
    values: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray

    @property
    def noise(self) -> float:
        """The rounding error of the sum of `values`, which are summed in float32."""
        return 1e-3 + 1e-6 * float(np.abs(self.gradient.diagonal()).sum() + self.curvature.sum())


@dataclass(frozen=True)
class _Pull:
    """The links' share of the objective, T / 2, and its derivatives as for `Negentropy`."""

    value: float
    gradient: np.ndarray | float
    curvature: np.ndarray | float


_NO_PULL = _Pull(0.0, 0.0, 0.0)


@dataclass(frozen=True)
class _Linking:
    covariance: np.ndarray
    links: np.ndarray
    subjects: int

    def at(self, unmixing: np.ndarray) -> _Pull:
        covariance = unmixing @ self.covariance @ unmixing.T
        variances = covariance.diagonal() + 1e-300
        own, identity = variances[self.links], np.eye(self.links.shape[1])
        linked = (among(covariance, self.links) + RIDGE * own[..., None] * identity) / (1 + RIDGE)
        halves = self.subjects / 2 * (np.log(own).sum(axis=1) - np.linalg.slogdet(linked)[1])
        inverse = np.linalg.inv(linked) / (1 + RIDGE)
        weights = identity / own[..., None] - inverse * (1 + RIDGE * identity)
        gradient, curvature = np.zeros((2, *covariance.shape))
        gradient[self.links] = self.subjects * weights @ covariance[self.links]
        curvature[self.links] = (halves[:, None] / own)[..., None] * variances
        return _Pull(float(halves.sum()), gradient, curvature + curvature.T)


def _curvature(place: Place, pull: _Pull) -> np.ndarray:
    return place.curvature + place.curvature[:, None] + pull.curvature + LEAST_CURVATURE


class _Point:
    """The negated objective. A step is skew-symmetric and holds each angle twice, hence the 2."""

    def __init__(self, place: Place, pull: _Pull, units: np.ndarray) -> None:
        self.place, self.pull, self.units = place, pull, units
        self.loss = -2 * float(place.values.sum() + pull.value)
        ascent = place.gradient + pull.gradient
        self.gradient = (ascent.T - ascent) * units
        self._stiffness = _curvature(place, pull) * units**2 + (units == 0)

    def precondition(self, gradient: np.ndarray) -> np.ndarray:
        return gradient / self._stiffness
