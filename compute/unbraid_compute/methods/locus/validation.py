"""What ranks a grid: fits to disjoint halves of the subjects, each checked on the other half."""

import numpy as np

from unbraid_compute.data.matrix import Array
from unbraid_compute.errors import InvalidInput
from unbraid_compute.methods.locus import iteration, reduction
from unbraid_compute.methods.locus.loadings import products
from unbraid_compute.methods.locus.spec import Locus
from unbraid_compute.numerics import matching

SPLIT_COUNT = 3


def compute_split_half_figures(
    spec: Locus, values: Array, design: np.ndarray | None, total: float, rng: np.random.Generator
) -> dict[str, float | None]:
    """`design` holds the confounds, and `total` is the sum of squares that they leave in `values`.

    Used as an estimate of its match in the other half, a standardised source has the squared error
    2 - 2 r, and no estimate has 1. `reproducibility` sums the difference over the sources, so a
    further source raises it only if r > 0.5.
    """
    count = values.shape[0]
    nuisance = reduction.build_nuisance(count, design)
    correlations, explained = [], 0.0
    for _ in range(SPLIT_COUNT):
        halves = [np.sort(half) for half in np.array_split(rng.permutation(count), 2)]
        try:
            sources = [_fit_half(spec, values, design, half) for half in halves]
        except InvalidInput:  # Nothing varies within a half.
            return dict.fromkeys(["reproducibility", "split_half_correlation", "held_out_error"])
        for fitted, held_out in zip(sources, halves[::-1], strict=True):
            sums = products(values, fitted, nuisance)
            explained += np.sum((sums.loadings() * sums.cross)[held_out])
        similarity = np.abs(matching.correlations(*sources))
        correlations.append(similarity[matching.match(similarity, "optimal")].sum())
    mean = float(np.mean(correlations)) / spec.components
    return {
        "reproducibility": spec.components * (2 * mean - 1),
        "split_half_correlation": mean,
        "held_out_error": float(1 - explained / SPLIT_COUNT / total),
    }


def _fit_half(
    spec: Locus, values: Array, design: np.ndarray | None, subjects: np.ndarray
) -> np.ndarray:
    """(sources x edges), with fewer than `spec.components` if the half has a lower rank."""
    white = reduction.reduce(values, spec, design, subjects, at_most=True)
    spec = spec.replace(components=min(spec.components, white.components))
    reduced = reduction.with_start(white, spec)
    return iteration.fit(spec, reduced).edges(values.shape[1])
