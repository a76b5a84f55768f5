"""A rerun ensemble: many fits that share one preparation, and what they have in common."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.dataset import Inputs
from unbraid_compute.data.matrix import spans
from unbraid_compute.errors import InvalidInput, NumericalError
from unbraid_compute.methods.solver import Maps, Rerun, Seed, Solver
from unbraid_compute.numerics import consensus
from unbraid_compute.numerics.consensus import Clusters
from unbraid_compute.plans.agreement import Agreement, Trace, agree
from unbraid_compute.plans.failure import Failure, attempt
from unbraid_compute.plans.overlap import summarise
from unbraid_compute.plans.settings import Reruns
from unbraid_compute.plans.single import FINISH, FIT
from unbraid_compute.results.result import Result, Table

BOOTSTRAP = FINISH + 1
"""One more child of a job's seed."""
PARTIAL_SUMS = 4
"""Consensus maps without a basis are summed in this many tasks, whatever the number of reruns."""


@dataclass(frozen=True)
class Outcome:
    fit: Any
    converged: bool
    merit: float | None
    traces: dict[str, Trace]


@dataclass(frozen=True)
class Ensemble:
    """The reruns that did not fail, before they are made into a result."""

    fits: list[Any]
    table: Table
    summary: dict[str, Any]
    typical: int = 0
    agreements: dict[str, Agreement] = field(default_factory=dict)
    combined: Result | None = None
    """The result of a method that combines its own reruns."""


@dataclass(frozen=True)
class EnsembleJob:
    """The steps after the preparation, as in `SingleJob`. All are drivers."""

    solver: Solver[Any, Any, Any]
    inputs: Inputs
    prepared: Any
    seed: Seed
    plan: Reruns

    def fit(self) -> Ensemble:
        attempts = tasks.map("rerun", partial(attempt, self._rerun), range(self.plan.count))
        outcomes, table, summary = collect_outcomes(attempts)
        fits = [outcome.fit for outcome in outcomes]
        combined = self.solver.combine(self.inputs, self.prepared, fits, self.seed.child(FINISH))
        if combined is not None:
            return Ensemble([], table, summary, combined=combined)

        basis = self.solver.basis(self.prepared)
        traces = {name: [one.traces[name] for one in outcomes] for name in outcomes[0].traces}
        coordinates = {name: [trace.coordinates for trace in traces[name]] for name in traces}
        converged = np.array([outcome.converged for outcome in outcomes])
        merits = np.array([outcome.merit for outcome in outcomes], float)
        clusters = tasks.call("cluster", _cluster, coordinates, basis, converged, merits)
        agreements = {
            name: agree(traces[name], clusters[name], basis.get(name), self.plan.matching)
            for name in traces
        }
        summary |= summarize_dice(agreements)
        summary["converged"] = bool(converged.mean() > 0.5)
        return Ensemble(fits, table, summary, next(iter(clusters.values())).typical, agreements)

    def score(self, ensemble: Ensemble) -> dict[str, Any]:
        """The method's figures are those of the typical rerun."""
        if ensemble.combined is not None:
            return _merged(ensemble.combined.summary, ensemble.summary)
        fit, seed = ensemble.fits[ensemble.typical], self.seed.child(FINISH)
        own = tasks.call("score", self.solver.score, self.inputs, self.prepared, fit, seed)
        return _merged(own, ensemble.summary)

    def finish(self, ensemble: Ensemble) -> Result:
        result = ensemble.combined
        if result is None:
            maps, basis = self._consensus(ensemble), self.solver.basis(self.prepared)
            fit, seed = ensemble.fits[ensemble.typical], self.seed.child(FINISH)
            result = self.solver.finish_consensus(self.inputs, self.prepared, fit, maps, seed)
            for name, agreement in ensemble.agreements.items():
                agreement.add_to(result, name, maps[name], basis.get(name))
        return add_ensemble(result, ensemble)

    def _rerun(self, index: int) -> Outcome:
        """Rerun 0 has the seed of a single fit."""
        start, bootstrap = self.plan.vary != "bootstrap", self.plan.vary != "start"
        rerun = Rerun(
            seed=self.seed.child(FIT).child(index if start else 0),
            random_start=start,
            bootstrap=self.seed.child(BOOTSTRAP).child(index) if bootstrap else None,
        )
        fit = self.solver.rerun(self.inputs, self.prepared, rerun)
        maps = self.solver.maps(self.prepared, fit) if self.solver.has("maps") else {}
        basis = self.solver.basis(self.prepared)
        traces = {name: Trace.of(maps[name], basis.get(name), self.plan.count) for name in maps}
        # Fits to different samples cannot be compared.
        merit = None if bootstrap else self.solver.merit(fit)
        return Outcome(fit, self.solver.converged(fit), merit, traces)

    def _consensus(self, ensemble: Ensemble) -> Maps:
        mixtures = {name: one.clusters.mixture for name, one in ensemble.agreements.items()}
        count, linear = len(ensemble.fits), set(self.solver.basis(self.prepared)) >= set(mixtures)
        groups = spans(count, count if linear else -(-count // PARTIAL_SUMS))
        items = [(group.start, ensemble.fits[group]) for group in groups]
        sums = tasks.map("consensus", partial(self._mix, mixtures), items)
        return sums[0] if len(sums) == 1 else tasks.call("consensus", _total, sums)

    def _mix(self, mixtures: Maps, group: tuple[int, list[Any]]) -> Maps:
        total: dict[str, Any] = dict.fromkeys(mixtures, 0)
        for run, fit in enumerate(group[1], group[0]):
            tasks.checkpoint()
            for name, maps in self.solver.maps(self.prepared, fit).items():
                total[name] += mixtures[name][:, run].astype(maps.dtype) @ maps
        return total


def collect_outcomes(
    attempts: list[Outcome | Failure],
) -> tuple[list[Outcome], Table, dict[str, Any]]:
    """The reruns that did not fail, and the table and summary of all. Two must remain."""
    outcomes = [outcome for outcome in attempts if isinstance(outcome, Outcome)]
    if len(outcomes) < 2:
        failure = next(outcome for outcome in attempts if isinstance(outcome, Failure))
        raise failure.error(f"{len(attempts) - len(outcomes)} of {len(attempts)} reruns failed")
    return outcomes, *_tally(attempts)


def summarize_dice(agreements: dict[str, Agreement]) -> dict[str, float]:
    """A driver."""
    dice = [agreement.overlap.matched for agreement in agreements.values()]
    figures = tasks.call("dice", summarise, dice)
    return {"stability": figures.pop("mean_dice"), **figures}


def add_ensemble(result: Result, ensemble: Ensemble) -> Result:
    result.summary = _merged(result.summary, ensemble.summary)
    result.table_columns["reruns"] = ensemble.table
    return result


def _total(sums: list[Maps]) -> Maps:
    return {name: sum((one[name] for one in sums[1:]), sums[0][name]) for name in sums[0]}


def _cluster(
    coordinates: dict[str, list[np.ndarray]], basis: Maps, converged: np.ndarray, merits: np.ndarray
) -> dict[str, Clusters]:
    """All modalities are aligned to one typical rerun, which converged if any did."""
    points = {}
    for name, runs in coordinates.items():
        if len({run.shape for run in runs}) > 1:
            raise NumericalError("The reruns found different numbers of components.")
        points[name] = np.stack(runs)
        if name in basis:
            points[name] = points[name] @ consensus.covariance_root(basis[name])
    same = (np.array_equal(abs(run), abs(runs[0])) for runs in coordinates.values() for run in runs)
    # Runs that all lost every component are alike too, but their Dice of 0 misleads nobody.
    if all(same) and any(runs.any() for runs in points.values()):
        raise InvalidInput(
            "reruns: every rerun gave exactly the same maps, so nothing varies with these "
            "settings and data, and the ensemble would report perfect stability. Leave reruns out."
        )
    closeness = sum(consensus.closeness(runs) for runs in points.values())
    typical = int(np.argmax(np.where(converged | (not converged.any()), closeness, -1)))
    votes = None
    if np.isfinite(merits).all():
        votes = np.mean([consensus.run_weights(runs, merits) for runs in points.values()], axis=0)
    return {name: consensus.cluster(runs, typical, votes) for name, runs in points.items()}


def _tally(attempts: list[Outcome | Failure]) -> tuple[Table, dict[str, Any]]:
    converged = [one.converged if isinstance(one, Outcome) else None for one in attempts]
    errors = [one.cause if isinstance(one, Failure) else None for one in attempts]
    count, stopped, failed = len(attempts), converged.count(False), converged.count(None)
    notes = []
    if stopped:
        notes.append(f"{stopped} of {count} reruns did not converge. They are included.")
    if failed:
        cause = next(error for error in errors if error is not None)
        notes.append(
            f"{failed} of {count} reruns failed and are left out, which flatters the stability. "
            f"The first: {cause}"
        )
    table: Table = {"rerun": list(range(count)), "converged": converged, "error": errors}
    summary = {"reruns": count, "reruns_not_converged": stopped, "reruns_failed": failed}
    return table, summary | {"notes": notes}


def _merged(own: dict[str, Any], plan: dict[str, Any]) -> dict[str, Any]:
    converged = own["converged"] and plan.get("converged", True)
    return own | plan | {"converged": converged, "notes": [*plan["notes"], *own.get("notes", [])]}
