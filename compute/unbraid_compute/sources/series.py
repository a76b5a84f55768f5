"""Options that declare the runs and the repetition time of a time series."""

from collections import Counter
from dataclasses import replace
from itertools import accumulate, groupby
from math import isclose
from typing import Annotated, Any

import numpy as np
from pydantic import Field, field_validator

from unbraid_compute import limits
from unbraid_compute.data.dataset import Dataset
from unbraid_compute.data.rows import Rows, Run
from unbraid_compute.errors import InvalidInput
from unbraid_compute.model import Model

_Seconds = Annotated[float, Field(gt=0, le=limits.REPETITION_TIME)]
_Label = int | Annotated[str, Field(max_length=200)]


class SeriesOptions(Model):
    """What a file of time series may not state itself."""

    repetition_time: (
        _Seconds | Annotated[list[_Seconds | None], Field(max_length=limits.FILES)] | None
    ) = None
    """Seconds between time points: one value, or one per file. For images, the default comes from
    the BIDS sidecar, or else from a header that states its time unit."""
    runs: Annotated[list[_Label], Field(min_length=1, max_length=1_000_000)] | None = None
    """Runs that are joined in a file: their lengths, or the run label of each time point."""

    @field_validator("repetition_time", "runs", mode="before")
    @classmethod
    def _convert_array(cls, value: Any) -> Any:
        return np.asarray(value).tolist() if hasattr(value, "__array__") else value

    def declare_series(self, dataset: Dataset) -> Dataset:
        """The dataset with these options in its layout. Plain rows become one run."""
        if self.repetition_time is None and self.runs is None:
            return dataset
        rows, notes = dataset.rows, dataset.layout.notes
        if rows.kind not in ("plain", "time"):
            field = "repetition_time" if self.runs is None else "runs"
            raise InvalidInput(
                f"{field}: this applies to time series, but the rows are {rows.kind}. "
                'Pass rows="time".'
            )
        runs = rows.runs or [Run(name="data", length=rows.count)]
        if self.repetition_time is not None:
            stated = _set_repetition_times(runs, self.repetition_time)
            runs, notes = stated, notes + _describe_conflicts(runs, stated)
        if self.runs is not None:
            runs = _split_runs(runs, self.runs)
        layout = dataset.layout.model_copy(update={"rows": Rows.of_runs(runs), "notes": notes})
        return replace(dataset, layout=layout)


def _set_repetition_times(runs: list[Run], seconds: float | list[float | None]) -> list[Run]:
    times = seconds if isinstance(seconds, list) else [seconds]
    times = times[:1] * len(runs) if len(set(times)) == 1 else times
    if len(times) != len(runs):
        raise InvalidInput(f"repetition_time: there are {len(times)} values for {len(runs)} files.")
    return [
        run.model_copy(update={"interval": time or run.interval})
        for run, time in zip(runs, times, strict=True)
    ]


def _describe_conflicts(header_runs: list[Run], stated_runs: list[Run]) -> list[str]:
    conflicts = [
        f"The repetition time of {header.name} was taken to be {stated.interval:g} s, although "
        f"its header states {header.interval:g} s."
        for header, stated in zip(header_runs, stated_runs, strict=True)
        if header.interval
        and stated.interval
        and not isclose(header.interval, stated.interval, rel_tol=0.01)
    ]
    if len(conflicts) > 1:
        return [f"{conflicts[0]} {len(conflicts) - 1:,} more headers were overridden."]
    return conflicts


def _split_runs(files: list[Run], declared: list[int | str]) -> list[Run]:
    """`declared` covers the rows of all files in order."""
    row_count = sum(file.length for file in files)
    if len(declared) == row_count:
        labels = declared
    elif all(isinstance(length, int) and length > 0 for length in declared):
        lengths = [int(length) for length in declared]
        if sum(lengths) != row_count:
            raise InvalidInput(
                f"runs: the {len(lengths)} lengths add up to {sum(lengths)}, but there are "
                f"{row_count} time points. Give lengths with that sum, or {row_count} labels."
            )
        if crossed := {*accumulate(f.length for f in files)} - {*accumulate(lengths)}:
            raise InvalidInput(f"runs: a file ends inside a run, after time point {min(crossed)}.")
        labels = [index for index, length in enumerate(lengths, 1) for _ in range(length)]
    else:
        raise InvalidInput(f"runs: there are {len(declared)} labels for {row_count} time points.")

    runs = []
    for file, span in zip(files, Rows.of_runs(files).spans(), strict=True):
        groups = [(str(label), len(list(members))) for label, members in groupby(labels[span])]
        label, occurrences = Counter(label for label, _ in groups).most_common(1)[0]
        if occurrences > 1:
            raise InvalidInput(
                f"runs: the time points labelled {label!r} in {file.name} are not consecutive. "
                "Give run labels, not condition labels."
            )
        for label, length in groups:
            name = f"{file.name}_run-{label.removeprefix('run-')}"
            name = label if label.startswith("sub-") else name
            runs.append(Run(name=name, length=length, interval=file.interval))
    return runs
