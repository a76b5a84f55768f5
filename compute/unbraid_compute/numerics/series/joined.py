"""Runs that are joined in time and decomposed as one matrix."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from unbraid_compute import tasks
from unbraid_compute.data.dataset import Dataset
from unbraid_compute.data.matrix import Stacked, size_of
from unbraid_compute.data.rows import Rows
from unbraid_compute.errors import InvalidInput
from unbraid_compute.numerics.nuisance import extended, regressors
from unbraid_compute.numerics.series import detection, scaling
from unbraid_compute.numerics.series.description import summarize_dummy_volumes
from unbraid_compute.numerics.series.passes import (
    compute_median_variation,
    measure_columns,
    multiply_rows,
    spans_constant,
)
from unbraid_compute.numerics.series.runs import RunData, split_runs
from unbraid_compute.numerics.series.settings import Preprocessing
from unbraid_compute.numerics.series.smoothing import replace_values, smooth_values
from unbraid_compute.numerics.series.time_courses import SpatialRegression

TASK_BYTES = 2**25
"""Runs or subjects share a task until it reads about this much."""


@dataclass(frozen=True)
class JoinedSeries:
    """How to read a dataset's steady volumes as one matrix. It does not hold the dataset."""

    steps: Preprocessing
    smoothed: Stacked | None
    dummy_counts: list[int]
    gains: list[float]
    """Each run's median standard deviation, over the median of these. The run is divided by it."""
    nuisance: np.ndarray
    """An orthonormal basis (steady volumes x terms)."""
    column_means: np.ndarray
    squares: np.ndarray
    """(columns,): the sums of squares once gains and nuisance are removed."""
    scales: np.ndarray
    """(columns,): what the matrix is divided by. At first these are the variance scales."""
    input_noise: float
    notes: list[str]

    def list_runs(self, dataset: Dataset) -> list[RunData]:
        runs = split_runs(replace_values(dataset, self.smoothed), self.steps)
        return [replace(r, dummy_count=n) for r, n in zip(runs, self.dummy_counts, strict=True)]

    def build_matrix(self, dataset: Dataset) -> Stacked:
        """(steady volumes x columns), divided by the gains and the scales. It is lazy."""
        subtract_first = self.steps.detrend != "none"
        return Stacked(
            [
                scaling.ScaledMatrix(run.steady_values, self.scales, gain, subtract_first)
                for run, gain in zip(self.list_runs(dataset), self.gains, strict=True)
            ]
        )

    def regress_rows(self, dataset: Dataset, regression: SpatialRegression) -> np.ndarray:
        """A driver. (steady volumes x (maps + 1)), without the gains and the nuisance."""
        multiply = partial(_multiply_run, regression.weights)
        runs = self.list_runs(dataset)
        products = tasks.map("regress", multiply, runs, batch=_count_runs_per_task(dataset))
        return tasks.call("regress", _join_products, products, self.gains, self.nuisance)

    def restore_rows(
        self, rows: Rows, array: np.ndarray, axis: int = 0, power: int = 1
    ) -> np.ndarray:
        """An `axis` of steady volumes times gain ** power, with 0 for the dummy volumes."""
        gains = np.repeat(self.gains, [run.length for run in rows.runs]) ** power
        steady, array = _list_steady_rows(rows, self.dummy_counts), np.moveaxis(array, axis, -1)
        restored = np.zeros((*array.shape[:-1], rows.count))
        restored[..., steady] = array * gains[steady]
        return np.ascontiguousarray(np.moveaxis(restored, -1, axis))

    def summarize(self, rows: Rows) -> dict[str, Any]:
        summary = summarize_dummy_volumes(rows, self.dummy_counts)
        return summary | {"notes": summary["notes"] + self.notes}


@dataclass(frozen=True)
class _RunMoments:
    deviation: float
    """Of the median column."""
    arrays: Stacked
    """((2 + shared confounds) x columns): means, sums of squares, and coefficients."""


def count_items_per_task(item_count: int, byte_count: int) -> int:
    """For runs or subjects that hold `byte_count` together."""
    return max(1, TASK_BYTES * item_count // byte_count)


def _count_runs_per_task(dataset: Dataset) -> int:
    return count_items_per_task(len(dataset.rows.runs), size_of(dataset.values))


def join_series(dataset: Dataset, steps: Preprocessing, confounds: Dataset | None) -> JoinedSeries:
    """A driver. The runs share the coefficients of `confounds`, which has a row for each volume."""
    smoothed = smooth_values(dataset, steps.smoothing_fwhm)
    runs, batch = (
        split_runs(replace_values(dataset, smoothed), steps),
        _count_runs_per_task(dataset),
    )
    inspections = tasks.map("inspect", _inspect_run, runs, batch=batch)
    dummy_counts = [count for count, _ in inspections]
    runs = [replace(run, dummy_count=n) for run, n in zip(runs, dummy_counts, strict=True)]
    nuisance, shared = tasks.call("inspect", _build_nuisance, dataset.rows, runs, confounds)
    moments = tasks.map("measure", _measure_run, zip(runs, shared, strict=True), batch=batch)
    deviations = [run.deviation for run in moments]
    gains = [deviation / float(np.median(deviations)) for deviation in deviations]
    means, squares, scales, input_noise = tasks.call("measure", _pool_moments, runs, moments, gains)
    notes = [note for _, note in inspections if note][:3]
    return JoinedSeries(
        steps, smoothed, dummy_counts, gains, nuisance, means, squares, scales, input_noise, notes
    )


def _list_steady_rows(rows: Rows, dummy_counts: list[int]) -> np.ndarray:
    pairs = zip(rows.spans(), dummy_counts, strict=True)
    return np.concatenate([np.arange(span.start + count, span.stop) for span, count in pairs])


def _inspect_run(run: RunData) -> tuple[int, str | None]:
    note = None
    if length := detection.find_joined_run_length(run.values):
        run_count = run.values.shape[0] // length
        note = (
            f"{run.name} has a lasting step every {length} volumes, as {run_count} joined runs "
            f"would. If it holds several, read it with runs=[{length}] * {run_count}."
        )
    return detection.count_dummy_volumes(run), note


def _build_nuisance(
    rows: Rows, runs: list[RunData], confounds: Dataset | None
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The whole basis, and each run's rows of the terms that the confounds add to it."""
    bases = [run.build_nuisance() for run in runs]
    nuisance = block_diag(*bases)
    term_count = nuisance.shape[1]
    if confounds:
        steady = _list_steady_rows(rows, [run.dummy_count for run in runs])
        nuisance = extended(nuisance, regressors(confounds, steady, "confounds"))
    edges = np.cumsum([len(basis) for basis in bases])[:-1]
    return nuisance, np.split(nuisance[:, term_count:], edges)


def _measure_run(item: tuple[RunData, np.ndarray]) -> _RunMoments:
    run, shared = item
    nuisance = run.build_nuisance()
    try:
        moments = measure_columns(run.steady_values, nuisance, shared)
        median = moments.median_squares
    except InvalidInput as error:
        raise InvalidInput(f"{run.name}: {str(error).removeprefix('data: ')}") from None
    deviation = np.sqrt(median / max(len(nuisance) - nuisance.shape[1], 1))
    arrays = np.vstack([moments.means, moments.squares, moments.coefficients])
    return _RunMoments(float(deviation), Stacked([arrays]))


def _pool_moments(
    runs: list[RunData], moments: list[_RunMoments], gains: list[float]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The column means, sums of squares and variance scales of all runs, and the input noise."""
    lengths = [run.steady_values.shape[0] for run in runs]
    totals = np.zeros(moments[0].arrays.shape)
    for run, gain, length in zip(moments, gains, lengths, strict=True):
        tasks.checkpoint()
        factors = [length / sum(lengths), gain**-2, *[1 / gain] * (len(totals) - 2)]
        totals += np.asarray(run.arrays) * np.array(factors)[:, None]
    squares = np.maximum(totals[1] - np.sum(totals[2:] ** 2, axis=0), 1e-6 * totals[1])
    scales = np.ones_like(squares)
    if runs[0].steps.scale_voxels:
        scales = scaling.compute_variance_scales(squares, compute_median_variation(squares))
    first_means = moments[0].arrays[0]
    input_noise = scaling.compute_input_noise(runs[0].values, first_means, scales * gains[0])
    return totals[0], squares, scales, input_noise


def _multiply_run(weights: np.ndarray, run: RunData) -> Stacked:
    subtract_first = spans_constant(run.build_nuisance())
    return Stacked([multiply_rows(run.steady_values, weights, subtract_first)])


def _join_products(products: list[Stacked], gains: list[float], nuisance: np.ndarray) -> np.ndarray:
    joined = np.vstack([np.asarray(p) / gain for p, gain in zip(products, gains, strict=True)])
    return joined - nuisance @ (nuisance.T @ joined)
