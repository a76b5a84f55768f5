"""A time series as unread runs, each with the regressors that it is cleaned of."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

from unbraid_compute.data.columns.base import Columns
from unbraid_compute.data.dataset import Dataset, Layout
from unbraid_compute.data.matrix import Array, Stacked
from unbraid_compute.data.rows import Rows
from unbraid_compute.numerics.nuisance import extended, regressors, trends
from unbraid_compute.numerics.series.settings import Preprocessing


class RowWindow:
    """Consecutive rows of a matrix, which stay unread and refer only to the parts they lie in."""

    def __init__(self, parts: list[Array], start: int, length: int) -> None:
        self._whole, self._start = Stacked(parts), start
        self.shape: tuple[int, ...] = (length, self._whole.shape[1])
        self.dtype = self._whole.dtype

    def __getitem__(self, index: slice | tuple[slice, ...]) -> np.ndarray:
        rows, *rest = index if isinstance(index, tuple) else (index,)
        start, stop, _ = rows.indices(self.shape[0])
        return self._whole[(slice(self._start + start, self._start + stop), *rest)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype=dtype)


def build_windows(values: Array, spans: list[slice]) -> list[RowWindow]:
    parts = Stacked([values]).parts
    edges = list(accumulate((part.shape[0] for part in parts), initial=0))
    windows = []
    for span in spans:
        first, last = bisect_right(edges, span.start) - 1, bisect_left(edges, span.stop)
        length = span.stop - span.start
        windows.append(RowWindow(parts[first:last], span.start - edges[first], length))
    return windows


@dataclass(frozen=True)
class RunData:
    """One run, and all that a task needs to preprocess it."""

    name: str
    span: slice
    """Its rows in the dataset."""
    values: Array
    interval: float | None
    steps: Preprocessing
    removed_confounds: RowWindow | None = None
    confounds: tuple[RowWindow, Columns] | None = None
    dummy_count: int = 0

    @property
    def steady_values(self) -> Array:
        """(volumes after the dummy volumes x columns)"""
        if isinstance(self.values, np.ndarray):
            return self.values[self.dummy_count :]
        return RowWindow([self.values], self.dummy_count, self.values.shape[0] - self.dummy_count)

    def build_nuisance(self) -> np.ndarray:
        """An orthonormal basis (steady volumes x terms) of trends, frequencies and confounds."""
        length = self.values.shape[0]
        basis = _build_drift_basis(self.steps, length - self.dummy_count, self.interval)
        if self.removed_confounds is not None:
            basis = extended(basis, self.removed_confounds[self.dummy_count :].astype(float))
        if self.confounds is not None:
            values, columns = self.confounds
            table = Dataset(values, Layout(rows=Rows(count=length), columns=columns))
            steady_rows = np.arange(self.dummy_count, length)
            basis = extended(basis, regressors(table, steady_rows, f"confounds of {self.name}"))
        return basis

    def pad_dummy_rows(self, steady_rows: np.ndarray) -> np.ndarray:
        """(steady volumes x n) with a row of zeros for each dummy volume."""
        return np.vstack([np.zeros((self.dummy_count, steady_rows.shape[1])), steady_rows])


@lru_cache(4)
def _build_drift_basis(steps: Preprocessing, length: int, interval: float | None) -> np.ndarray:
    basis = trends(Rows(count=length), steps.detrend)
    if indices := steps.list_filtered_cosines(length, interval):
        cosines = np.cos(np.outer(np.arange(length) + 0.5, indices) * (np.pi / length))
        cosines *= np.sqrt(2 / length)
        basis = extended(cosines, basis) if basis.size else cosines
    basis.flags.writeable = False
    return basis


def split_runs(
    dataset: Dataset, steps: Preprocessing, confounds: Dataset | None = None
) -> list[RunData]:
    """`confounds` has a row for each volume, and is fitted run by run."""
    spans = dataset.rows.spans()
    values = build_windows(dataset.values, spans)
    removed = dataset.removed_confounds
    removed_windows = None if removed is None else build_windows(removed, spans)
    tables = build_windows(confounds.values, spans) if confounds else []
    return [
        RunData(
            run.name,
            spans[index],
            values[index],
            run.interval,
            steps,
            removed_windows[index] if removed_windows else None,
            (tables[index], confounds.columns) if confounds else None,
        )
        for index, run in enumerate(dataset.rows.runs)
    ]
