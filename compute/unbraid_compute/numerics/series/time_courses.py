"""The time courses of given maps in one run, in units that do not depend on the scanner's gain."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from unbraid_compute.errors import InvalidInput
from unbraid_compute.numerics.nuisance import extended
from unbraid_compute.numerics.series.passes import (
    ColumnMoments,
    measure_columns,
)
from unbraid_compute.numerics.series.runs import RunData

IntensityScale = Literal["mean", "noise", "none"]

MIN_MEAN_TO_DEVIATION = 3
"""A run whose mean is a smaller multiple of its median standard deviation was demeaned."""


@dataclass(frozen=True)
class SpatialRegression:
    """Least squares of rows / column_scales on maps and a constant."""

    weights: np.ndarray
    """((maps + 1) x columns) float32. Times a row, it gives the loadings and the row mean."""
    column_scales: np.ndarray

    @classmethod
    def from_maps(cls, maps: np.ndarray, column_scales: np.ndarray) -> Self:
        """`maps` (maps x columns) have mean 0."""
        covariance = np.asarray(maps @ maps.T, float) / maps.shape[1]
        weights = np.ones((len(maps) + 1, maps.shape[1]), np.float32)
        np.matmul(np.linalg.inv(covariance).astype(maps.dtype), maps, out=weights[:-1])
        weights /= (column_scales * maps.shape[1]).astype(np.float32)
        return cls(weights, column_scales)


@dataclass(frozen=True)
class RunFit:
    """All but `intensity` is in units of `intensity`."""

    time_courses: np.ndarray
    """(steady volumes x (maps + 1)): the loadings, and then the row means."""
    intensity: float
    weighted_volumes: int
    """The volumes that are neither dummy volumes nor removed by a spike regressor."""
    total_variance: float
    """Of the data that was regressed, summed over the volumes."""
    mean_squares: float
    """The same without the column scales, and with the row means."""
    free_rows: int


def has_mean_intensity(moments: ColumnMoments, volume_count: int) -> bool:
    deviation = np.sqrt(moments.median_squares / volume_count)
    return bool(moments.means.mean() > MIN_MEAN_TO_DEVIATION * deviation)


def require_mean_intensity(run_name: str, moments: ColumnMoments, volume_count: int) -> float:
    mean = float(moments.means.mean())
    if not has_mean_intensity(moments, volume_count):
        raise InvalidInput(
            f'intensity_scale: "mean" needs runs with their mean image, but {run_name} has a mean '
            f'of {mean:.3g}. Give the run before demeaning, or fit with "noise".'
        )
    return mean


def fit_run(run: RunData, regression: SpatialRegression, scale: IntensityScale) -> RunFit:
    values, nuisance = run.steady_values, run.build_nuisance()
    moments = measure_columns(values, nuisance, maps=regression.weights)
    courses = moments.map_products - nuisance @ (nuisance.T @ moments.map_products)
    intensity = 1.0
    if scale == "mean":
        intensity = require_mean_intensity(run.name, moments, len(courses)) / 100
    elif scale == "noise":
        intensity = _estimate_noise(run, extended(nuisance, courses[:, :-1]))
    total = np.mean(moments.squares / regression.column_scales**2) - np.sum(courses[:, -1] ** 2)
    weighted_volumes = int(np.sum(np.vecdot(nuisance, nuisance) < 1 - 1e-6))
    return RunFit(
        courses / intensity,
        intensity,
        weighted_volumes,
        float(total) / intensity**2,
        float(moments.squares.mean()) / intensity**2,
        len(nuisance) - nuisance.shape[1],
    )


def _estimate_noise(run: RunData, model: np.ndarray) -> float:
    """The residual standard deviation of the median column, after an orthonormal `model`."""
    if (residual_df := len(model) - model.shape[1]) < 1:
        raise InvalidInput(
            f'intensity_scale: the components leave no residual in {run.name}, so "noise" is not '
            'defined. Ask for fewer components, or use "none" if the runs share their units.'
        )
    return float(np.sqrt(measure_columns(run.steady_values, model).median_squares / residual_df))
