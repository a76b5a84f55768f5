"""Smooth surfaces, fitted one axis at a time so that no design matrix is ever formed."""

import numpy as np

from unbraid_compute.methods.mrf.settings import Trend


class Surface:
    """Surfaces down @ coefficients @ across.T. The first function of each axis is the constant."""

    def __init__(self, trend: Trend, inside: np.ndarray) -> None:
        self._down, self._across = (
            _basis(trend.kind, degree, np.asarray(inside.any(axis=1 - axis)))
            for axis, degree in enumerate(trend.degree)
        )
        self.shape = self._down.shape[1], self._across.shape[1]
        self._down_pairs, self._across_pairs = (
            (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)
            for basis in (self._down, self._across)
        )
        self._average = self._down.T @ inside @ self._across / np.count_nonzero(inside)

    def fit(self, weights: np.ndarray, weighted_values: np.ndarray) -> np.ndarray:
        """The coefficients of weighted least squares; both arguments are height x width."""
        down, across = self.shape
        gram = (self._down_pairs.T @ (weights @ self._across_pairs)).reshape(down, down, across, -1)
        gram = gram.transpose(0, 2, 1, 3).reshape(down * across, -1)
        # A region that fills only part of its rectangle may leave some surfaces undetermined.
        gram[np.diag_indices_from(gram)] += 1e-9 * gram[0, 0]
        right = self._down.T @ (weighted_values @ self._across)
        return np.linalg.solve(gram, right.ravel()).reshape(self.shape)

    def centred(self, coefficients: np.ndarray) -> tuple[np.ndarray, float]:
        """Those of the surface less its mean over the region, and that mean."""
        mean = float(np.sum(coefficients * self._average))
        shifted = coefficients.copy()
        shifted[0, 0] -= mean
        return shifted, mean

    def values(self, coefficients: np.ndarray) -> np.ndarray:
        return (self._down @ coefficients @ self._across.T).astype(np.float32)


def _basis(kind: str, degree: int, used: np.ndarray) -> np.ndarray:
    """Pixels along one axis x functions."""
    place = np.arange(len(used))
    if kind == "fourier":
        angles = 2 * np.pi * np.outer(place / len(used), np.arange(1, degree + 1))
        return np.column_stack([np.ones(len(used)), np.cos(angles), np.sin(angles)])
    first, last = place[used][[0, -1]]
    scaled = np.clip((2 * place - first - last) / max(last - first, 1), -1, 1)
    return np.polynomial.legendre.legvander(scaled, degree)
