"""How many components a spectrum holds."""

from dataclasses import dataclass
from math import lgamma

import numpy as np

from unbraid_compute import limits
from unbraid_compute.data.columns.base import Columns
from unbraid_compute.data.columns.voxels import Voxels
from unbraid_compute.data.matrix import CHUNK_COLUMNS, Array, spans
from unbraid_compute.numerics.footprint import GRAM_SIDE, READ_BYTES
from unbraid_compute.numerics.whitening import Spectrum, Whitened, whiten

FEW = 12
"""So few eigenvalues say nothing reliable about how the noise spreads."""
SAMPLES_PER_DIMENSION = 6
"""The lower half of a spectrum understates the spread of coloured noise, so it is trusted only this
far. A component then needs about three times the variance of the noise."""


@dataclass(frozen=True)
class OrderCurves:
    """Both criteria for 1, 2, ... components. MDL is best where lowest, evidence where highest."""

    mdl: np.ndarray
    evidence: np.ndarray


def order_curves(eigenvalues: np.ndarray, samples: float) -> OrderCurves:
    """MDL (Wax and Kailath 1985) and the Laplace evidence (Minka 2000, equation 30).

    `eigenvalues` are all the positive ones, largest first, from `samples` independent columns.
    """
    values = eigenvalues / eigenvalues.mean()
    # With fewer samples than dimensions the two trade places, and the spectrum is the same.
    d, n = len(values), max(samples, len(values))
    k = np.arange(1, min(d, limits.COMPONENTS + 1))
    logs = np.log(values)
    head = np.cumsum(logs)[k - 1]
    noise = np.cumsum(values[::-1])[::-1][k] / (d - k)
    misfit = n / 2 * (head + (d - k) * np.log(noise))
    m = d * k - k * (k + 1) / 2
    mdl = misfit - n / 2 * logs.sum() + (m + k + 1) / 2 * np.log(n)

    def log_gap(larger: np.ndarray | float, smaller: np.ndarray | float) -> float:
        return float(np.log(np.maximum(larger - smaller, 1e-12)).sum())

    gaps = np.cumsum(
        [
            log_gap(values[i], values[i + 1 :]) + log_gap(1 / values[i], 1 / values[:i])
            for i in k - 1
        ]
    )
    gaps += [(d - i) * log_gap(1 / v, 1 / values[:i]) for i, v in zip(k, noise, strict=True)]
    halves = (d - k + 1) / 2
    prior = np.cumsum([lgamma(half) - half * np.log(np.pi) for half in halves]) - k * np.log(2)
    evidence = prior - misfit + (m + k) / 2 * np.log(2 * np.pi) - (gaps + (m + k) * np.log(n)) / 2
    return OrderCurves(mdl, evidence)


def estimate_order(spectrum: Spectrum, smoothness: float = 1.0) -> int:
    """The smaller of the two criteria's choices; the rank itself if the data shows no noise."""
    rank = len(spectrum.values)
    if rank < 2 or rank <= spectrum.dimensions // 2:
        return min(rank, limits.COMPONENTS)
    samples = independent_samples(spectrum.values, spectrum.samples / smoothness)
    curves = order_curves(spectrum.values, samples)
    count = 1 + int(min(curves.mdl.argmin(), curves.evidence.argmax()))
    # One last eigenvalue is no noise floor: a few rows are then a square mixture.
    return rank if count == rank - 1 and rank <= FEW else count


def independent_samples(eigenvalues: np.ndarray, at_most: float) -> float:
    """How many independent columns of white noise would spread the noise's eigenvalues as widely.

    Both criteria take all spread beyond that of white noise for signal. But noise that is smooth in
    space or time, or stronger in some columns, spreads further. The relative variance of m
    eigenvalues of white noise is (m + 1) / samples (Marchenko and Pastur 1967), which is solved for
    the samples. The noise is what follows the last eigenvalue that stands out of all smaller ones.
    Real spectra may have no such step, and then their lower half stands for the noise.
    """
    size = len(eigenvalues)
    if size <= FEW or at_most <= size:
        return at_most
    values, left = eigenvalues / eigenvalues.mean(), np.arange(size, 0, -1)
    mean, square = (np.cumsum(values[::-1] ** power)[::-1] / left for power in (1, 2))
    samples = np.clip((left + 1) / np.maximum(square / mean**2 - 1, 1e-15), size, at_most)
    # MDL's own test of one more component, for each tail of at least four eigenvalues.
    k = np.arange(1, size - 3)
    gain = left[k - 1] * np.log(mean[k - 1]) - left[k] * np.log(mean[k]) - np.log(values[k - 1])
    steps = k[samples[k] * gain > (left[k] + 1) * np.log(samples[k])]
    stepless = min(samples[size // 2], SAMPLES_PER_DIMENSION * size)
    return float(max(samples[steps[-1]] if steps.size else 0, stepless))


def independent_columns(
    values: Array, columns: Columns, nuisance: np.ndarray, white: Whitened | None = None
) -> float:
    """The sample size for comparing fits of `values` (rows x columns). It runs inside a task.

    `white` is their whitening, if one is at hand.
    """
    samples = columns.count / (smoothness(values, columns) if isinstance(columns, Voxels) else 1)
    if min(values.shape) > GRAM_SIDE:
        return samples
    if white is None or not white.whole_spectrum:
        white = whiten(values, _just_one, nuisance)
    return independent_samples(white.eigenvalues, samples)


def _just_one(_: Spectrum) -> int:
    return 1


def smoothness(values: Array, voxels: Voxels) -> float:
    """How many voxels carry as much about the covariance as one independent voxel would.

    That is the sum of the noise's squared spatial autocorrelation. The noise is what remains of up
    to 128 rows without their stronger half of principal components, and its autocorrelation is
    taken to be Gaussian along each axis.
    """
    height = min(values.shape[0], max(READ_BYTES // (4 * voxels.count), 16), 128)
    rows = np.empty((height, voxels.count), np.float32)
    for span in spans(voxels.count, CHUNK_COLUMNS):
        block = np.nan_to_num(values[:height, span].astype(np.float64))
        rows[:, span] = block - block.mean(axis=0)
    rows /= max(float(max(rows.max(), -rows.min())), 1e-38)
    variances, vectors = np.linalg.eigh(rows @ rows.T)
    rank = max(int(np.sum(variances > 1e-6 * variances[-1])), 1)
    noise = vectors[:, height - rank :][:, : max(rank // 2, 1)][:, -16:].T @ rows
    noise /= np.maximum(np.linalg.norm(noise, axis=0), 1e-30)
    position = np.full(voxels.grid.shape, -1)
    position[voxels.mask] = np.arange(voxels.count)
    factor = 1.0
    for axis in range(3):
        along = np.moveaxis(position, axis, 0)
        pairs = (along[:-1] >= 0) & (along[1:] >= 0)
        if pairs.any():
            products = noise[:, along[:-1][pairs]] * noise[:, along[1:][pairs]]
            neighbour = np.clip(products.sum(axis=0).mean(), 0, 0.99)
            factor *= float(np.sum(neighbour ** (2.0 * np.arange(-20, 21) ** 2)))
    return factor
