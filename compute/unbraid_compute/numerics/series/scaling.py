"""Scales that keep high-variance voxels from taking the components.

There are two, each at least 1. The *variance scale* is a voxel's standard deviation over the median
one. It decides which time courses are kept. But it also flattens the peaks of strong networks, so
the maps are divided only by the *noise scale*, which counts what those time courses leave.
"""

from typing import Any

import numpy as np

from unbraid_compute.data.matrix import Array
from unbraid_compute.numerics.series.passes import select_median
from unbraid_compute.numerics.whitening import Whitened, whiten

NOISE_TOLERANCE = 1.3
"""A residual variance up to this multiple of the median one is sampling error, and not scaled."""
NEGLIGIBLE_SHARE = 1e-3
"""Nor is a residual under this share of the voxel's variance, which may be rounding error."""


class ScaledMatrix:
    """(values - their first row, if asked) / (column scales x gain), computed as it is read."""

    def __init__(
        self, values: Array, scales: np.ndarray, gain: float, subtract_first: bool
    ) -> None:
        self._values, self._scales, self._gain = values, scales, gain
        self._subtract_first = subtract_first
        self.shape = values.shape
        self.dtype: np.dtype[Any] = np.result_type(values.dtype, np.float32)

    def __getitem__(self, index: slice | tuple[slice, ...]) -> np.ndarray:
        rows, columns = (
            (*index, slice(None))[:2] if isinstance(index, tuple) else (index, slice(None))
        )
        chunk = self._values[rows, columns].astype(self.dtype, copy=False)
        origin = np.zeros(chunk.shape[1], self.dtype)
        if self._subtract_first:
            origin[:] = self._values[:1, columns] if rows.start else chunk[:1]
        scaled = np.subtract(chunk, origin)
        scaled *= (1 / (self._gain * self._scales[columns])).astype(self.dtype)
        return scaled

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype=dtype)


def compute_variance_scales(squares: np.ndarray, median: float) -> np.ndarray:
    return np.sqrt(np.maximum(squares / median, 1))


def compute_noise_scales(
    white: Whitened, component_count: int, squares: np.ndarray, variance_scales: np.ndarray
) -> np.ndarray:
    """(columns,), between 1 and the variance scales.

    `white` is the whitening of the data divided by `variance_scales`, and `squares` are the sums of
    squares before that division.
    """
    explained = np.zeros(len(squares), np.float32)
    for index, offset in enumerate(white.offsets[:component_count].astype(np.float32)):
        explained += np.float32(white.eigenvalues[index]) * np.square(white.values[index] + offset)
    varies = squares > 0
    residuals = np.maximum(squares - explained * variance_scales**2, 0)
    typical = NOISE_TOLERANCE * select_median(residuals[varies]) + NEGLIGIBLE_SHARE * squares
    ratios = np.divide(residuals, typical, out=np.ones_like(residuals), where=varies)
    return np.sqrt(ratios).clip(1, variance_scales)


def whiten_rescaled(maps: np.ndarray, offsets: np.ndarray, factors: np.ndarray) -> Whitened:
    """Whiten (maps + offsets) x factors, where `maps` (maps x columns) lost the means `offsets`."""
    rescaled = maps + offsets.astype(np.float32)[:, None]
    rescaled *= factors.astype(np.float32)
    return whiten(rescaled, len(maps))


def compute_input_noise(values: Array, means: np.ndarray, divisors: np.ndarray) -> float:
    """The largest eigenvalue that the floating-point precision of `values` alone can give."""
    precision = float(np.finfo(values.dtype).eps) if values.dtype.kind == "f" else 0.0
    aspect_ratio = max(1.0, values.shape[0] / values.shape[1])
    return float(np.mean((means / divisors) ** 2)) * precision**2 * aspect_ratio
