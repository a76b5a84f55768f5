"""The potentials of one field, with their errors."""

from dataclasses import dataclass, replace

import numpy as np

from unbraid_compute.methods.mrf.approximation import DRIFT, MISFIT, approximate, path_points
from unbraid_compute.methods.mrf.families import Tying
from unbraid_compute.methods.mrf.pseudo import PseudoLikelihood
from unbraid_compute.methods.mrf.selection import select_positions
from unbraid_compute.methods.mrf.spec import MRFFit
from unbraid_compute.methods.mrf.uncertainty import Uncertainty, bic, sandwich


@dataclass(frozen=True)
class Estimate:
    """An error is NaN where the field gives none, or the position was not selected."""

    parameters: np.ndarray
    errors: np.ndarray
    contrast_errors: np.ndarray
    selected: np.ndarray
    """A mask of the positions."""
    pixels: int
    log_pseudo_likelihood: float
    bic: float
    """At the maximum of the pseudo-likelihood, whatever the estimator."""
    effective_parameters: float
    iterations: int
    converged: bool
    notes: list[str]
    path: np.ndarray | None = None
    """Of stochastic approximation: points x parameters."""


def estimate(
    spec: MRFFit, codes: np.ndarray, labels: int, rng: np.random.Generator, dispersed: bool
) -> Estimate:
    if not spec.select:
        return _estimate(spec, codes, labels, rng, dispersed)
    selected = select_positions(codes, spec.neighbourhood, spec.family, labels)
    kept = [pair for pair, keep in zip(spec.positions, selected, strict=True) if keep]
    if kept:
        found = _estimate(spec.replace(positions=kept), codes, labels, rng, dispersed)
    else:
        found = _independent(spec, int(np.count_nonzero(codes < labels)), labels)
    own = np.repeat(selected, spec.parameter_count(labels) // len(selected))

    def widened(values: np.ndarray, mask: np.ndarray, fill: float) -> np.ndarray:
        wide = np.full((*values.shape[:-1], len(mask)), fill)
        wide[..., mask] = values
        return wide

    return replace(
        found,
        parameters=widened(found.parameters, own, 0.0),
        errors=widened(found.errors, own, np.nan),
        contrast_errors=widened(found.contrast_errors, selected, np.nan),
        selected=selected,
        path=None if found.path is None else widened(found.path, own, 0.0),
    )


def _estimate(
    spec: MRFFit, codes: np.ndarray, labels: int, rng: np.random.Generator, dispersed: bool
) -> Estimate:
    positions = spec.neighbourhood
    tying = Tying.of(spec.family, labels, len(positions))
    model = PseudoLikelihood(codes, positions, tying)
    point = model.maximise()
    rough = sandwich(model, point)
    found = Estimate(
        parameters=point.parameters,
        errors=rough.errors(),
        contrast_errors=rough.contrast_errors(tying),
        selected=np.ones(len(positions), bool),
        pixels=model.pixels,
        log_pseudo_likelihood=point.value,
        bic=bic(point.value, rough.effective_parameters, model.pixels),
        effective_parameters=rough.effective_parameters,
        iterations=point.steps,
        converged=point.converged and not rough.contrasts_are_infinite(tying),
        notes=_flatness(rough, tying),
    )
    if spec.estimator == "pseudo_likelihood":
        return found

    likeliest = approximate(codes, positions, model, point, rough, spec.steps, rng, dispersed)
    notes = []
    if likeliest.drift >= DRIFT:
        notes.append("The parameters were still drifting. Raise steps.")
    if likeliest.misfit >= MISFIT:
        notes.append(
            "Fields that are simulated from the fit leave the observed statistics behind, so the "
            "model does not describe this field. Try other positions or another family."
        )
    return replace(
        found,
        parameters=likeliest.parameters,
        errors=likeliest.uncertainty.errors(),
        contrast_errors=likeliest.uncertainty.contrast_errors(tying),
        log_pseudo_likelihood=model.value(likeliest.parameters),
        iterations=likeliest.steps,
        converged=found.converged and not notes,
        notes=found.notes + notes,
        path=likeliest.path,
    )


def _independent(spec: MRFFit, pixels: int, labels: int) -> Estimate:
    """The model without positions."""
    value, nothing = float(-pixels * np.log(labels)), np.empty(0)
    simulated = spec.estimator == "stochastic_approximation"
    return Estimate(
        parameters=nothing,
        errors=nothing,
        contrast_errors=np.empty((labels, labels, 0)),
        selected=nothing,
        pixels=pixels,
        log_pseudo_likelihood=value,
        bic=bic(value, 0, pixels),
        effective_parameters=0.0,
        iterations=0,
        converged=True,
        notes=["No position was selected: the labels look independent."],
        path=np.empty((path_points(spec.steps), 0)) if simulated else None,
    )


def _flatness(uncertainty: Uncertainty, tying: Tying) -> list[str]:
    if uncertainty.contrasts_are_infinite(tying):
        return [
            "The maximum of the pseudo-likelihood is at infinity, as it is when some pairs of "
            "labels never occur. Estimates without an error only show where the search stopped. "
            "Use fewer positions, fewer labels or a smaller family."
        ]
    if uncertainty.infinite.any():
        return [
            "The maximum is at infinity in a direction that only the border of the lattice "
            "determines. Parameters without an error are arbitrary; the contrasts are sound."
        ]
    if uncertainty.unknown.any():
        return ["The field does not determine the parameters that have no error."]
    return []
