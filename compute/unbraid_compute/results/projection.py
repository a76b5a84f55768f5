"""Loadings of new data on sources that are already fitted."""

from dataclasses import replace
from typing import Any

import numpy as np

from unbraid_compute.data.columns.variables import Variables
from unbraid_compute.data.dataset import Dataset, Inputs
from unbraid_compute.data.matrix import spans
from unbraid_compute.data.rows import Rows, Run
from unbraid_compute.errors import InvalidInput
from unbraid_compute.numerics.confound_model import ConfoundModel
from unbraid_compute.numerics.footprint import READ_BYTES
from unbraid_compute.numerics.nuisance import check_runs, trends
from unbraid_compute.numerics.series.detection import count_dummy_volumes
from unbraid_compute.numerics.series.joined import join_series
from unbraid_compute.numerics.series.runs import split_runs
from unbraid_compute.numerics.series.settings import Preprocessing
from unbraid_compute.numerics.series.smoothing import replace_values, smooth_values
from unbraid_compute.numerics.series.time_courses import SpatialRegression, fit_run
from unbraid_compute.results.confounds import COEFFICIENTS, TERMS
from unbraid_compute.results.result import DATA, Result
from unbraid_compute.sources.memory import is_frame
from unbraid_compute.sources.reading import as_dataset, describe
from unbraid_compute.sources.table import Table
from unbraid_compute.sources.table import table as read_table
from unbraid_compute.threads import on_threads

LEAST_OVERLAP = 0.9
"""The share of the fitted columns that new data must have."""


def project(result: Result, data: Any, confounds: Any) -> np.ndarray:
    """Preprocess new rows as the fitted ones were, and regress them on the sources."""
    if "sources" not in result or "column_means" not in result:
        raise InvalidInput(f"A result of {result.spec.title} cannot project new data.")
    had_confounds = "confounds" in result.provenance["inputs"]
    if confounds is None and had_confounds:
        raise InvalidInput("confounds: the fit had them removed, so give those of the new rows.")
    steps = Preprocessing.from_settings(result.provenance["spec"])
    fitted = result.layouts[DATA]
    is_series = (
        fitted.rows.kind == "time" and result.summary.get("family", "gaussian") == "gaussian"
    )
    if confounds is not None and not is_series and COEFFICIENTS not in result:
        raise InvalidInput(
            "confounds: this result has no fitted coefficients to apply to new rows. "
            + (
                "Use `rerun` to get one that has."
                if had_confounds
                else "It was fitted without any."
            )
        )
    with on_threads():
        dataset = as_dataset(data, result.spec.source)
        table = None if confounds is None else _read_confounds(result, confounds)
        positions = _locate(result, dataset)
        if _is_bare(dataset):
            dataset = _replace_layout(dataset, columns=fitted.columns)
        if is_series:
            dataset = _replace_layout(dataset, rows=_build_series_rows(dataset.rows, fitted.rows))
        steps.check(dataset.rows, dataset.columns)
        dataset = replace_values(dataset, smooth_values(dataset, steps.smoothing_fwhm))
        project_rows = _project_series if is_series else _project_subjects
        return project_rows(result, dataset, positions, replace(steps, smoothing_fwhm=None), table)


def _read_confounds(result: Result, confounds: Any) -> Dataset:
    """The fit's categories are declared, since the cells of a few rows may pass for IDs."""
    terms = result.table_columns.get(TERMS, {"confound": [], "level": []})
    pairs = zip(terms["confound"], terms["level"], strict=True)
    categorical = list(dict.fromkeys(name for name, level in pairs if level is not None))
    if is_frame(confounds):
        return as_dataset(read_table(confounds, categorical=categorical))
    if isinstance(source := describe(confounds), Table):
        source = source.model_copy(update={"categorical": [*source.categorical, *categorical]})
    return as_dataset(source).load()


def _project_series(
    result: Result,
    dataset: Dataset,
    positions: np.ndarray,
    steps: Preprocessing,
    confounds: Dataset | None,
) -> np.ndarray:
    """Each run loses its own dummy volumes, drifts and confounds."""
    if confounds:
        check_runs(dataset.rows, confounds.rows)
    if min(map(steps.count_free_rows, dataset.rows.runs)) < 1:
        length = min(run.length for run in dataset.rows.runs)
        raise InvalidInput(f"{length} new rows are too few to remove their trend.")
    shared = positions >= 0
    if not np.array_equal(positions, np.arange(dataset.columns.count)):
        values = np.asarray(dataset.values).take(positions[shared], axis=1)
        layout = dataset.layout.model_copy(update={"columns": Variables(count=values.shape[1])})
        dataset = replace(dataset, values=values, layout=layout)
    regression = SpatialRegression.from_maps(*_get_maps_and_scales(result, shared))
    if scale := result.summary.get("intensity_scale"):
        loadings = []
        for run in split_runs(dataset, steps, confounds):
            run = replace(run, dummy_count=count_dummy_volumes(run))
            loadings.append(run.pad_dummy_rows(fit_run(run, regression, scale).time_courses))
        return np.vstack(loadings)[:, :-1]
    series = join_series(dataset, steps, confounds)
    return series.restore_rows(dataset.rows, series.regress_rows(dataset, regression))[:, :-1]


def _project_subjects(
    result: Result,
    dataset: Dataset,
    positions: np.ndarray,
    steps: Preprocessing,
    confounds: Dataset | None,
) -> np.ndarray:
    """Rows lose the fitted means and confound effects, so one new subject is enough."""
    shared = positions >= 0
    sources, scales = _get_maps_and_scales(result, shared)
    weights = np.zeros_like(sources.T)
    nonzero = sources.any(axis=1)  # A source that a threshold wiped out has loadings of 0.
    weights[:, nonzero] = np.linalg.solve(sources[nonzero] @ sources[nonzero].T, sources[nonzero]).T
    weights /= scales[:, None]
    blocks = spans(dataset.rows.count, max(1, READ_BYTES // (8 * dataset.columns.count)))
    solver = result.spec.solver()

    def regress(rows: slice) -> np.ndarray:
        if not np.isfinite(values := dataset.values[rows][:, positions[shared]]).all():
            raise InvalidInput("The new data has values that are not finite.")
        return solver.as_fitted(result, values) @ weights

    loadings = np.vstack([*map(regress, blocks)])
    if confounds:
        model = ConfoundModel(result.table_columns[TERMS], result[COEFFICIENTS])
        terms = model.code_rows(Inputs({DATA: dataset}, {"confounds": confounds}))
        loadings -= terms @ (model.coefficients[:, shared] @ weights)
    if steps.detrend != "none" or confounds:
        loadings -= result["column_means"][shared] @ weights
    if steps.detrend in ("none", 0):
        return loadings
    basis = trends(dataset.rows, steps.detrend)
    if basis.shape[1] >= len(loadings):
        raise InvalidInput(f"{len(loadings)} new rows are too few to remove their trend.")
    return loadings - basis @ (basis.T @ loadings)


def _get_maps_and_scales(result: Result, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """On the shared columns. Maps are centred if the model gives each row an intercept."""
    sources = result["sources"][:, shared].astype(np.float64)
    if "row_means" in result:
        sources -= sources.mean(axis=1, keepdims=True)
    return sources, result.get("column_scales", np.ones(len(shared)))[shared]


def _replace_layout(dataset: Dataset, **changes: Any) -> Dataset:
    return replace(dataset, layout=dataset.layout.model_copy(update=changes))


def _build_series_rows(rows: Rows, fitted: Rows) -> Rows:
    """New rows as runs. Those that state no repetition time have the one that the fit had."""
    intervals = {run.interval for run in fitted.runs}
    default = intervals.pop() if len(intervals) == 1 else None
    runs = rows.runs or [Run(name="the new data", length=rows.count)]
    return Rows.of_runs([r.model_copy(update={"interval": r.interval or default}) for r in runs])


def _is_bare(dataset: Dataset) -> bool:
    return isinstance(dataset.columns, Variables) and dataset.columns.names is None


def _locate(result: Result, dataset: Dataset) -> np.ndarray:
    """Where each fitted column is in the new data. A bare matrix has them in the fitted order."""
    columns = result.layouts[DATA].columns
    if _is_bare(dataset) and dataset.columns.count == columns.count:
        return np.arange(columns.count)
    positions = columns.locate(dataset.columns)
    if (shared := np.count_nonzero(positions >= 0)) < LEAST_OVERLAP * columns.count:
        raise InvalidInput(
            f"The new data has only {shared:,} of the {columns.count:,} fitted columns. "
            "Read it with the same mask."
        )
    return positions
