"""The bootstrap of whitened data."""

from dataclasses import dataclass

import numpy as np

from unbraid_compute.errors import NumericalError


@dataclass(frozen=True)
class Resample:
    values: np.ndarray
    """(components x columns) float32: the drawn columns, whitened again."""
    sphering: np.ndarray
    """An unmixing matrix W of `values` is W @ sphering for the original whitened data."""


def draw(count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` positions below `count`, drawn with replacement, in ascending order."""
    return np.repeat(np.arange(count), np.bincount(rng.integers(count, size=count), None, count))


def resample_whitened(white: np.ndarray, rng: np.random.Generator) -> Resample:
    """Draw the columns of `white` (components x columns) with replacement."""
    drawn = white.take(draw(white.shape[1], rng), axis=1)
    drawn -= drawn.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh((drawn @ drawn.T).astype(np.float64) / drawn.shape[1])
    if values[0] < 1e-5 * values[-1]:
        raise NumericalError(
            f"A bootstrap of {white.shape[1]:,} columns lost one of the {len(white)} components. "
            "Ask for fewer components, or vary only the start."
        )
    sphering = (vectors / np.sqrt(values)) @ vectors.T
    return Resample(sphering.astype(np.float32) @ drawn, sphering)
