"""Half of an iteration: the mixing matrix of given sources, and the scale that `phi` refers to."""

from dataclasses import dataclass

import numpy as np

from unbraid_compute.methods.locus.noise import SPREAD, choose_ridge
from unbraid_compute.methods.locus.reduction import Reduced, count_free_rows
from unbraid_compute.methods.locus.spec import Locus

DISTINCT = 1e-4
"""The least share of a source's sum of squares that those before it must leave unexplained."""


@dataclass(frozen=True)
class Mixing:
    """A source that is 0, or that the others already make up, has zeros throughout."""

    matrix: np.ndarray
    """(dimensions x components)"""
    unmixing: np.ndarray
    """(components x dimensions), of the whitened data."""
    scales: np.ndarray
    """What to multiply each source by for `matrix` to hold."""
    gram: np.ndarray
    """(components x components), of the sources so multiplied."""


class Regression:
    def __init__(self, spec: Locus, reduced: Reduced) -> None:
        self.spec, self.white = spec, reduced.white
        eigenvalues = self.white.eigenvalues[: self.white.components]
        self.gains, self.ridge = np.sqrt(eigenvalues), choose_ridge(spec, reduced.structure)
        if spec.preprocess and spec.rho:
            rest = self.white.total - eigenvalues.sum()
            signal = eigenvalues - rest / (count_free_rows(self.white) + 1 - spec.components)
            gains = np.sqrt(eigenvalues / np.maximum(signal, 1e-3 * eigenvalues))
            mean = np.mean(gains * self.white.values.mean(axis=1))
            self.gains = gains * SPREAD / np.sqrt(max(np.mean(gains**2) - mean**2, 1e-3))

    def __call__(self, sources: np.ndarray) -> Mixing:
        gram = (sources @ sources.T).astype(float)
        used = _distinct(gram)
        cross = (sources @ self.white.values.T)[used] * self.gains
        found = np.linalg.solve(gram[np.ix_(used, used)], cross).T
        matrix, scales = np.zeros((len(self.gains), len(sources))), np.zeros(len(sources))
        unmixing = np.zeros_like(matrix.T)
        if used.any():
            inverse = np.linalg.pinv(found) * self.gains
            if self.ridge:
                inverse = self._regularize_inverse(found, inverse)
            scales[used] = self._scales(found, inverse)
            matrix[:, used], unmixing[used] = found / scales[used], inverse * scales[used, None]
        return Mixing(matrix, unmixing, scales, gram * np.outer(scales, scales))

    def _regularize_inverse(self, matrix: np.ndarray, inverse: np.ndarray) -> np.ndarray:
        """Ridge regression on the unit columns of `matrix`, with the row norms of `inverse`."""
        unit = matrix / np.linalg.norm(matrix, axis=0)
        rows = (
            np.linalg.solve(unit.T @ unit + self.ridge * np.eye(unit.shape[1]), unit.T) * self.gains
        )
        return rows * (np.linalg.norm(inverse, axis=1) / np.linalg.norm(rows, axis=1))[:, None]

    def _scales(self, matrix: np.ndarray, unmixing: np.ndarray) -> np.ndarray:
        spec = self.spec
        if not spec.preprocess:
            return np.linalg.norm(matrix, axis=0) / np.sqrt(len(self.white.vectors) - 1)
        if spec.rho and spec.components > 1:
            # A column of equal entries has no spread, and would scale its source to nothing.
            return np.maximum(matrix.std(axis=0, ddof=1), 0.1 * np.abs(matrix).mean(axis=0))
        # What the published scale is for an orthogonal mixing, without its dependence on the
        # arbitrary signs of eigenvectors.
        return SPREAD / np.sqrt(spec.components) / np.linalg.norm(unmixing, axis=1)


def _distinct(gram: np.ndarray) -> np.ndarray:
    """Which sources add something to those before them: a Cholesky sweep that skips the others."""
    left, used = gram.copy(), np.zeros(len(gram), bool)
    for index in range(len(gram)):
        if left[index, index] > DISTINCT * gram[index, index] > 0:
            used[index] = True
            left -= np.outer(left[index], left[index] / left[index, index])
    return used
