"""The preprocessing fields of a spec, their defaults, and the checks that need only layouts."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from math import floor
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from unbraid_compute.data.columns.base import Columns
from unbraid_compute.data.columns.voxels import Voxels
from unbraid_compute.data.dataset import Dataset, Inputs
from unbraid_compute.data.rows import Rows, Run
from unbraid_compute.errors import InvalidInput
from unbraid_compute.numerics.nuisance import Degree, Detrend, trend_size

DEFAULT_HIGH_PASS = 1 / 128
"""Hertz. The cutoff of SPM and of fMRIPrep's cosine regressors."""
MAX_FILTERED_INTERVAL = 10
"""Seconds. With longer repetition times, the default cosines would take much of the rank."""
MIN_DETRENDED_LENGTH = 16
"""Shorter runs have no volumes to spare for a drift model."""
DRIFT_CONFOUNDS = "drift_confounds"
"""The key in a layout's counts for the drift regressors that its reader removed."""
_DRIFT_NAME = re.compile(r"(cosine|drift)_?\d+", re.IGNORECASE)

_Hertz = Annotated[float, Field(gt=0, le=1e6)]
HighPass = Annotated[
    _Hertz | None,
    Field(
        description="Frequencies up to this many hertz are removed from a time series. It needs "
        "the repetition time."
    ),
]
LowPass = Annotated[
    _Hertz | None,
    Field(
        description="Frequencies above this many hertz are removed from a time series. It needs "
        "the repetition time."
    ),
]
SmoothingFwhm = Annotated[
    Annotated[float, Field(gt=0, le=100)] | None,
    Field(
        description="Smooth each volume within the mask, by a Gaussian kernel with this full "
        "width at half maximum in millimetres."
    ),
]
DummyVolumes = Annotated[
    Annotated[int, Field(ge=0, le=10_000)] | Literal["auto"],
    Field(
        description='The leading volumes of each run that get no weight. "auto" detects those '
        "that were acquired before the steady state."
    ),
]
ScaleVoxels = Annotated[
    bool | Literal["auto"],
    Field(
        description="Scale down the voxels of a time series that vary more than the median voxel, "
        "so that vessels and edges do not take the components. The divisors are `column_scales`."
    ),
]


@dataclass(frozen=True)
class Preprocessing:
    """Resolved settings. Each default here leaves its step out."""

    detrend: Detrend = 0
    high_pass: float | None = None
    low_pass: float | None = None
    smoothing_fwhm: float | None = None
    dummy_volumes: int | Literal["auto"] = 0
    scale_voxels: bool = False

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """From the fields of a resolved spec, or from those that a result recorded."""
        return cls(**{f.name: settings[f.name] for f in fields(cls) if f.name in settings})

    def list_filtered_cosines(self, length: int, interval: float | None) -> list[int]:
        """The removed DCT-II basis functions. Index k has k / (2 x length x interval) hertz."""
        if not (self.high_pass or self.low_pass):
            return []
        assert interval
        slow, fast = (
            floor(2 * length * interval * cutoff + 1e-9) if cutoff else default
            for cutoff, default in [(self.high_pass, 0), (self.low_pass, length)]
        )
        return [*range(1, min(slow + 1, length)), *range(fast + 1, length)]

    def count_free_rows(self, run: Run) -> int:
        """An upper bound on the rank of a run once it is preprocessed."""
        length = run.length - (0 if self.dummy_volumes == "auto" else self.dummy_volumes)
        if length < 1:
            return 0
        cosine_count = len(self.list_filtered_cosines(length, run.interval))
        return max(length - cosine_count - trend_size(Rows(count=length), self.detrend), 0)

    def count_free_dimensions(self, rows: Rows) -> int:
        if rows.kind != "time":
            return rows.count - trend_size(rows, self.detrend)
        return sum(map(self.count_free_rows, rows.runs))

    def format_rank_settings(self) -> str:
        """The settings that lower the rank, for a message."""
        names = ("high_pass", "low_pass", "dummy_volumes")
        values = {name: getattr(self, name) for name in names}
        used = [f"{name}={v:g}" for name, v in values.items() if v and v != "auto"]
        return ", ".join([f"detrend={self.detrend}", *used])

    def check(self, rows: Rows, columns: Columns) -> None:
        """Refuse settings that do not apply to this layout."""
        if self.smoothing_fwhm:
            _check_voxel_size(columns)
        cutoffs = {"high_pass": self.high_pass, "low_pass": self.low_pass}
        dummy_count = 0 if self.dummy_volumes == "auto" else self.dummy_volumes
        for name, value in (cutoffs | {"dummy_volumes": dummy_count}).items():
            if value and rows.kind != "time":
                raise InvalidInput(
                    f"{name}: this applies to time series, but the rows are {rows.kind}. Read a "
                    "matrix or table as a time series with repetition_time= or runs=."
                )
        for run in rows.runs if rows.kind == "time" else []:
            for name, cutoff in cutoffs.items():
                _check_cutoff(name, cutoff, run)
            if dummy_count >= run.length:
                raise InvalidInput(
                    f"dummy_volumes: {dummy_count} leave none of the {run.length} volumes of "
                    f"{run.name}."
                )
        if self.high_pass and self.low_pass and self.high_pass >= self.low_pass:
            raise InvalidInput(
                f"low_pass: {self.low_pass:g} Hz is not above high_pass={self.high_pass:g} Hz, so "
                "no frequency is left."
            )


PREPROCESSING_FIELDS = frozenset(field.name for field in fields(Preprocessing))


def _fits_default_cosines(run: Run) -> bool:
    """Whether the repetition time is known, and the run is long enough for one of them."""
    interval = run.interval or 0
    return interval <= MAX_FILTERED_INTERVAL and 2 * run.length * interval * DEFAULT_HIGH_PASS >= 1


def _check_cutoff(name: str, cutoff: float | None, run: Run) -> None:
    if cutoff is None:
        return
    if run.interval is None:
        raise InvalidInput(
            f"{name}: a cutoff in hertz needs the repetition time, but neither a sidecar nor the "
            f"header of {run.name} states it. Read the data with repetition_time= in seconds."
        )
    if cutoff > 0.5 / run.interval:
        raise InvalidInput(
            f"{name}: {cutoff:g} Hz is above the Nyquist frequency of {run.name}, which is "
            f"{0.5 / run.interval:.3g} Hz at a repetition time of {run.interval:g} s."
        )


def _check_voxel_size(columns: Columns) -> None:
    if not isinstance(columns, Voxels):
        raise InvalidInput(
            f"smoothing_fwhm: this needs voxels, but the columns are {columns.noun}."
        )
    if not columns.grid.space and np.all(columns.grid.voxel_sizes == 1):
        raise InvalidInput(
            "smoothing_fwhm: a width in millimetres needs the voxel size, but the header states "
            "neither a position nor a size other than the default of 1. Correct the header."
        )


def count_drift_confounds(names: Iterable[str]) -> int:
    """Columns named as fMRIPrep and nilearn name their drift regressors."""
    return sum(bool(_DRIFT_NAME.fullmatch(name)) for name in names)


def has_drift_confounds(inputs: Inputs, confounds_per_run: bool) -> bool:
    """Whether confounds remove each run's drift. Coefficients that runs share cannot."""
    if all(dataset.layout.counts.get(DRIFT_CONFOUNDS) for dataset in inputs.data.values()):
        return True
    table = inputs.extras.get("confounds")
    names = getattr(table.columns, "names", None) if table else None
    return confounds_per_run and count_drift_confounds(names or []) > 0


def resolve_preprocessing(
    settings: Mapping[str, Any], dataset: Dataset, drifts_removed: bool, degree: Degree = 2
) -> Preprocessing:
    """Replace each "auto" of a spec's fields that the layout decides, and check the outcome.

    `degree` is that of the default polynomial for runs that the default cosines do not fit.
    """
    rows, steps = dataset.rows, Preprocessing.from_settings(settings)
    is_series = rows.kind == "time"
    if settings["scale_voxels"] is True and not is_series:
        raise InvalidInput(
            f"scale_voxels: this applies to time series, not to rows of {rows.kind}."
        )
    steps = replace(steps, scale_voxels=is_series and bool(settings["scale_voxels"]))
    if settings["detrend"] == "auto":
        if not is_series:
            steps = replace(steps, detrend="none" if rows.kind in ("plain", "tensor") else 0)
        elif drifts_removed or max(run.length for run in rows.runs) < MIN_DETRENDED_LENGTH:
            steps = replace(steps, detrend=0)
        elif steps.high_pass or all(map(_fits_default_cosines, rows.runs)):
            steps = replace(steps, detrend=0, high_pass=steps.high_pass or DEFAULT_HIGH_PASS)
        else:
            steps = replace(steps, detrend=degree)
    steps.check(rows, dataset.columns)
    return steps
