"""Dual regression: from the group's sources to one subject's time courses, and back to maps."""

from dataclasses import dataclass, replace

import numpy as np

from unbraid_compute.data.matrix import Stacked, size_of
from unbraid_compute.errors import InvalidInput
from unbraid_compute.numerics.footprint import READ_BYTES
from unbraid_compute.numerics.series.passes import iterate_blocks
from unbraid_compute.numerics.series.runs import RunData
from unbraid_compute.numerics.series.time_courses import IntensityScale, SpatialRegression, fit_run

LEAST_SPAN = 1e-6
"""Time courses whose singular values span more than this are rounding error in some direction."""


@dataclass(frozen=True)
class GroupMaps:
    sources: np.ndarray
    """(components x columns), with mean 0 and variance 1."""
    covariance: np.ndarray
    regression: SpatialRegression


@dataclass(frozen=True)
class Subject:
    sources: np.ndarray
    """(components x columns) float32: the response to one standard deviation of a time course."""
    courses: Stacked
    """(volumes x (components + 1)): the loadings of its runs in turn, and then the row means."""
    amplitudes: np.ndarray
    similarity: np.ndarray
    """The correlation of each of its maps, over the column scales, with the group's."""
    intensities: list[float]
    """What each run was divided by."""
    component_variance: np.ndarray
    """The share of its variance that each group map explains."""
    variance_explained: float


def regress_subject(
    group: GroupMaps, scale: IntensityScale, subject: tuple[str, list[RunData]]
) -> Subject:
    name, runs = subject
    count = len(group.sources)
    if sum(size_of(run.values) for run in runs) <= READ_BYTES:
        runs = [replace(run, values=np.asarray(run.values)) for run in runs]
    fits = [fit_run(run, group.regression, scale) for run in runs]
    courses = np.vstack([fit.time_courses[:, :count] for fit in fits])

    # The time courses are free of the nuisance, so the data need not be cleaned to regress on them.
    left, singular, right = np.linalg.svd(courses, full_matrices=False)
    if (rank := int(np.sum(singular > LEAST_SPAN * singular[0]))) < count:
        raise InvalidInput(
            f"components: {count} were asked for, but the time courses of {name} have rank {rank}, "
            "so its maps are not determined. Ask for fewer, or leave that subject out."
        )
    products = courses.T @ courses
    amplitudes = np.sqrt(products.diagonal() / sum(fit.weighted_volumes for fit in fits))
    # Without unit variance, or with centred maps, a weak node would change all the other voxels.
    inverse = amplitudes[:, None] * (right.T / singular) @ left.T
    maps, start = np.zeros_like(group.sources), 0
    for run, fit in zip(runs, fits, strict=True):
        stop = start + len(fit.time_courses)
        weights = (inverse[:, start:stop] / fit.intensity).astype(np.float32)
        for span, block, _ in iterate_blocks(run.steady_values, True):
            maps[:, span] += weights @ block
        start = stop

    scaled = maps / group.regression.column_scales.astype(np.float32)
    scaled -= scaled.mean(axis=1, keepdims=True)
    norms = np.sqrt(np.vecdot(scaled, scaled) * maps.shape[1])
    padded = [run.pad_dummy_rows(fit.time_courses) for run, fit in zip(runs, fits, strict=True)]
    total = sum(fit.total_variance for fit in fits)
    return Subject(
        maps,
        Stacked([np.vstack(padded, dtype=np.float32)]),
        amplitudes,
        np.minimum(np.vecdot(scaled, group.sources) / norms, 1.0),
        [fit.intensity for fit in fits],
        products.diagonal() / total,
        min(float(np.vdot(products, group.covariance)) / total, 1.0),
    )
