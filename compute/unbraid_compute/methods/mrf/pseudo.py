"""The pseudo-likelihood of one field: its exact derivatives, its maximum and its errors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unbraid_compute.data.matrix import spans
from unbraid_compute.methods.mrf.colouring import Colouring, by_neighbour
from unbraid_compute.methods.mrf.families import Tying
from unbraid_compute.methods.mrf.patterns import gather_patterns, site_terms
from unbraid_compute.methods.mrf.positions import POSITIONS, Position
from unbraid_compute.tasks import checkpoint

BLOCK_VALUES = 2**18
PILOT = 2**15
"""With many more patterns than this, the first steps are taken on a sample of this size."""
STEPS = 100
TOLERANCE = 1e-8
"""The gain in log pseudo-likelihood that is still to be had when a fit stops."""
LONGEST_STEP = 4.0

_NO_ROWS = np.empty((0, 0))
_MULTIPLIERS = np.random.PCG64(0).random_raw(2 * POSITIONS + 1)


@dataclass(frozen=True)
class Point:
    """Parameters, and the log pseudo-likelihood with its derivatives there."""

    parameters: np.ndarray
    value: float
    gradient: np.ndarray
    curvature: np.ndarray
    """Minus the Hessian."""
    steps: int = 0
    converged: bool = False


class PseudoLikelihood:
    """Sites with the same label and the same neighbours are evaluated once."""

    def __init__(self, codes: np.ndarray, positions: Sequence[Position], tying: Tying) -> None:
        self.tying = tying
        self._layout = Colouring(codes.shape, positions, coloured=False)
        self._cells = self._layout.pack(codes, len(tying.index))
        self._offsets = self._layout.offsets[0]
        self._index = by_neighbour(tying.index + 1, 0).astype(np.uint32)
        self._sites, self._weights, _ = self._patterns(slice(0, self._layout.length))
        self.pixels = int(self._weights.sum())

    def _patterns(self, span: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A site that shows each pattern, how many do, and each site's pattern or else -1."""
        offsets, length = np.append(self._offsets, 0), span.stop - span.start
        slots = np.full(2 ** min(18, length.bit_length()), -1, np.int32)
        keys = np.zeros(len(slots), np.uint64)
        sites, weights, which = (np.empty(length, np.int32) for _ in range(3))
        state = (self._cells, len(self.tying.index), offsets, _MULTIPLIERS, slots, keys)
        found, first = 0, self._layout.margin + span.start
        for part in spans(length, BLOCK_VALUES):
            checkpoint()
            found = gather_patterns(*state, first + part.start, which[part], sites, weights, found)
        return sites[:found], weights[:found], which

    def value(self, parameters: np.ndarray) -> float:
        return sum(
            self._terms(parameters, self._sites[span], self._weights[span])
            for span in spans(len(self._sites), BLOCK_VALUES // len(self._offsets))
        )

    def at(self, parameters: np.ndarray, ridge: float = 0.0, every: int = 1) -> Point:
        """`ridge` is the precision of a normal prior; `every` thins the patterns."""
        size, labels = self.tying.size, len(self.tying.index)
        value = -0.5 * ridge * float(parameters @ parameters)
        gradient, curvature = -ridge * parameters, ridge * np.eye(size)
        sites, weights = self._sites[::every].copy(), self._weights[::every].copy()
        for span in spans(len(sites), max(16, BLOCK_VALUES // (labels * max(size, 4)))):
            rows = span.stop - span.start
            scores, roots = np.empty((rows, size)), np.empty((rows * labels, size))
            value += self._terms(parameters, sites[span], weights[span], scores, roots)
            gradient += weights[span].astype(float) @ scores
            curvature += roots.T @ roots
        return Point(parameters, value, gradient, curvature)

    def maximise(self, ridge: float = 0.0) -> Point:
        start = np.zeros(self.tying.size)
        if (every := len(self._sites) // max(PILOT, 100 * self.tying.size)) > 3:
            start = self._newton(start, 1.0, every).parameters
        return self._newton(start, ridge, 1)

    def improve(self, start: np.ndarray, ridge: float) -> Point:
        """One step, for a field that is about to change anyway."""
        return self._newton(start, ridge, 1, most=1)

    def _newton(self, start: np.ndarray, ridge: float, every: int, most: int = STEPS) -> Point:
        point = self.at(start, ridge, every)
        for steps in range(most):
            values, vectors = np.linalg.eigh(point.curvature)
            kept = values > max(1e-14 * values[-1], 1e-11)
            step = vectors[:, kept] @ (point.gradient @ vectors[:, kept] / values[kept])
            if step @ point.gradient < 2 * TOLERANCE:
                return replace(point, steps=steps, converged=True)
            step *= min(1.0, LONGEST_STEP / np.abs(step).max())
            floor = point.value - 1e-12 * abs(point.value)
            while (trial := self.at(point.parameters + step, ridge, every)).value < floor:
                step /= 2
            point = trial
        return replace(point, steps=most)

    def score_covariance(self, parameters: np.ndarray) -> np.ndarray:
        """The variance of the gradient, which is the filling of the sandwich.

        A site's score has mean 0 given all other sites, so under the model only the scores of
        neighbours are correlated, and summing over them leaves nothing out.
        """
        size, ahead = self.tying.size, np.abs(self._offsets[: len(self._offsets) // 2])
        reach, half = int(ahead.max()), np.zeros((size, size))
        for span in spans(self._layout.length, max(BLOCK_VALUES // size, 4 * reach)):
            rows = span.stop - span.start
            sites, weights, which = self._patterns(slice(span.start, span.stop + reach))
            distinct = np.zeros((len(sites) + 1, size))
            for part in spans(len(sites), BLOCK_VALUES // 16):
                self._terms(parameters, sites[part], weights[part], distinct[part])
            scores = distinct.take(which, axis=0)
            for part in spans(rows, max(16, BLOCK_VALUES // (8 * size))):
                checkpoint()
                near = scores[part] / 2
                for offset in ahead:
                    near += scores[part.start + offset : part.stop + offset]
                half += scores[part].T @ near
        return half + half.T

    def _terms(
        self,
        parameters: np.ndarray,
        sites: np.ndarray,
        weights: np.ndarray,
        scores: np.ndarray = _NO_ROWS,
        roots: np.ndarray = _NO_ROWS,
    ) -> float:
        checkpoint()
        table = np.append(0.0, parameters)[self._index]
        return site_terms(
            self._cells, self._offsets, self._index, table, sites, weights, scores, roots
        )


def log_pseudo_likelihood(
    codes: np.ndarray, positions: Sequence[Position], theta: np.ndarray
) -> float:
    untied = Tying(np.arange(theta.size).reshape(theta.shape))
    return PseudoLikelihood(codes, positions, untied).value(theta.ravel())


def conditionals(codes: np.ndarray, positions: Sequence[Position], theta: np.ndarray) -> np.ndarray:
    """Each label's probability given all other pixels: height x width x labels."""
    layout, labels = Colouring(codes.shape, positions, coloured=False), len(theta)
    cells = layout.pack(codes, labels)
    energies = np.zeros((len(cells), labels))
    own = energies[layout.margin : -layout.margin]
    for offset, table in zip(layout.offsets[0], by_neighbour(theta, 0), strict=True):
        own += table[cells[layout.margin + offset :][: layout.length]]
    weights = np.exp(energies - energies.max(axis=1, keepdims=True))
    weights[cells == labels] = np.nan
    weights /= weights.sum(axis=1, keepdims=True)
    return np.stack([layout.unpack(column) for column in weights.T], axis=-1)
