"""Everything about a job but its data."""

import re
from typing import Self

from pydantic import Field, model_validator

from unbraid_compute import limits
from unbraid_compute.data.dataset import Inputs
from unbraid_compute.errors import InvalidInput
from unbraid_compute.methods import AnySpec
from unbraid_compute.methods.spec import Criterion, Spec
from unbraid_compute.model import Model
from unbraid_compute.numerics.ensemble_sizes import ensemble_memory
from unbraid_compute.plans.settings import AnyGrid, AnyReruns, Grid, Reruns, describe

MODALITY = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"

MIN_SPLIT_SUBJECTS = 4
RERUNS_TO_RANK = 5
"""For a grid that only stability can rank, if it has no reruns of its own."""


class Recipe(Model):
    """A method, a plan and a seed."""

    spec: AnySpec
    """The method and its settings. `GET /v1/methods` lists them."""
    seed: int = Field(0, ge=0, lt=2**63)
    """The same spec, data and seed give the same result."""
    grid: AnyGrid = None
    """A grid search: the values to try by field of the spec, or a plan with more settings."""
    reruns: AnyReruns = None
    """An ensemble: the number of fits, or a plan with more settings. With a grid, of each point."""

    @model_validator(mode="after")
    def _check_plan(self) -> Self:
        fields = [name for name in type(self.spec).model_fields if name != "method"]
        for name in self.grid.values if self.grid else ():
            if name not in fields:
                raise ValueError(
                    f"grid: {type(self.spec).__name__} has no field {name[:60]!r} to vary. "
                    f"Its fields are {', '.join(fields)}."
                )
        if self.fits > limits.FITS:
            raise ValueError(
                f"grid: points times reruns are {self.fits:,} fits, above the limit of "
                f"{limits.FITS:,}. Ask for fewer of either."
            )
        return self

    @property
    def fits(self) -> int:
        """Grid points times reruns. Ask a resolved recipe, since `resolve` may add reruns."""
        return (self.grid.size if self.grid else 1) * (self.reruns.count if self.reruns else 1)

    def resolve(self, inputs: Inputs) -> Self:
        """Refuse all that the layouts rule out, and fill in the defaults that depend on them.

        The spec of a grid stays as it was given, since each point fills in its own defaults.
        """
        self._check_inputs(inputs)
        specs, grid, reruns = self.specs(inputs), self.grid, self.reruns
        if grid:
            grid, reruns = _ranked(grid, reruns, specs)
        if reruns:
            reruns = _varying(reruns, specs, grid, inputs)
        spec = self.spec if grid else specs[0]
        return self.model_copy(update={"spec": spec, "grid": grid, "reruns": reruns})

    def specs(self, inputs: Inputs) -> list[Spec]:
        """The resolved spec of each grid point, or the only one."""
        if not self.grid:
            return [self.spec.resolve(inputs)]
        specs = []
        for point in self.grid.points():
            try:
                specs.append(self.spec.replace(**point).resolve(inputs))
            except InvalidInput as error:
                raise InvalidInput(f"grid: at {describe(point)}: {error}") from None
        return specs

    def memory(self, inputs: Inputs) -> int:
        """Bytes that the largest task of this resolved recipe needs."""
        specs = self.specs(inputs) if self.grid else [self.spec]
        return max(spec.memory(inputs) + self._ensemble_memory(spec, inputs) for spec in specs)

    def _ensemble_memory(self, spec: Spec, inputs: Inputs) -> int:
        if not self.reruns or not (solver := spec.solver_class()).has("maps"):
            return 0
        most = max(component_counts(spec))
        has_basis = solver.has("basis") and not self.reruns.varies_subjects
        return sum(
            ensemble_memory(self.reruns.count, most, dataset.columns.count, has_basis)
            for dataset in inputs.data.values()
        )

    def _check_inputs(self, inputs: Inputs) -> None:
        for name in inputs.data:
            if (
                not (isinstance(name, str) and re.fullmatch(MODALITY, name))
                or name in inputs.extras
            ):
                raise InvalidInput(
                    f"data: {name!r} cannot name a modality. Use letters, digits, - and _."
                )
        for role in inputs.extras:
            if role not in self.spec.extras:
                raise InvalidInput(f"{role}: {type(self.spec).__name__} takes no {role}.")


def component_counts(spec: Spec) -> list[int]:
    """Of each modality. A number that the data will decide, or none, counts as 100."""
    given = getattr(spec, "components", None)
    given = list(given.values()) if isinstance(given, dict) else given
    counts = given if isinstance(given, list | tuple) else [given]
    return [count if isinstance(count, int) else 100 for count in counts]


def criterion_of(grid: Grid, specs: list[Spec]) -> Criterion | None:
    """The criterion that all points share."""
    varied = frozenset(name for name, values in grid.values.items() if len(values) > 1)
    criteria = {spec.criterion(varied) for spec in specs}
    return criteria.pop() if len(criteria) == 1 else None


def _ranked(grid: Grid, reruns: Reruns | None, specs: list[Spec]) -> tuple[Grid, Reruns | None]:
    """Settle what ranks the points. "auto" remains only where nothing does."""
    rank_by, criterion = grid.rank_by, criterion_of(grid, specs)
    if rank_by == "auto":
        if not (reruns or criterion) and (grid.keep_fits or grid.size == 1):
            return grid, None
        rank_by = "criterion" if criterion and not reruns else "stability"
    can_rerun = all(spec.variations() for spec in specs)
    if not criterion and (rank_by == "criterion" or not (reruns or can_rerun)):
        raise InvalidInput(
            f"grid: {type(specs[0]).__name__} has no criterion that compares fits across "
            f"{', '.join(grid.values)}. {'Rank by stability, or use' if can_rerun else 'Use'} "
            "Grid(..., keep_fits=True) to get every fit without a ranking."
        )
    if rank_by == "stability":
        reruns = reruns or Reruns(count=RERUNS_TO_RANK)
    return grid.model_copy(update={"rank_by": rank_by}), reruns


def _varying(reruns: Reruns, specs: list[Spec], grid: Grid | None, inputs: Inputs) -> Reruns:
    """Settle what varies, which must vary at every point."""
    vary = reruns.vary
    if vary == "auto" or reruns.varies_subjects:
        obstacle = next(filter(None, (_explain_unsplittable(s, inputs) for s in specs)), None)
        if not obstacle:
            count = reruns.count + (reruns.count % 2 if vary == "split_half" else 0)
            vary = "subjects" if vary == "auto" else vary
            return reruns.model_copy(update={"vary": vary, "count": count})
        if reruns.varies_subjects:
            raise InvalidInput(f'reruns: vary="{vary}" fits halves of the subjects, but {obstacle}')
    if vary == "auto":
        shared = [way for way in specs[0].variations() if all(way in s.variations() for s in specs)]
        vary = shared[0] if shared else "start"
    wanted = {"start", "bootstrap"} if vary == "both" else {vary}
    for index, spec in enumerate(specs):
        if missing := sorted(wanted - set(spec.variations())):
            where = f"at {describe(grid.points()[index])}" if grid else "with these settings"
            name = type(spec).__name__
            raise InvalidInput(
                f"reruns: {name} cannot vary its {missing[0]} {where}. "
                f'Use vary="{spec.variations()[0]}".'
                if spec.variations()
                else f"reruns: nothing varies between fits of {name} {where}, so an ensemble "
                "would report perfect stability. Change the settings, or leave reruns out."
            )
    return reruns.model_copy(update={"vary": vary})


def _explain_unsplittable(spec: Spec, inputs: Inputs) -> str | None:
    """Why half of the subjects cannot be fitted, or None if they can."""
    subject_count = spec.count_subjects(inputs)
    if not subject_count:
        return 'the rows are not subjects. If they are, read them with rows="subjects" or IDs.'
    if subject_count < MIN_SPLIT_SUBJECTS:
        return f"there are {subject_count}, and at least {MIN_SPLIT_SUBJECTS} are needed."
    try:
        spec.check_subset(inputs, subject_count // 2)
    except InvalidInput as error:
        return f"{subject_count // 2} subjects are refused: {error}"
    return None
