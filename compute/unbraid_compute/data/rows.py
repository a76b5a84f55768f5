"""What the rows of a dataset are."""

from collections import Counter
from itertools import accumulate, pairwise
from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from unbraid_compute.model import Model


class Run(Model):
    """Consecutive time points from one recording."""

    name: str
    length: PositiveInt
    interval: float | None = Field(None, gt=0)
    """Seconds between time points, if the file states it."""


class Rows(Model):
    """Subjects or measures with IDs, time points grouped into runs, or just rows."""

    kind: Literal["plain", "subjects", "time", "measures", "tensor"] = "plain"
    count: PositiveInt
    ids: list[str] | None = None
    runs: list[Run] = Field(default_factory=list)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.ids is not None:
            if len(self.ids) != self.count:
                raise ValueError(f"there are {len(self.ids)} IDs for {self.count} rows")
            if repeated := [name for name, times in Counter(self.ids).items() if times > 1]:
                raise ValueError(f"these IDs occur more than once: {', '.join(repeated[:10])}")
        if (self.runs or self.kind == "time") and sum(r.length for r in self.runs) != self.count:
            raise ValueError(f"the runs do not add up to {self.count} rows")
        return self

    @classmethod
    def of_subjects(cls, ids: list[str]) -> Self:
        return cls(kind="subjects", count=len(ids), ids=ids)

    @classmethod
    def of_runs(cls, runs: list[Run]) -> Self:
        return cls(kind="time", count=sum(run.length for run in runs), runs=runs)

    def spans(self) -> list[slice]:
        """The rows of each run; all rows if there are no runs."""
        edges = accumulate([run.length for run in self.runs] or [self.count], initial=0)
        return [slice(start, stop) for start, stop in pairwise(edges)]

    def list_intervals(self) -> list[float]:
        """The distinct repetition times that the runs state, in seconds."""
        return sorted({run.interval for run in self.runs if run.interval})

    def labels(self) -> dict[str, list[str] | list[int]]:
        """Table columns that identify each row."""
        if self.ids is not None:
            return {"id": self.ids}
        if self.runs:
            return {
                "run": [run.name for run in self.runs for _ in range(run.length)],
                "volume": [index for run in self.runs for index in range(run.length)],
            }
        return {"row": list(range(self.count))}
