"""Running a job here, with no server."""

from typing import Any

from unbraid.progress import stage_bar
from unbraid_compute.data.dataset import Inputs
from unbraid_compute.methods.spec import Spec
from unbraid_compute.plans.preview import Inspection, Preview, inspection, preview
from unbraid_compute.plans.recipe import Recipe
from unbraid_compute.results.result import Result
from unbraid_compute.sources.reading import as_dataset, by_modality
from unbraid_compute.threads import on_threads


def run(
    spec: Spec,
    data: Any = None,
    *,
    seed: int = 0,
    grid: Any = None,
    reruns: Any = None,
    confounds: Any = None,
    covariates: Any = None,
    threads: int | None = None,
    progress: bool = True,
) -> Result:
    """Fit `spec` to `data` in this process.

    `data` is a matrix (rows x columns), a path, a source such as `images(...)`, a dataset, or a
    dict of these by modality. `grid` maps fields of the spec to the values to try, and `reruns` is
    the size of an ensemble. The result does not depend on `threads`, which defaults to all cores.
    """
    from unbraid_compute.plans.execute import execute

    recipe = Recipe(spec=spec, seed=seed, **given(grid=grid, reruns=reruns))
    with stage_bar(spec.method, progress) as show, on_threads(threads, show):
        return execute(recipe, _read(spec, data, confounds, covariates))


def dry_run(
    spec: Spec, data: Any = None, *, confounds: Any = None, covariates: Any = None, **plan: Any
) -> Preview:
    """Check the arguments of `run` and show what is understood of them, without fitting."""
    recipe = Recipe(spec=spec, **given(**plan))
    with on_threads():
        return preview(recipe, _read(spec, data, confounds, covariates))


def inspect(data: Any) -> Inspection:
    """What is understood of some data: its shape, its IDs, and what is left out."""
    with on_threads():
        return inspection(as_dataset(data))


def _read(spec: Spec, data: Any, confounds: Any, covariates: Any) -> Inputs:
    extras = given(confounds=confounds, covariates=covariates)
    return Inputs(
        {name: as_dataset(value, spec.source) for name, value in by_modality(data).items()},
        {role: as_dataset(value) for role, value in extras.items()},
    )


def given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}
