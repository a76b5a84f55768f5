from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from unbraid_compute.data.dataset import Inputs
from unbraid_compute.methods.mrf.approximation import DRIFT
from unbraid_compute.methods.mrf.diagnostics import mixing
from unbraid_compute.methods.mrf.estimation import Estimate, estimate
from unbraid_compute.methods.mrf.families import Tying, contrasts, describe_parameters
from unbraid_compute.methods.mrf.labels import choose_labels, decode, encode
from unbraid_compute.methods.mrf.positions import Neighbourhood, position_name
from unbraid_compute.methods.mrf.simulate import simulate_fit
from unbraid_compute.methods.mrf.spec import MRFFit
from unbraid_compute.methods.mrf.stack import PIXEL_AXES, Outcome, Stack, cells
from unbraid_compute.methods.mrf.stack_solver import Lattices, StackSolver
from unbraid_compute.methods.solver import Seed, Simulation
from unbraid_compute.results.result import Result, Table

if TYPE_CHECKING:
    from unbraid_compute.report.blocks import Block

AXES = {
    **{
        name: ["label", "neighbour_label", "position"]
        for name in ("theta", "contrasts", "contrast_errors")
    },
    "parameters": ["parameter"],
    "standard_errors": ["parameter"],
    "selected": ["position"],
    "paths": ["chain", "step", "parameter"],
    "field": PIXEL_AXES,
}
BORDER_FAMILIES = ("dif", "symmetric", "free")
"""Those with directions that only the border of a lattice determines."""


@dataclass(frozen=True)
class Prepared(Lattices):
    labels: list[int]

    def codes(self, index: int) -> np.ndarray:
        return encode(self.stack.read(self.dataset, index), self.labels)


class FitSolver(StackSolver[MRFFit, Prepared, Estimate]):
    axes = AXES

    def prepare(self, inputs: Inputs, seed: Seed) -> Prepared:
        stack = Stack.of(inputs.only)
        labels = choose_labels(stack.labels(inputs.only), self.spec.labels)
        return Prepared(stack, inputs.only, labels)

    def fit_lattice(
        self, prepared: Prepared, seed: Seed, dispersed: bool, index: int
    ) -> Estimate | str:
        self.spec.parameter_count(len(prepared.labels))
        codes, count = prepared.codes(index), len(prepared.labels)
        if codes.min() >= codes.max(where=codes < count, initial=0):
            return "The field holds fewer than two labels, so its maximum is at infinity."
        return estimate(self.spec, codes, count, seed.child(index).generator(), dispersed)

    def combine(
        self, inputs: Inputs, prepared: Prepared, fits: list[list[Estimate | str]], seed: Seed
    ) -> Result:
        result = super().combine(inputs, prepared, fits, seed)
        result.summary["labels"] = prepared.labels
        return result

    def outcome(self, prepared: Prepared, index: int, chains: tuple[Estimate, ...]) -> Outcome:
        spec, labels, codes = self.spec, prepared.labels, prepared.codes(index)
        tying = Tying.of(spec.family, len(labels), len(spec.positions))
        found, agreement = _pooled(chains) if len(chains) > 1 else (chains[0], {})
        theta = tying.expand(found.parameters)
        arrays = {
            "theta": theta,
            "parameters": found.parameters,
            "standard_errors": found.errors,
            "contrasts": contrasts(theta),
            "contrast_errors": found.contrast_errors,
            "field": decode(codes, labels),
        }
        names = ("converged", "iterations", "pixels", "log_pseudo_likelihood", "bic")
        figures = {name: getattr(found, name) for name in (*names, "effective_parameters")}
        if spec.select:
            arrays["selected"] = found.selected
            kept = np.compress(found.selected, spec.positions, axis=0)
            figures["selected_positions"] = str(Neighbourhood(kept.tolist()))
        if found.path is not None:
            arrays["paths"] = np.array([chain.path for chain in chains])
        described: Table = describe_parameters(spec.family, spec.neighbourhood, labels)
        tables = {"estimates": described | _with_intervals(found.parameters, found.errors)}
        if spec.family in BORDER_FAMILIES:
            k, b, a = np.indices(theta[1:, 1:].T.shape).reshape(3, -1) + np.array([[0], [1], [1]])
            tables["contrast_estimates"] = {
                "position": [position_name(spec.positions[own]) for own in k],
                "interaction": [f"{labels[i]},{labels[j]}" for i, j in zip(a, b, strict=True)],
            } | _with_intervals(arrays["contrasts"][a, b, k], found.contrast_errors[a, b, k])
        return Outcome(arrays, figures | agreement, tables, found.notes)

    def report(self, result: Result) -> Iterator["Block"]:
        from unbraid_compute.methods.mrf.report import fit_blocks

        return fit_blocks(result)

    @classmethod
    def simulate(cls, seed: int) -> Simulation:
        return simulate_fit(seed)


def _with_intervals(estimates: np.ndarray, errors: np.ndarray) -> Table:
    return {
        "estimate": cells(estimates),
        "standard_error": cells(errors),
        "lower_95": cells(estimates - 1.96 * errors),
        "upper_95": cells(estimates + 1.96 * errors),
    }


def _pooled(chains: tuple[Estimate, ...]) -> tuple[Estimate, dict[str, Any]]:
    """The mean of several runs of stochastic approximation, and how far they agree."""

    def mean(name: str) -> Any:
        return np.mean([getattr(chain, name) for chain in chains], axis=0)

    deviations = np.std([chain.parameters for chain in chains], axis=0, ddof=1)
    spread = float(np.nan_to_num(deviations / mean("errors")).max())
    notes = [note for chain in chains for note in chain.notes]
    if spread >= DRIFT / 2:
        notes.append("The chains disagree by more than half a standard error. Raise steps.")
    pooled = replace(
        chains[0],
        **{name: mean(name) for name in ("parameters", "errors", "contrast_errors")},
        log_pseudo_likelihood=float(mean("log_pseudo_likelihood")),
        converged=bool(mean("converged") > 0.5 and spread < DRIFT / 2),
        notes=list(dict.fromkeys(notes)),
    )
    r_hat = mixing(np.array([chain.path for chain in chains])).r_hat.max()
    return pooled, {"r_hat": cells(r_hat), "spread_in_errors": spread}
