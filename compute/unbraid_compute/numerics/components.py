"""The convention that makes components comparable: unit variance, positive skew, largest first."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from unbraid_compute.numerics.kernels import kernel


@dataclass(frozen=True)
class Components:
    sources: np.ndarray
    """(components x columns) float32"""
    loadings: np.ndarray
    """(rows x components), in the data's units."""
    unmixing: np.ndarray
    """(components x components): sources = unmixing @ whitened."""
    order: np.ndarray
    """Which row of the given unmixing matrix each component was."""
    skewness: np.ndarray
    kurtosis: np.ndarray
    """Excess kurtosis: 0 for a Gaussian."""

    @property
    def variance(self) -> np.ndarray:
        """What each component explains, summed over the rows."""
        return np.sum(self.loadings**2, axis=0)

    def table(self, total_variance: float) -> dict[str, list[Any]]:
        return {
            "component": list(range(len(self.order))),
            "variance_explained": (self.variance / total_variance).tolist(),
            "skewness": self.skewness.tolist(),
            "kurtosis": self.kurtosis.tolist(),
        }


def components_of(unmixing: np.ndarray, white: np.ndarray, dewhitening: np.ndarray) -> Components:
    """Components from an unmixing matrix of whitened data (components x columns)."""
    unmixing = unmixing / np.linalg.norm(unmixing, axis=1, keepdims=True)
    loadings = dewhitening @ np.linalg.inv(unmixing)
    order = np.argsort(-np.sum(loadings**2, axis=0), kind="stable")
    sources = unmixing[order].astype(np.float32) @ white
    signs, skewness, kurtosis = _make_skew_positive(sources)
    return Components(
        sources,
        loadings[:, order] * signs,
        unmixing[order] * signs[:, None],
        order,
        skewness,
        kurtosis,
    )


@kernel
def _make_skew_positive(sources: np.ndarray) -> np.ndarray:
    out = np.empty((3, len(sources)))
    for i in range(len(sources)):
        row, third, fourth = sources[i], 0.0, 0.0
        for j in range(row.size):
            cube = row[j] * row[j] * row[j]
            third += cube
            fourth += cube * row[j]
        if third < 0:
            for j in range(row.size):
                row[j] = -row[j]
        out[0, i] = -1.0 if third < 0 else 1.0
        out[1, i], out[2, i] = abs(third) / row.size, fourth / row.size - 3
    return out
