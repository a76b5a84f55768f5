"""The one mixture whose classes a result describes."""

from functools import partial
from typing import Any

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.methods.dica.features import Features
from unbraid_compute.methods.dica.pooling import fit_one
from unbraid_compute.methods.dica.spec import DICA
from unbraid_compute.methods.solver import Seed
from unbraid_compute.numerics.mixtures.em import Mixture, log_likelihood

STARTS = 5
COLUMNS = 30_000

Named = dict[str, tuple[np.ndarray, list[str]]]
"""Arrays of a result, each with the names of its axes."""


def likeliest(spec: DICA, features: Features, seed: Seed) -> Mixture:
    """A driver. A pool has no classes of its own, so the best of a few full fits stands for it."""
    count = max(min(COLUMNS, features.statistics.capacity), 50 * spec.classes)
    sample = tasks.call("classes", features.statistics.sample, count, seed.generator())
    seeds = [seed.child(index) for index in range(STARTS)]
    fits = tasks.map("classes", partial(fit_one, spec, features, [sample]), seeds)
    return max(fits, key=lambda mixture: mixture.log_likelihood)


def evidence(features: Features, mixture: Mixture) -> dict[str, Any]:
    """The log-likelihood of all columns, in the data's units, and the BIC."""
    family, columns, classes = features.family, features.statistics.columns, len(mixture.shares)
    mean = log_likelihood(family, mixture, features.statistics)
    total = float(columns * (mean - family.size * np.log(features.unit)))
    free = family.free_parameters(classes) + classes - 1
    return {"log_likelihood": total, "bic": float(free * np.log(columns) - 2 * total)}


def labels(features: Features, mixture: Mixture) -> np.ndarray:
    """Each column's most probable class."""
    scores = mixture.scores()
    best = [(scores[:, :-1] @ c + scores[:, -1:]).argmax(axis=0) for c in features.statistics]
    return np.concatenate(best).astype(np.int16)


def parameters(features: Features, mixture: Mixture) -> Named:
    """In the data's units; for measures, in normal scores."""
    own, unit = mixture.parameters, features.unit
    if features.name == "wishart":
        return {
            "class_scales": (own["scales"] * unit, ["class", "axis", "other_axis"]),
            "class_degrees_of_freedom": (own["degrees_of_freedom"], ["class"]),
        }
    if features.name == "bernoulli":
        return {"class_probabilities": (own["probabilities"], ["class", "row"])}
    if features.name == "measures":
        return {
            "class_means": (own["means"], ["class", "row"]),
            "class_covariances": (own["covariances"], ["class", "row", "other_row"]),
        }
    axis = "row" if features.axes is None else "principal_component"
    named = {
        "class_means": (own["means"] * unit, ["class", axis]),
        "class_variances": (own["variances"][0] * unit**2, [axis]),
    }
    if features.axes is not None:
        named["principal_axes"] = (features.axes, ["row", axis])
    return named


def table(features: Features, mixture: Mixture, assigned: np.ndarray) -> dict[str, list[Any]]:
    own, count = mixture.parameters, len(mixture.shares)
    columns = {
        "class": np.arange(count),
        "share": mixture.shares,
        "columns": np.bincount(assigned, minlength=count),
    }
    if features.name == "wishart":
        degrees = own["degrees_of_freedom"]
        values = np.linalg.eigvalsh(own["scales"]) * degrees[:, None] * features.unit
        columns["mean_diffusivity"] = values.mean(axis=1)
        columns["fractional_anisotropy"] = np.sqrt(1.5 * values.var(1) / np.mean(values**2, 1))
        columns["degrees_of_freedom"] = degrees
    if features.name == "bernoulli":
        columns["mean_probability"] = own["probabilities"].mean(axis=1)
    return {name: values.tolist() for name, values in columns.items()}
