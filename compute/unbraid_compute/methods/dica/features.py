"""From a dataset to the statistics that its family's mixture is fitted to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from unbraid_compute import tasks
from unbraid_compute.data.dataset import Dataset, Inputs
from unbraid_compute.data.matrix import Array, Stacked
from unbraid_compute.errors import InvalidInput
from unbraid_compute.methods.dica.regression import chunks_of, regress, without
from unbraid_compute.methods.dica.spec import DICA, FamilyName
from unbraid_compute.methods.dica.tensors import compute_tensor_statistics, screen_tensors
from unbraid_compute.numerics.confound_model import ConfoundModel
from unbraid_compute.numerics.gram import refuse_non_finite
from unbraid_compute.numerics.mixtures import families
from unbraid_compute.numerics.mixtures.statistics import Statistics
from unbraid_compute.numerics.nuisance import nuisance_basis
from unbraid_compute.numerics.series.joined import JoinedSeries, join_series
from unbraid_compute.numerics.series.scaling import compute_noise_scales
from unbraid_compute.numerics.series.smoothing import replace_values, smooth_values
from unbraid_compute.numerics.whitening import Spectrum, Whitened, whiten

LEAST_BLUR = 1e-3
SIGNAL_COMPONENTS = 40


@dataclass(frozen=True)
class Features:
    name: FamilyName
    family: families.Family
    statistics: Statistics
    nuisance: np.ndarray
    """An orthonormal basis (rows x terms) of what was removed from each column."""
    unit: float = 1.0
    """The data was divided by this, to keep float32 in its range."""
    axes: np.ndarray | None = None
    """The principal axes (rows x features) that the data was projected on."""
    summary: dict[str, Any] = field(default_factory=dict)
    series: JoinedSeries | None = None
    """Of a time series. The rows above are then its steady volumes."""
    smoothed: Stacked | None = None
    confound_model: ConfoundModel | None = None
    is_valid: np.ndarray | None = None
    """A mask of the dataset's columns that `statistics` covers; None for all."""

    def expand_columns(self, values: np.ndarray, fill_value: int = 0) -> np.ndarray:
        """From (... x valid columns) to (... x columns), with `fill_value` in the invalid ones."""
        if self.is_valid is None:
            return values
        expanded = np.full((*values.shape[:-1], len(self.is_valid)), fill_value, values.dtype)
        expanded[..., self.is_valid] = values
        return expanded

    def select_valid_columns(self, chunks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """`chunks` cover the dataset's columns in order. Those with no valid column are skipped."""
        stop = 0
        for chunk in chunks:
            start, stop = stop, stop + chunk.shape[1]
            selected = chunk if self.is_valid is None else chunk[:, self.is_valid[start:stop]]
            if selected.size:
                yield selected

    def get_matrix(self, dataset: Dataset) -> Array:
        """The values that were modelled, with their nuisance still in them."""
        if self.series:
            return self.series.build_matrix(dataset)
        return replace_values(dataset, self.smoothed).values

    @property
    def baseline(self) -> np.ndarray:
        """The statistics (height x 0 or 1) of a column that weighs as much as all the data.

        Binary maps are masked to where some subject has damage. There, two separate patterns are
        each other's negative, and ICA would return their contrast. So the spared tissue is put
        back, for whitening and ICA only.
        """
        return np.zeros((self.statistics.height, int(self.name == "bernoulli")), np.float32)


def features_of(spec: DICA, inputs: Inputs) -> Features:
    """A driver."""
    dataset = inputs.only
    if spec.family == "wishart":
        return tasks.call("prepare", _tensors, dataset.values)
    if spec.family == "measures":
        rows = tasks.map("prepare", partial(_normal_scores, dataset), range(dataset.rows.count))
        return tasks.call("prepare", _measures, rows)
    if spec.family != "gaussian" and not (inputs.extras or spec.smoothing_fwhm or spec.low_pass):
        obstacle = tasks.call("prepare", _not_binary, dataset)
        if obstacle is None:
            return tasks.call("prepare", _binary, dataset)
        if spec.family == "bernoulli":
            raise InvalidInput(f'family: "bernoulli" needs binary maps, but {obstacle}.')
        if dataset.rows.kind != "time":
            raise InvalidInput(
                "family: the data is no time series, holds no tensors and is not binary "
                f'({obstacle}). Give family="gaussian" for many rows in the same unit, or '
                '"measures" for a few different measures, or threshold the maps.'
            )
    steps = spec.preprocessing
    if dataset.rows.kind == "time":
        series = join_series(dataset, steps, inputs.extras.get("confounds"))
        if steps.scale_voxels:
            series = _use_noise_scales(dataset, series)
        features = _gaussian(
            spec, series.build_matrix(dataset), series.nuisance, series.input_noise
        )
        return replace(
            features, series=series, summary=features.summary | series.summarize(dataset.rows)
        )
    smoothed, model = smooth_values(dataset, steps.smoothing_fwhm), None
    values = replace_values(dataset, smoothed).values
    nuisance = tasks.call("prepare", nuisance_basis, inputs, steps.detrend)
    if inputs.extras:
        model = tasks.call("prepare", ConfoundModel.fit, values, inputs, steps.detrend)
    return replace(_gaussian(spec, values, nuisance), smoothed=smoothed, confound_model=model)


def _use_noise_scales(dataset: Dataset, series: JoinedSeries) -> JoinedSeries:
    """A driver. The noise is what up to `SIGNAL_COMPONENTS` principal components leave."""
    row_count, term_count = series.nuisance.shape
    rank = min(row_count - term_count, dataset.columns.count)
    count = max(min(SIGNAL_COMPONENTS, rank // 2), 1)
    white = whiten(series.build_matrix(dataset), count, series.nuisance, at_most=True)
    scales = tasks.call(
        "prepare", compute_noise_scales, white, count, series.squares, series.scales
    )
    return replace(series, scales=scales)


def _gaussian(spec: DICA, values: Array, nuisance: np.ndarray, input_noise: float = 0) -> Features:
    """A driver."""
    if spec.principal_components is None:
        return tasks.call("prepare", _full_series, values, nuisance)
    rule = partial(_at_most, spec.principal_components)
    return tasks.call(
        "prepare", _principal, whiten(values, rule, nuisance, input_noise=input_noise), nuisance
    )


def _finite_chunks(values: Array) -> Iterator[np.ndarray]:
    done = 0
    for chunk in chunks_of(values):
        if not np.isfinite(chunk).all():
            refuse_non_finite(chunk, done)
        done += chunk.shape[1]
        yield chunk


def _at_most(count: int, spectrum: Spectrum) -> int:
    return min(count, len(spectrum.values))


def _principal(white: Whitened, nuisance: np.ndarray) -> Features:
    size = white.components
    spreads = np.sqrt(white.eigenvalues[:size])
    scores = white.values * (spreads / spreads[0]).astype(np.float32)[:, None]
    return Features(
        "gaussian",
        families.SharedDiagonal(size),
        Statistics(Stacked([scores]), size),
        nuisance,
        float(spreads[0]),
        white.vectors,
        {"principal_components": size},
    )


def _full_series(values: Array, nuisance: np.ndarray) -> Features:
    size, columns = values.shape
    cleaned = (without(nuisance, chunk) for chunk in _finite_chunks(values))
    rows = regress(cleaned, np.empty((0, columns)))
    unit = float(np.sqrt(rows.variances.mean()))
    if unit <= 1e-12 * np.abs(values[:, :1024]).max():
        raise InvalidInput("data: nothing varies once means, trends and confounds are removed.")
    statistics = Statistics(values, size, partial(_centred, nuisance, rows.means, unit))
    return Features("gaussian", families.SharedDiagonal(size), statistics.held(), nuisance, unit)


def _centred(nuisance: np.ndarray, means: np.ndarray, unit: float, chunk: np.ndarray) -> np.ndarray:
    return (without(nuisance, chunk) - means[:, None]) / unit


def _tensors(values: Array) -> Features:
    tensors = screen_tensors(_finite_chunks(values))
    statistics = Statistics(values, 7, partial(compute_tensor_statistics, tensors.unit))
    valid_indices = None if tensors.is_valid.all() else np.flatnonzero(tensors.is_valid)
    return Features(
        "wishart",
        families.Wishart(6),
        replace(statistics, positions=valid_indices).held(),
        np.empty((6, 0)),
        tensors.unit,
        summary=tensors.summary,
        is_valid=None if valid_indices is None else tensors.is_valid,
    )


def _normal_scores(dataset: Dataset, row: int) -> tuple[Stacked, float]:
    """A row's normal scores, and the variance that its ties hide.

    Equal values share a stretch of the normal distribution, and each gets that stretch's mean.
    """
    values = dataset.values[row : row + 1][0]
    levels, level_of, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(levels) == 1 or not np.isfinite(levels).all():
        fault = "is constant" if np.isfinite(levels).all() else "has values that are not finite"
        raise InvalidInput(f"data: {_label(dataset, row)} {fault}. Leave it out, or mend it.")
    edges = special.ndtri(np.append(0, np.cumsum(counts)) / values.size)
    scores = -np.diff(np.exp(-(edges**2) / 2)) / np.sqrt(2 * np.pi) * values.size / counts
    hidden = 1 - float(counts @ scores**2) / values.size
    return Stacked([scores.astype(np.float32)[None, level_of]]), hidden


def _measures(rows: list[tuple[Stacked, float]]) -> Features:
    size, scores = len(rows), Stacked([row[0] for row in rows])
    family = families.FullCovariance(size, np.array([row[1] for row in rows]) + LEAST_BLUR)
    statistics = Statistics(scores, size * (size + 3) // 2, families.with_products)
    return Features("measures", family, statistics.held(), np.empty((size, 0)))


def _not_binary(dataset: Dataset) -> str | None:
    """What shows that a row has more than one value beside 0. Each may have its own "on"."""
    on = np.zeros(dataset.rows.count)
    for chunk in _finite_chunks(dataset.values):
        first = chunk[np.arange(len(chunk)), (chunk != 0).argmax(axis=1)]
        on = np.where(on == 0, first, on)
        other = (chunk != 0) & (chunk != on.astype(chunk.dtype)[:, None])
        if other.any():
            row, column = np.unravel_index(other.argmax(), other.shape)
            values = f"{on[row]:.8g} and {chunk[row, column]:.8g}"
            return f"{_label(dataset, int(row))} has the values {values}"
    return None


def _binary(dataset: Dataset) -> Features:
    size = dataset.rows.count
    statistics = Statistics(dataset.values, size, partial(np.not_equal, 0))
    note = "The volumes are binary, so they were modelled as subjects' maps, with no detrending."
    summary = {"notes": [note] if dataset.rows.kind == "time" else []}
    family = families.Bernoulli(size)
    return Features("bernoulli", family, statistics, np.empty((size, 0)), summary=summary)


def _label(dataset: Dataset, row: int) -> str:
    return dataset.rows.ids[row] if dataset.rows.ids else f"row {row}"
