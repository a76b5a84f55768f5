"""The light half of a method: its settings, and the checks that need only shapes."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from unbraid_compute.data.dataset import Inputs, Layout
from unbraid_compute.data.join import join_rows
from unbraid_compute.data.subsets import take_rows
from unbraid_compute.model import Typed, validating

if TYPE_CHECKING:
    from unbraid_compute.methods.solver import Solver

Variation = Literal["start", "bootstrap"]
"""What differs between reruns: the random start, or a bootstrap of the samples."""


@dataclass(frozen=True)
class Criterion:
    """What ranks the points of a grid."""

    key: str
    """Its name among the figures of `Solver.score`, which by default are the summary's."""
    best: Literal["lowest", "highest"] = "lowest"


class Spec(Typed):
    """Subclasses live in `methods/<name>/spec.py`, which imports only pydantic and numpy."""

    method: str

    title: ClassVar[str]
    """The method's name in prose."""
    citations: ClassVar[tuple[str, ...]] = ()
    extras: ClassVar[tuple[str, ...]] = ()
    """The inputs that it takes beside `data`: "confounds", "covariates"."""
    nuisance_role: ClassVar[str] = "confounds"
    """The one among `extras` that is regressed out of the data."""
    subject_row_kinds: ClassVar[tuple[str, ...]] = ()
    """The kinds of rows that are subjects to this method, so that reruns can resample them."""
    source: ClassVar[str | None] = None
    """The kind of source that bare paths are read as. By default their endings decide."""
    solver_path: ClassVar[str]
    """The solver class as "module:Class", relative to the spec's folder."""
    fit_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that `Solver.prepare` never reads. Grid points that differ only in these share
    one preparation. A field that is left out costs time; one wrongly listed gives wrong results."""

    def resolve(self, inputs: Inputs) -> Self:
        """Fill in the defaults that depend on the data, and refuse what the layouts rule out.

        This runs at submission, so it must not read any values.
        """
        return self

    def memory(self, inputs: Inputs) -> int:
        """A generous estimate of the bytes that the largest task needs, from shapes alone."""
        return 4 * inputs.size

    def preparation_key(self) -> str:
        """Resolved specs with equal keys share a preparation.

        Override it where the fields that `prepare` reads depend on other settings.
        """
        return self.model_dump_json(exclude=set(self.fit_fields))

    def criterion(self, varied: frozenset[str]) -> Criterion | None:
        """What ranks a grid over the fields `varied`, asked of each resolved point.

        None where no figure is comparable across those fields. Only stability can then rank them.
        """
        return None

    def variations(self) -> tuple[Variation, ...]:
        """What `Solver.rerun` can vary under these resolved settings. The first is the default.

        List only what really changes the fit. Other ensembles are refused at submission, since
        they would report perfect stability.
        """
        return ()

    def count_subjects(self, inputs: Inputs) -> int:
        """How many independent subjects reruns can draw from. 0 if the rows are no subjects."""
        kinds = {dataset.rows.kind for dataset in inputs.data.values()}
        if not kinds or not kinds <= set(self.subject_row_kinds):
            return 0
        datasets = self._select_fitted(inputs).all
        return join_rows({name: dataset.rows for name, dataset in datasets.items()}).rows.count

    def take_subjects(self, inputs: Inputs, indices: np.ndarray) -> Inputs:
        """What a fit to some of those subjects needs. No value is read."""
        return take_rows(self._select_fitted(inputs), indices)

    def check_subset(self, inputs: Inputs, subject_count: int) -> None:
        """Refuse a subset of this size if these resolved settings cannot be fitted to it."""
        self.resolve(self.take_subjects(inputs, np.arange(subject_count)))

    def _select_fitted(self, inputs: Inputs) -> Inputs:
        extras = {role: t for role, t in inputs.extras.items() if role == self.nuisance_role}
        return Inputs(inputs.data, extras)

    def describe_steps(self, inputs: Inputs, summary: dict[str, Any]) -> list[str]:
        """For the methods paragraph: a sentence on each step that this resolved spec applied."""
        return []

    def list_unused_fields(
        self, layouts: Mapping[str, Layout], summary: dict[str, Any]
    ) -> set[str]:
        """The fields that had no part in a result, which its methods paragraph leaves out."""
        return set()

    def replace(self, **changes: Any) -> Self:
        """A validated copy with other settings."""
        with validating(type(self).__name__):
            return self.model_validate(self.model_dump() | changes)

    @classmethod
    def solver_class(cls) -> "type[Solver[Any, Any, Any]]":
        module, name = cls.solver_path.split(":")
        return getattr(import_module(f"{cls.__module__.rpartition('.')[0]}.{module}"), name)

    def solver(self) -> "Solver[Any, Any, Any]":
        return self.solver_class()(self)
