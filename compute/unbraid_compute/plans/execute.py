"""The driver of a job."""

import platform
from functools import cache
from importlib.metadata import version
from typing import Any

from unbraid_compute import __version__, tasks
from unbraid_compute.data.dataset import Dataset, Inputs
from unbraid_compute.data.matrix import fingerprint
from unbraid_compute.methods.solver import Seed
from unbraid_compute.methods.spec import Spec
from unbraid_compute.plans.grid import search
from unbraid_compute.plans.jobs import create_job
from unbraid_compute.plans.recipe import Recipe
from unbraid_compute.plans.single import PREPARE, require_finite
from unbraid_compute.results.result import Result

MAX_READING_STEPS = 20
"""Of the readers' notes, those that the methods paragraph repeats."""


def execute(recipe: Recipe, inputs: Inputs) -> Result:
    recipe = recipe.resolve(inputs)
    spec, seed = recipe.spec, Seed(recipe.seed)
    if recipe.grid:
        result, spec = search(recipe, inputs)
    else:
        prepared = spec.solver().prepare(inputs, seed.child(PREPARE))
        job = create_job(spec, recipe.reruns, inputs, prepared, seed)
        fit: Any = job.fit()
        result = job.finish(fit)
    require_finite(result)
    return _complete(result, recipe, spec, inputs)


def _complete(result: Result, recipe: Recipe, spec: Spec, inputs: Inputs) -> Result:
    """Add what every result has. `spec` is the one that gave its arrays."""
    for name, array in result.arrays.items():
        axes = [f"{name}/axis_{axis}" for axis in range(len(array.shape))]
        result.dimensions.setdefault(name, axes)
    notes = [
        f"{name}: {note}" if len(inputs.all) > 1 else note
        for name, dataset in inputs.all.items()
        for note in dataset.layout.notes
    ]
    reading = dict.fromkeys(note for data in inputs.all.values() for note in data.layout.notes)
    steps = [*list(reading)[:MAX_READING_STEPS], *spec.describe_steps(inputs, result.summary)]
    if not result.summary["converged"]:
        notes.insert(0, "The fit did not converge, so its numbers should not be relied on.")
    result.summary["notes"] = [*notes, *result.summary.get("notes", [])]
    result.provenance = recipe.model_dump(mode="json")
    if recipe.grid:
        result.provenance["spec_as_given"] = result.provenance["spec"]
    result.provenance |= {
        "spec": spec.model_dump(mode="json"),
        "steps": steps,
        "regressed_out": _list_removed_columns(spec, inputs),
        "inputs": {name: _identify(dataset) for name, dataset in inputs.all.items()},
        "versions": dict(_versions()),
        "blas_threads_per_task": 1,
    }
    return result


def _list_removed_columns(spec: Spec, inputs: Inputs) -> list[str]:
    """The named columns that were regressed out across subjects."""
    table = inputs.extras.get(spec.nuisance_role)
    if table is None or any(dataset.rows.kind == "time" for dataset in inputs.data.values()):
        return []
    return getattr(table.columns, "names", None) or []


def _identify(dataset: Dataset) -> dict[str, Any]:
    digest = dataset.fingerprint or tasks.call("hash", fingerprint, dataset.values)
    intervals = dataset.rows.list_intervals()
    return ({"repetition_times": intervals} if intervals else {}) | {
        "shape": list(dataset.shape),
        "dtype": dataset.values.dtype.name,
        "hash": digest,
        "labels_hash": dataset.layout.fingerprint(),
    }


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "scipy", "numba")}
    return {"unbraid": __version__, "python": platform.python_version(), **libraries}
