"""The paper's four sweeps. Each simulated data set is one task."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.dataset import Dataset, Inputs
from unbraid_compute.methods.parallel_ica.estimation import estimate
from unbraid_compute.methods.parallel_ica.joint import blocks_of, edges_of
from unbraid_compute.methods.parallel_ica.preparation import prepare
from unbraid_compute.methods.parallel_ica.simulate import SOURCES, Scenario, simulate_paper
from unbraid_compute.methods.parallel_ica.spec import ParallelICA, ParallelICAStudy
from unbraid_compute.methods.solver import Seed, Simulation, Solver
from unbraid_compute.numerics.components import components_of
from unbraid_compute.results.result import Result

if TYPE_CHECKING:
    from unbraid_compute.report.blocks import Block

ESTIMATORS = {
    "infomax": ParallelICA(components=SOURCES, estimator="published", link_step=0),
    "published": ParallelICA(components=SOURCES, estimator="published"),
    "joint": ParallelICA(components=SOURCES),
}
MEASURES = ("accuracy", "link_error")

Trials = dict[Scenario, list[np.ndarray]]


def trial(item: tuple[Scenario, Seed]) -> np.ndarray:
    """Each estimator on one data set: (estimators x 3) of accuracy, link error and convergence."""
    scenario, seed = item
    simulated = simulate_paper(scenario, seed.child(0).generator())
    inputs = Inputs({name: Dataset.of_array(values) for name, values in simulated.data.items()})
    prepared = prepare(ESTIMATORS["joint"], inputs)
    blocks, scores = blocks_of(edges_of(prepared.whites)), []
    for spec in ESTIMATORS.values():
        solution = estimate(spec, prepared, seed.child(1)).solution
        found = [
            components_of(solution.unmixing[block, block], white.values, white.dewhitening)
            for block, white in zip(blocks, prepared.modalities.values(), strict=True)
        ]
        score = simulated.score([f.sources for f in found], [f.loadings for f in found])
        scores.append([score.accuracy, score.link_error, solution.converged])
    return np.array(scores)


class StudySolver(Solver[ParallelICAStudy, None, Trials]):
    def prepare(self, inputs: Inputs, seed: Seed) -> None:
        return None

    def fit(self, prepared: None, seed: Seed) -> Trials:
        """Repeat n has the same seed at every point, so that curves show the setting's effect."""
        scenarios, repeats = list(dict.fromkeys(self._points().values())), self.spec.repeats
        items = [(scenario, seed.child(n)) for scenario in scenarios for n in range(repeats)]
        scores = tasks.map("simulate", trial, items)
        return {scenario: scores[i * repeats :][:repeats] for i, scenario in enumerate(scenarios)}

    def _points(self) -> dict[tuple[str, float], Scenario]:
        spec = self.spec
        default = Scenario(
            spec.effect_size,
            spec.link_strength,
            spec.snr,
            spec.subjects,
            spec.variables,
            spec.shapes,
        )

        def vary(setting: str, value: float) -> Scenario:
            if setting != "log_ratio":
                return replace(default, **{setting: value})  # type: ignore[arg-type]
            subjects, variables = spec.shape_at(value)
            return replace(default, subjects=subjects, variables=variables)

        return {(name, x): vary(name, x) for name, values in spec.sweeps.items() for x in values}

    def converged(self, fit: Trials) -> bool:
        """A study is complete even if some of its fits are not. It counts those."""
        return True

    def finish(self, inputs: Inputs, prepared: None, fit: Trials, seed: Seed) -> Result:
        return tasks.call("finish", self._finish, fit)

    def _finish(self, trials: Trials) -> Result:
        points, repeats = self._points(), self.spec.repeats
        scores = np.array([trials[scenario] for scenario in points.values()])
        rows = []
        for ((sweep, value), scenario), own in zip(points.items(), scores, strict=True):
            for name, figures in zip(ESTIMATORS, own.transpose(1, 2, 0), strict=True):
                row = {"sweep": sweep, "value": value, "estimator": name}
                for measure, each in zip(MEASURES, figures, strict=False):
                    error = float(each.std(ddof=1) / repeats**0.5) if repeats > 1 else None
                    row |= {measure: float(each.mean()), f"{measure}_se": error}
                row |= {"subjects": scenario.subjects, "variables": scenario.variables}
                rows.append(row | {"not_converged": int(repeats - figures[2].sum())})
        failed = sum(int(np.sum(each[:, 2] == 0)) for own in trials.values() for each in own)
        note = f"{failed:,} fits stopped before they converged. They are part of the means."
        return Result(
            arrays={name: scores[..., index].copy() for index, name in enumerate(MEASURES)},
            dimensions={name: ["point", "repeat", "estimator"] for name in MEASURES},
            summary={
                "converged": True,
                "data_sets": len(trials) * repeats,
                "estimators": list(ESTIMATORS),
                "fits_not_converged": failed,
                "notes": [note] if failed else [],
            },
            table_columns={"sweeps": {name: [row[name] for row in rows] for name in rows[0]}},
        )

    def report(self, result: Result) -> Iterator["Block"]:
        from unbraid_compute.methods.parallel_ica.study_report import blocks

        return blocks(result)

    @classmethod
    def simulate(cls, seed: int) -> Simulation:
        spec = ParallelICAStudy(
            effect_sizes=[],
            link_strengths=[0, 0.6],
            snrs=[],
            log_ratios=[],
            repeats=2,
            subjects=100,
            variables=2000,
        )
        return Simulation(spec, None, {})
