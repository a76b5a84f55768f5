"""A study as runs and subjects. Nothing here reads a value."""

import re
from collections import Counter
from collections.abc import Iterable

from unbraid_compute.data.dataset import Dataset, Inputs, Layout
from unbraid_compute.data.matrix import Stacked
from unbraid_compute.data.rows import Rows, Run
from unbraid_compute.errors import InvalidInput

_PERSON = re.compile(r"sub-[^_]+(_ses-[^_]+)?")


def study_of(inputs: Inputs) -> Dataset:
    """The one dataset of runs, which may have come as a dict with a matrix per subject."""
    if len(inputs.data) < 2:
        if (rows := inputs.only.rows).kind != "time":
            raise InvalidInput(
                f"data: group ICA needs time series, but the {rows.count} rows are {rows.kind}. "
                "Give a 4-D image per run, or a dict with a matrix per subject. For one map per "
                "subject, use ICA."
            )
        return inputs.only
    (leader, first), runs = next(iter(inputs.data.items())), []
    for name, dataset in inputs.data.items():
        if dataset.columns != first.columns:
            raise InvalidInput(
                f"data: {name} has other columns than {leader} ({dataset.columns.count:,} and "
                f"{first.columns.count:,}). Give images as one list, so that they share a mask."
            )
        if len(dataset.rows.runs) > 1:
            raise InvalidInput(f"data: {name} has several runs. Give all runs as one list.")
        interval = dataset.rows.runs[0].interval if dataset.rows.runs else None
        runs.append(Run(name=name, length=dataset.rows.count, interval=interval))
    values = Stacked([dataset.values for dataset in inputs.data.values()])
    return Dataset(
        values, Layout(rows=Rows.of_runs(runs), columns=first.columns, space=first.layout.space)
    )


def subjects_of(rows: Rows) -> dict[str, list[int]]:
    """The runs of each subject. Only a BIDS subject, and session, in their names joins runs."""
    subjects: dict[str, list[int]] = {}
    times = Counter(run.name for run in rows.runs)
    for index, run in enumerate(rows.runs):
        own = run.name if times[run.name] == 1 else f"{run.name}#{index}"
        person = _PERSON.match(run.name)
        subjects.setdefault(person[0] if person else own, []).append(index)
    return subjects


def group_by_person(subjects: Iterable[str]) -> list[list[str]]:
    """Sessions of one person count as subjects of their own, but must be resampled together."""
    people: dict[str, list[str]] = {}
    for name in subjects:
        people.setdefault(name.partition("_")[0] if _PERSON.match(name) else name, []).append(name)
    return list(people.values())
