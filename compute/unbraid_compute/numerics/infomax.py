"""Infomax ICA of whitened data, over all invertible unmixing matrices.

A source y has -log p(y) = a y^2 / 2 + b log cosh y: (a, b) = (0, 1) if it is super-Gaussian and
(1, -1) if it is sub-Gaussian. (0, 2) is the logistic density, since the scale of y is free.

The skewed density of a super-Gaussian source is p(y) = cos(c pi / 2) exp(c y) / (pi cosh y), where
y is the centred source plus an offset m. Its likelihood is highest at tan(c pi / 2) = 2 m / pi, so
the offset is the only added parameter, and m = 0 gives the symmetric density.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from unbraid_compute.errors import NumericalError
from unbraid_compute.numerics import lbfgs
from unbraid_compute.numerics.kernels import f32, kernel, tanh
from unbraid_compute.numerics.products import STEP, add_products, multiply, new_block
from unbraid_compute.tasks import checkpoint

Density = Literal["extended", "logistic", "skewed"]

FIRST_SAMPLE = 8192
SWITCHES = 4
"""A nearly Gaussian source can prefer each density in turn for ever. It may switch this often."""
LEAST_CURVATURE = 0.05
MAX_ASYMMETRY = 0.8
"""The bound on |c|. Without it, the likelihood of a non-negative source has no finite optimum."""


@dataclass(frozen=True)
class Unmixing:
    """sources = matrix @ whitened. Rows have length 1, so sources have variance 1."""

    matrix: np.ndarray
    sub_gaussian: np.ndarray
    converged: bool
    iterations: int
    """Steps on the full data."""
    gradient: float
    log_likelihood: float
    """Per column, up to a constant."""


def infomax(
    white: np.ndarray,
    rng: np.random.Generator,
    *,
    start: np.ndarray | None = None,
    density: Density = "extended",
    tolerance: float = 1e-4,
    max_iterations: int = 500,
) -> Unmixing:
    """Unmix `white` (components x columns, float32, rows uncorrelated with variance 1).

    Without a `start`, it begins at a random rotation and finds its way on growing random samples of
    the columns. With one, nothing is random. The tolerance always holds on the full data.
    """
    count = len(white)
    white = np.ascontiguousarray(white, np.float32)
    samples = [white] if start is not None else _growing_samples(white, rng)
    sub = np.zeros(count, bool)
    if start is None:
        start, sub = _fixed_point(samples[0], orthogonal(rng.standard_normal((count, count))))
        sub &= density != "logistic"
        start = start * (0.9 if density == "logistic" else 1.5)
    offsets = np.zeros(count) if density == "skewed" else None
    memory = lbfgs.new_memory()
    for sample in samples:
        rough = 0.2 / np.sqrt(sample.shape[1])
        descent = lbfgs.minimise(
            _measure(sample, start, offsets, sub, 2.0 if density == "logistic" else 1.0),
            _State.moved,
            tolerance=tolerance if sample is white else max(rough, tolerance),
            max_iterations=max_iterations if sample is white else min(max_iterations, 100),
            noise=2e-7 * count,
            memory=memory,
            revise=_DensityChoice(count) if density != "logistic" else lambda state: state,
        )
        start, offsets, sub = descent.point.unmixing, descent.point.offsets, descent.point.sub
    state = descent.point
    if not np.isfinite(state.loss):
        raise NumericalError("ICA reached values that are not finite.")
    return Unmixing(
        matrix=start / np.linalg.norm(start, axis=1, keepdims=True),
        sub_gaussian=sub,
        converged=descent.converged,
        iterations=descent.iterations,
        gradient=float(np.abs(state.gradient).max()),
        log_likelihood=-state.loss,
    )


def _growing_samples(white: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Samples that each have a third or less of the columns of the next, and the full data."""
    count, columns = white.shape
    size, samples = max(FIRST_SAMPLE, 200 * count), []
    while 3 * size <= columns:
        stride = columns // size
        chosen = np.arange(size) * stride + rng.integers(stride, size=size)
        samples.append(_whitened_again(white.take(chosen, 1)))
        size *= 6
    return [*samples, white]


def _whitened_again(sample: np.ndarray) -> np.ndarray:
    """The chance correlations in a sample would drown the weak contrast between mixed sources.

    A direction that the sample has nearly missed, such as a very sparse source, is left weak.
    """
    values, vectors = np.linalg.eigh((sample @ sample.T).astype(float) / sample.shape[1])
    return ((vectors / np.sqrt(np.maximum(values, 0.01))) @ vectors.T).astype(np.float32) @ sample


def orthogonal(matrix: np.ndarray) -> np.ndarray:
    """The nearest orthogonal matrix."""
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def _fixed_point(white: np.ndarray, unmixing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Far from any optimum, FastICA's steps (Hyvarinen 1999) are longer than a line search's.

    Returns the rotation that they reach, and which of its sources look sub-Gaussian.
    """
    for _ in range(20):
        checkpoint()
        cross, sums = _pass(white, unmixing, None, False)[:2]
        previous, unmixing = unmixing, orthogonal((cross - np.diag(sums[1])) @ unmixing)
        if np.abs(np.sum(previous * unmixing, axis=1)).min() > 0.9995:
            break
    return unmixing, sums[1] < cross.diagonal()


@dataclass(frozen=True)
class _State:
    """The likelihood at one unmixing matrix. Every array is a mean over the columns."""

    white: np.ndarray
    unmixing: np.ndarray
    offsets: np.ndarray | None
    """m of each source, or None for symmetric densities. It is the last column of a step."""
    sub: np.ndarray
    weight: float
    """b for the sources that are not sub-Gaussian."""
    covariance: np.ndarray
    """y_i y_j"""
    cross: np.ndarray
    """tanh(y_i) y_j"""
    bend: np.ndarray
    """sech^2(y_i) y_j^2"""
    sums: np.ndarray
    """log cosh y_i, sech^2 y_i and tanh y_i"""

    def moved(self, step: np.ndarray) -> "_State":
        unmixing = self.unmixing + step[:, : len(step)] @ self.unmixing
        offsets = None if self.offsets is None else self.offsets + step[:, -1] * ~self.sub
        return _measure(self.white, unmixing, offsets, self.sub, self.weight)

    @cached_property
    def _asymmetry(self) -> np.ndarray:
        assert self.offsets is not None
        unbounded = np.arctan(self.offsets * (2 / np.pi)) * (2 / np.pi)
        return unbounded.clip(-MAX_ASYMMETRY, MAX_ASYMMETRY)

    @cached_property
    def _b(self) -> np.ndarray:
        return np.where(self.sub, -1.0, self.weight)

    @cached_property
    def loss(self) -> float:
        fit = self.sub @ self.covariance.diagonal() / 2 + self._b @ self.sums[0]
        if self.offsets is not None:
            fit -= (
                self._asymmetry @ self.offsets + np.log(np.cos(self._asymmetry * np.pi / 2)).sum()
            )
        return float(fit - np.linalg.slogdet(self.unmixing)[1])

    @cached_property
    def gradient(self) -> np.ndarray:
        scores = self.sub[:, None] * self.covariance + self._b[:, None] * self.cross
        scores -= np.eye(len(scores))
        if self.offsets is None:
            return scores
        return np.column_stack([scores, (self.sums[2] - self._asymmetry) * ~self.sub])

    def precondition(self, gradient: np.ndarray) -> np.ndarray:
        curvature = np.outer(self.sub, self.covariance.diagonal()) + self._b[:, None] * self.bend
        step = _solve_pairs(curvature, gradient)
        if self.offsets is not None:
            slope = (np.abs(self._asymmetry) < MAX_ASYMMETRY) / (np.pi**2 / 4 + self.offsets**2)
            step[:, -1] = gradient[:, -1] / np.maximum(self.sums[1] - slope, LEAST_CURVATURE)
        return step

    @property
    def prefers_sub_gaussian(self) -> np.ndarray:
        """The stability condition of Lee, Girolami and Sejnowski (1999)."""
        return self.sums[1] * self.covariance.diagonal() < self.cross.diagonal()


class _DensityChoice:
    def __init__(self, count: int) -> None:
        self.switches = np.zeros(count, int)

    def __call__(self, state: _State) -> _State:
        switch = (state.prefers_sub_gaussian != state.sub) & (self.switches < SWITCHES)
        self.switches += switch
        if not switch.any():
            return state
        sub = state.sub ^ switch
        if state.offsets is None or not state.offsets[sub].any():
            return replace(state, sub=sub)
        return _measure(state.white, state.unmixing, state.offsets * ~sub, sub, state.weight)


def _measure(
    white: np.ndarray,
    unmixing: np.ndarray,
    offsets: np.ndarray | None,
    sub: np.ndarray,
    weight: float,
) -> _State:
    cross, sums, bend = _pass(white, unmixing, offsets, True)
    return _State(white, unmixing, offsets, sub, weight, unmixing @ unmixing.T, cross, bend, sums)


@kernel
def _solve_pairs(h: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """The Hessian of independent sources couples entry (i, j) with (j, i) only."""
    out = np.empty_like(gradient)
    for i in range(len(h)):
        out[i, i] = gradient[i, i] / (1 + h[i, i])
        for j in range(i):
            least = (h[i, j] + h[j, i] - np.sqrt((h[i, j] - h[j, i]) ** 2 + 4)) / 2
            lift = max(LEAST_CURVATURE - least, 0.0)
            a, b = h[i, j] + lift, h[j, i] + lift
            out[i, j] = (b * gradient[i, j] - gradient[j, i]) / (a * b - 1)
            out[j, i] = (a * gradient[j, i] - gradient[i, j]) / (a * b - 1)
    return out


def _pass(
    white: np.ndarray, unmixing: np.ndarray, offsets: np.ndarray | None, curvature: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One pass over the data. See `_State` for what it returns."""
    count, columns = white.shape
    cross, bend, sums = np.zeros((count, count)), np.zeros((count, count)), np.zeros((3, count))
    offsets = np.zeros(count, np.float32) if offsets is None else offsets.astype(np.float32)
    bent = _add_blocks(white, unmixing.astype(np.float32), offsets, curvature, cross, sums, bend)
    return cross / columns, sums / columns, bend / max(bent, 1)


@kernel
def _add_blocks(
    white: np.ndarray,
    unmixing: np.ndarray,
    offsets: np.ndarray,
    curvature: bool,
    cross: np.ndarray,
    sums: np.ndarray,
    bend: np.ndarray,
) -> int:
    """Add up blocks that stay in cache. Returns the number of columns that went into `bend`."""
    count, columns = white.shape
    step = min(columns, 1024 if count < 32 else 512)
    block = new_block(count, step, white.dtype)
    y, scores = new_block(count, step, white.dtype), new_block(count, step, white.dtype)
    # The curvature only steers the steps, so a sample of the blocks will do.
    every, bent = max(1, columns // 16_384), 0
    for start in range(0, columns, step):
        used = min(step, columns - start)
        width = -(-used // STEP) * STEP
        for i in range(count):
            source, target = white[i, start : start + used], block[i]
            for j in range(used):
                target[j] = source[j]
            for j in range(used, width):
                target[j] = 0
        multiply(unmixing, block, width, y)
        for i in range(count):
            log_cosh, square, total = _tanh(y[i, :used], offsets[i], scores[i])
            sums[0, i] += log_cosh
            sums[1, i] += used - square
            sums[2, i] += total
        add_products(scores, y, width, False, cross)
        if curvature and start // step % every == 0:
            for i in range(count):
                row, out = y[i], scores[i]
                for j in range(width):
                    row[j] *= row[j]
                    out[j] = f32(1) - out[j] * out[j]
            add_products(scores, y, width, False, bend)
            bent += used
    return bent


@kernel
def _tanh(
    row: np.ndarray, offset: np.float32, out: np.ndarray
) -> tuple[float, np.float32, np.float32]:
    """Fill `out` with tanh(row + offset). Returns the sums of log cosh, tanh squared and tanh.

    log cosh y = |y| - log(1 + |tanh y|), and those logarithms are taken once, of their product.
    Each factor is shrunk by 3/4, so that the product of a block's 1,024 stays within range.
    """
    size, square, total, product = f32(0), f32(0), f32(0), 1.0
    for j in range(row.size):
        out[j] = t = tanh(row[j] + offset)
        size += abs(row[j] + offset)
        total += t
        square += t * t
    # In the same loop, a float64 would halve the width of all its vectors.
    for j in range(row.size):
        product *= f32(0.75) + f32(0.75) * abs(out[j])
    return size - np.log(product) + row.size * np.log(0.75), square, total
