"""The same job again, from a result's provenance."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from unbraid_compute import __version__
from unbraid_compute.data.dataset import Dataset, Inputs
from unbraid_compute.data.listing import listed
from unbraid_compute.data.matrix import Array, fingerprint
from unbraid_compute.errors import InvalidInput
from unbraid_compute.model import validating
from unbraid_compute.plans.execute import execute
from unbraid_compute.plans.recipe import Recipe
from unbraid_compute.results.result import Result
from unbraid_compute.sources.reading import as_dataset, by_modality
from unbraid_compute.threads import on_threads


def rerun(result: Result, data: Any, extras: dict[str, Any], threads: int | None) -> Result:
    provenance, modalities = result.provenance, by_modality(data)
    settings = {name: value for name, value in provenance.items() if name in Recipe.model_fields}
    if "spec_as_given" in provenance:  # In a grid search, "spec" is that of the best point.
        settings["spec"] = provenance["spec_as_given"]
    with validating("The result's provenance"):
        recipe = Recipe.model_validate(settings)
    extras = {role: value for role, value in extras.items() if value is not None}
    recorded = provenance["inputs"]
    if sorted(given := [*modalities, *extras]) != sorted(recorded):
        raise InvalidInput(
            f"The job's inputs were: {', '.join(recorded) or 'none'}. "
            f"These were given: {', '.join(given) or 'none'}."
        )

    def same(values: dict[str, Any], kind: str | None = None) -> dict[str, Dataset]:
        """In the recorded order, since settings that are lists follow that of the modalities."""
        return {
            name: _verified(name, as_dataset(values[name], kind), identity)
            for name, identity in recorded.items()
            if name in values
        }

    with on_threads(threads):
        repeated = execute(recipe, Inputs(same(modalities, recipe.spec.source), same(extras)))
    if note := _describe_differences(result, repeated):
        repeated.summary["notes"].append(note)
        warnings.warn(note, stacklevel=3)
    return repeated


def _describe_differences(original: Result, repeated: Result) -> str | None:
    """What differs from a result of another release, and which settings that release lacked."""
    version = original.provenance["versions"]["unbraid"]
    if version == __version__:
        return None
    names = [name for name in original.arrays if name not in original.provenance.get("added", [])]
    changed = [
        name
        for name in names
        if name not in repeated.arrays
        or not _are_close(original.arrays[name], repeated.arrays[name])
    ]
    if not changed:
        return None
    recorded = original.provenance["spec"]
    unused = repeated.spec.list_unused_fields(repeated.layouts, repeated.summary)
    new_defaults = [
        f"{name}={value!r}"
        for name, value in repeated.provenance["spec"].items()
        if name not in recorded and name not in unused and value is not None
    ]
    cause = f" The defaults {', '.join(new_defaults)} are new since then." if new_defaults else ""
    return (
        f"This rerun with unbraid {__version__} differs from the result of {version} in "
        f"{listed(changed, 5)}.{cause} The recorded settings were kept, even where their defaults "
        "have changed; a new job gets the current ones. The changelog lists what changed."
    )


def _are_close(first: Array, second: Array) -> bool:
    """Equal but for what another library's rounding can change in a converged fit."""
    old, new = np.asarray(first, float), np.asarray(second, float)
    tolerance = 1e-3 * np.abs(old[np.isfinite(old)]).max(initial=0)
    return old.shape == new.shape and np.allclose(old, new, 0, tolerance, equal_nan=True)


def _verified(name: str, dataset: Dataset, recorded: dict[str, Any]) -> Dataset:
    digest = fingerprint(dataset.values)
    labels = dataset.layout.fingerprint()
    intervals = dataset.rows.list_intervals()
    same_intervals = intervals == recorded.get("repetition_times", intervals)
    if (
        digest == recorded["hash"]
        and labels == recorded.get("labels_hash", labels)
        and same_intervals
    ):
        return replace(dataset, fingerprint=digest)
    now = f"{dataset.shape} of {dataset.values.dtype.name}"
    then = f"{tuple(recorded['shape'])} of {recorded['dtype']}"
    difference = "its values differ" if now == then else f"it is {now}, and was {then}"
    if digest == recorded["hash"]:
        difference = "its values are the same, but its IDs, runs, names or categories differ"
        if not same_intervals:
            difference = (
                f"its repetition times are {intervals}, and were {recorded['repetition_times']}"
            )
    raise InvalidInput(
        f"{name} is not the input that this result was made from: {difference}. Read the same "
        "files with the same mask and options, or start a new job with `run(result.spec, ...)`."
    )
