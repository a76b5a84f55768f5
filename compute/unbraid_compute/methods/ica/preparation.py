"""From a dataset to the whitened maps that ICA unmixes."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.columns.voxels import Voxels
from unbraid_compute.data.dataset import Dataset, Inputs
from unbraid_compute.data.matrix import Stacked
from unbraid_compute.methods.ica.spec import ICA
from unbraid_compute.numerics import order
from unbraid_compute.numerics.confound_model import ConfoundModel
from unbraid_compute.numerics.nuisance import nuisance_basis
from unbraid_compute.numerics.series import scaling
from unbraid_compute.numerics.series.detection import estimate_rounding_variance
from unbraid_compute.numerics.series.joined import JoinedSeries, join_series
from unbraid_compute.numerics.series.order import SeriesOrder
from unbraid_compute.numerics.series.runs import split_runs
from unbraid_compute.numerics.series.smoothing import (
    compute_noise_gain,
    replace_values,
    smooth_values,
)
from unbraid_compute.numerics.series.time_courses import SpatialRegression
from unbraid_compute.numerics.standardization import standardize_columns
from unbraid_compute.numerics.whitening import Order, Whitened, whiten


@dataclass(frozen=True)
class Prepared:
    white: Whitened
    """For a time series, its rows are the steady volumes without their runs' gains."""
    projection: np.ndarray
    """(components x rows): gives `white.values` from the cleaned and scaled data."""
    spectrum: np.ndarray
    """The eigenvalues from which an automatic order was chosen."""
    smoothness: float
    column_scales: np.ndarray | None = None
    series: JoinedSeries | None = None
    transformed: Stacked | None = None
    """The smoothed or standardised values of rows that are not time points."""
    confound_model: ConfoundModel | None = None


def prepare_matrix(spec: ICA, inputs: Inputs) -> Prepared:
    """A driver, for rows that are not time points."""
    steps = spec.preprocessing
    transformed, scales = smooth_values(inputs.only, steps.smoothing_fwhm), None
    unscaled = replace_values(inputs.only, transformed)
    if spec.standardizes_columns(inputs.only.layout):
        transformed, scales = tasks.call("prepare", standardize_columns, unscaled.values)
    dataset = replace_values(inputs.only, transformed)
    nuisance = tasks.call("prepare", nuisance_basis, inputs, steps.detrend)
    smoothness = _measure_smoothness(spec, dataset)
    rule: Order = partial(order.estimate_order, smoothness=smoothness)
    white = whiten(dataset.values, rule if spec.components == "auto" else spec.components, nuisance)
    model = None
    if "confounds" in inputs.extras:
        model = tasks.call("prepare", ConfoundModel.fit, unscaled.values, inputs, steps.detrend)
    projection = tasks.call("prepare", _compute_projection, white.vectors, white.eigenvalues)
    return Prepared(
        white, projection, white.eigenvalues, smoothness, scales, None, transformed, model
    )


def prepare_series(spec: ICA, inputs: Inputs) -> Prepared:
    """A driver. The principal components of the variance-scaled data choose the time courses, and
    their maps are then put on the noise scale."""
    dataset = inputs.only
    series = join_series(dataset, spec.preprocessing, inputs.extras.get("confounds"))
    smoothness = _measure_smoothness(spec, replace_values(dataset, series.smoothed))
    if spec.components == "auto":
        rule: Order = tasks.call("prepare", _build_order_rule, dataset, series, smoothness)
    else:
        rule = spec.components
    white = whiten(
        series.build_matrix(dataset),
        rule,
        series.nuisance,
        input_noise=series.input_noise,
        row_vectors=spec.components == "auto",
    )
    prepared, regression = tasks.call("prepare", _rescale_maps, white, series, smoothness)
    products = series.regress_rows(dataset, regression)
    return tasks.call("prepare", _refit_loadings, prepared, products)


def _measure_smoothness(spec: ICA, dataset: Dataset) -> float:
    if spec.components != "auto" or not isinstance(dataset.columns, Voxels):
        return 1.0
    return tasks.call("prepare", order.smoothness, dataset.values, dataset.columns)


def _compute_projection(vectors: np.ndarray, eigenvalues: np.ndarray) -> np.ndarray:
    return (vectors / np.sqrt(eigenvalues[: vectors.shape[1]])).T


def _build_order_rule(dataset: Dataset, series: JoinedSeries, smoothness: float) -> SeriesOrder:
    runs = split_runs(dataset, series.steps)
    variance = min(
        estimate_rounding_variance(run.values) / gain**2
        for run, gain in zip(runs, series.gains, strict=True)
    )
    variance *= compute_noise_gain(dataset.columns, series.steps.smoothing_fwhm)
    lengths = [
        run.length - count
        for run, count in zip(dataset.rows.runs, series.dummy_counts, strict=True)
    ]
    return SeriesOrder(lengths, variance * float(np.mean(series.scales**-2)), smoothness)


def _rescale_maps(
    white: Whitened, series: JoinedSeries, smoothness: float
) -> tuple[Prepared, SpatialRegression]:
    scales = scaling.compute_noise_scales(white, white.components, series.squares, series.scales)
    rescaled = scaling.whiten_rescaled(white.values, white.offsets, series.scales / scales)
    projection = _compute_projection(white.vectors, white.eigenvalues)
    prepared = Prepared(
        replace(white, values=rescaled.values, column_means=series.column_means),
        np.linalg.solve(rescaled.dewhitening, projection),
        white.eigenvalues,
        smoothness,
        scales,
        series,
    )
    return prepared, SpatialRegression.from_maps(rescaled.values, scales)


def _refit_loadings(prepared: Prepared, products: np.ndarray) -> Prepared:
    """Turn the maps to the principal axes of their least-squares loadings."""
    assert prepared.series and prepared.column_scales is not None
    loadings, row_means = products[:, :-1], products[:, -1]
    vectors, singular_values, rotation = np.linalg.svd(loadings, full_matrices=False)
    total = np.mean(prepared.series.squares / prepared.column_scales**2) - row_means @ row_means
    white = replace(
        prepared.white,
        values=rotation.astype(np.float32) @ prepared.white.values,
        vectors=vectors,
        eigenvalues=singular_values**2,
        total=float(max(total, singular_values @ singular_values)),
        row_means=row_means,
        whole_spectrum=False,
    )
    return replace(prepared, white=white, projection=rotation @ prepared.projection)
