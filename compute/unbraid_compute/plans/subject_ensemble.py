"""An ensemble over halves of the subjects. It describes the fit to all of them.

Two random halves, which overlap, differ about as much as two independent studies of the full size
would. Unlike a bootstrap they hold no subject twice, whose noise would pass for a component.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.methods.solver import Maps, Solver
from unbraid_compute.numerics import consensus
from unbraid_compute.plans.agreement import Agreement, Trace, agree
from unbraid_compute.plans.ensemble import (
    BOOTSTRAP,
    Ensemble,
    EnsembleJob,
    Outcome,
    add_ensemble,
    collect_outcomes,
    summarize_dice,
)
from unbraid_compute.plans.failure import Failure, attempt
from unbraid_compute.plans.overlap import Overlap
from unbraid_compute.plans.single import FINISH, FIT, PREPARE
from unbraid_compute.results.result import Result


@dataclass(frozen=True)
class SubjectEnsembleJob(EnsembleJob):
    """Its ensemble keeps one fit, which is that of a job without reruns."""

    def fit(self) -> Ensemble:
        fit = self.solver.fit(self.prepared, self.seed.child(FIT).child(0))
        references = tasks.call("fit", self._sketch_maps, fit)
        counts = {prefix: points.shape[0] for prefix, points in references.items()}
        fit_subset = partial(attempt, self._fit_subset, counts)
        attempts = tasks.map("rerun", fit_subset, range(self.plan.count))
        if self.plan.vary == "split_half":
            attempts = _drop_incomplete_pairs(attempts)
        outcomes, table, summary = collect_outcomes(attempts)
        agreements = {
            prefix: self._measure_agreement([o.traces[prefix] for o in outcomes], reference)
            for prefix, reference in references.items()
        }
        summary |= summarize_dice(agreements)
        summary["converged"] = self.solver.converged(fit)
        return Ensemble([fit], table, summary, agreements=agreements)

    def finish(self, ensemble: Ensemble) -> Result:
        (fit,) = ensemble.fits
        result = self.solver.finish(self.inputs, self.prepared, fit, self.seed.child(FINISH))
        maps = tasks.call("finish", _compute_sources, self.solver, self.prepared, fit)
        for prefix, agreement in ensemble.agreements.items():
            agreement.add_to(result, prefix, maps[prefix], None)
        return add_ensemble(result, ensemble)

    def _sketch_maps(self, fit: Any) -> Maps:
        sources = _compute_sources(self.solver, self.prepared, fit)
        return {prefix: consensus.sketch(maps) for prefix, maps in sources.items()}

    def _fit_subset(self, counts: dict[str, int], index: int) -> Outcome:
        """`counts` are the numbers of components, which a subset must not choose anew."""
        spec, subjects = self.solver.spec, self._draw_subjects(index)
        limited = {prefix[:-1]: min(count, len(subjects) - 1) for prefix, count in counts.items()}
        if not isinstance(spec.components, int):
            spec = spec.replace(components=limited.get("", limited))
        solver = spec.solver()
        seed = self.seed.child(PREPARE)
        prepared = solver.prepare_subset(self.inputs, self.prepared, subjects, seed)
        fit = solver.fit(prepared, self.seed.child(FIT).child(1 + index))
        traces = {
            prefix: Trace.of(np.pad(maps, [(0, counts[prefix] - len(maps)), (0, 0)]), None, 1)
            for prefix, maps in _compute_sources(solver, prepared, fit).items()
        }
        return Outcome(None, solver.converged(fit), None, traces)

    def _draw_subjects(self, index: int) -> np.ndarray:
        """With "split_half", reruns 2i and 2i + 1 get the two halves of one shuffle."""
        shuffle, half = divmod(index, 2) if self.plan.vary == "split_half" else (index, 0)
        rng = self.seed.child(BOOTSTRAP).child(shuffle).generator()
        order = rng.permutation(self.solver.spec.count_subjects(self.inputs))
        return np.sort(np.array_split(order, 2)[half])

    def _measure_agreement(self, traces: list[Trace], reference: np.ndarray) -> Agreement:
        points = [trace.coordinates for trace in traces]
        clusters = tasks.call("cluster", consensus.assign_to_reference, points, reference)
        agreement = agree(traces, clusters, None, self.plan.matching)
        if self.plan.vary != "split_half":
            return agreement
        overlap = tasks.call("dice", _select_disjoint_pairs, agreement.overlap, len(traces))
        return replace(agreement, overlap=overlap)


def _compute_sources(solver: Solver[Any, Any, Any], prepared: Any, fit: Any) -> Maps:
    basis = solver.basis(prepared)
    return {
        prefix: maps.astype(np.float32) @ basis[prefix] if prefix in basis else maps
        for prefix, maps in solver.maps(prepared, fit).items()
    }


def _drop_incomplete_pairs(attempts: list[Outcome | Failure]) -> list[Outcome | Failure]:
    """A half whose complement failed counts as failed too."""
    return [
        other if isinstance(other := attempts[index ^ 1], Failure) else outcome
        for index, outcome in enumerate(attempts)
    ]


def _select_disjoint_pairs(overlap: Overlap, run_count: int) -> Overlap:
    first, second = np.triu_indices(run_count, 1)
    is_disjoint = first ^ 1 == second
    return Overlap(overlap.matched[:, is_disjoint], overlap.by_cluster[:, is_disjoint])
