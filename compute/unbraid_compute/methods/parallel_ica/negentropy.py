"""An estimate of negentropy that sees skew as well as light and heavy tails.

With e = exp(-y^2 / 8) and g(y) = (e, y e, e^4, y e^4), J = d'Pd / 2. Here d is the mean of g less
its Gaussian expectation, and P the inverse covariance of g under N(0, 1) once 1, y and y^2 are
regressed out (Hyvarinen 1998). So columns x J is a log likelihood ratio against the Gaussian.
"""

from dataclasses import dataclass

import numpy as np

from unbraid_compute.numerics.kernels import exp_negative, f32, kernel
from unbraid_compute.numerics.products import STEP, add_products, multiply, new_block


def _gaussian_moments() -> tuple[np.ndarray, np.ndarray]:
    """The expectation of g, and P, by the trapezoid rule, which is exact to rounding here."""
    y = np.linspace(-12, 12, 241)
    weights, e = np.exp(-(y**2) / 2), np.exp(-(y**2) / 8)
    weights /= weights.sum()
    basis = np.array([e, y * e, e**4, y * e**4, np.ones_like(y), y, y**2])
    return basis[:4] @ weights, np.linalg.inv(basis * weights @ basis.T)[:4, :4].copy()


EXPECTATION, PRECISION = _gaussian_moments()


@dataclass(frozen=True)
class Negentropy:
    """Of each source y_i, times the number of columns."""

    values: np.ndarray
    gradient: np.ndarray
    """(i, j): the derivative of value i as y_i gains a little of y_j."""
    curvature: np.ndarray
    """How fast value i falls as y_i is turned towards an independent source."""


def negentropy(white: np.ndarray, unmixing: np.ndarray) -> Negentropy:
    """Of the sources `unmixing @ white`, where the rows of `unmixing` have length 1."""
    return Negentropy(*_measure(white, unmixing.astype(np.float32), EXPECTATION, PRECISION))


@kernel
def _measure(
    white: np.ndarray, unmixing: np.ndarray, expectation: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count, columns = len(unmixing), white.shape[1]
    sums, cross = _pass(white, unmixing)
    values, gradient, curvature = np.zeros(count), np.zeros((count, count)), np.zeros(count)
    for i in range(count):
        for p in range(4):
            weight = 0.0
            for q in range(4):
                weight += precision[p, q] * (sums[i, q] / columns - expectation[q])
            values[i] += weight * (sums[i, p] - columns * expectation[p]) / 2
            for j in range(count):
                gradient[i, j] += weight * cross[4 * i + p, j]
            # Each g is a Hermite function of width s and order n: g'' = -(y g' + (n + 1) g) / s^2.
            own = cross[4 * i + p, i]
            bend = -(own + (1 + p % 2) * sums[i, p]) / (4 if p < 2 else 1)
            curvature[i] += weight * (own - bend)
    return values, gradient, curvature


@kernel
def _pass(white: np.ndarray, unmixing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sums over the columns of g(y_i) (sources x 4) and of g'(y_i) y_j (4 sources x sources)."""
    count, step = len(unmixing), 512
    block, y = new_block(len(white), step, np.float32), new_block(count, step, np.float32)
    slopes = new_block(4 * count, step, np.float32)
    sums, cross = np.zeros((count, 4)), np.zeros((4 * count, count))
    for start in range(0, white.shape[1], step):
        used = min(step, white.shape[1] - start)
        width = project(white, unmixing, start, used, block, y)
        for i in range(count):
            at = 4 * i
            _expand(
                y[i, :used], slopes[at], slopes[at + 1], slopes[at + 2], slopes[at + 3], sums[i]
            )
        add_products(slopes, y, width, False, cross)
    return sums, cross


@kernel
def _expand(
    row: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray, sums: np.ndarray
) -> None:
    """Fill `a` to `d` with g', and add g to `sums`."""
    s0, s1, s2, s3 = f32(0), f32(0), f32(0), f32(0)
    for j in range(row.size):
        y = row[j]
        # Further out e^4 would be subnormal, which is slow, and g is nothing already.
        square = min(y * y, f32(140))
        wide = exp_negative(f32(-0.125) * square)
        narrow = (wide * wide) * (wide * wide)
        a[j] = f32(-0.25) * y * wide
        b[j] = wide * (f32(1) - f32(0.25) * square)
        c[j] = -y * narrow
        d[j] = narrow * (f32(1) - square)
        s0 += wide
        s1 += y * wide
        s2 += narrow
        s3 += y * narrow
    sums[0] += s0
    sums[1] += s1
    sums[2] += s2
    sums[3] += s3


@kernel
def project(
    white: np.ndarray, weights: np.ndarray, start: int, used: int, block: np.ndarray, y: np.ndarray
) -> int:
    """Fill `y` with the sources of `used` columns, then with zeros up to the width it returns."""
    width = -(-used // STEP) * STEP
    for i in range(len(white)):
        source, target = white[i, start : start + used], block[i]
        for j in range(used):
            target[j] = source[j]
        for j in range(used, width):
            target[j] = 0
    multiply(weights, block, width, y)
    return width
