from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import block_diag

from unbraid_compute import tasks
from unbraid_compute.data.dataset import Inputs
from unbraid_compute.methods.parallel_ica import inference
from unbraid_compute.methods.parallel_ica.estimation import (
    Fit,
    estimate,
    strengths,
    strongest_first,
)
from unbraid_compute.methods.parallel_ica.joint import blocks_of, edges_of
from unbraid_compute.methods.parallel_ica.outcome import assemble
from unbraid_compute.methods.parallel_ica.preparation import Prepared, prepare
from unbraid_compute.methods.parallel_ica.simulate import simulate_study
from unbraid_compute.methods.parallel_ica.spec import ParallelICA, subjects_of
from unbraid_compute.methods.solver import Maps, Rerun, Seed, Simulation, Solver
from unbraid_compute.numerics.resampling import Resample, draw, resample_whitened
from unbraid_compute.numerics.whitening import whiten
from unbraid_compute.results.result import Result

if TYPE_CHECKING:
    from unbraid_compute.report.blocks import Block

PERMUTATIONS, BOOTSTRAPS, REFERENCE = range(3)
"""The children of the seed that `finish` is given."""


def _resample_uncentred(white: np.ndarray, rng: np.random.Generator) -> Resample:
    """Like `resample_whitened`, but rows keep their means, which hold a table's general factor."""
    drawn = white.take(draw(white.shape[1], rng), axis=1)
    sample = whiten(drawn, len(white), centre_rows=False)
    return Resample(sample.values, np.linalg.inv(sample.dewhitening))


class ParallelICASolver(Solver[ParallelICA, Prepared, Fit]):
    def prepare(self, inputs: Inputs, seed: Seed) -> Prepared:
        return tasks.fuse("prepare", partial(prepare, self.spec, inputs), size=inputs.size)

    def fit(self, prepared: Prepared, seed: Seed) -> Fit:
        return tasks.call("fit", estimate, self.spec, prepared, seed)

    def finish(self, inputs: Inputs, prepared: Prepared, fit: Fit, seed: Seed) -> Result:
        shuffles = inference.permute(self.spec, prepared, fit, seed.child(PERMUTATIONS))
        resamples = inference.bootstrap(self.spec, prepared, fit, seed.child(BOOTSTRAPS))
        layouts = {name: dataset.layout for name, dataset in inputs.data.items()}
        join = subjects_of(inputs)
        is_unadjusted = self.spec.is_panel_unadjusted(inputs)
        return tasks.call(
            "finish", assemble, layouts, join, prepared, fit, shuffles, resamples, is_unadjusted
        )

    def score(self, inputs: Inputs, prepared: Prepared, fit: Fit, seed: Seed) -> dict[str, Any]:
        """Nothing on the links: a point that is chosen for its link has no valid p-value."""
        return {"converged": fit.converged, "iterations": fit.solution.iterations}

    def rerun(self, inputs: Inputs, prepared: Prepared, rerun: Rerun) -> Fit:
        if rerun.bootstrap is None:
            return estimate(self.spec, prepared, rerun.seed, rerun.random_start)
        rng, modalities, spherings = rerun.bootstrap.generator(), {}, []
        for name, white in prepared.modalities.items():
            resample = _resample_uncentred if name in prepared.uncentred else resample_whitened
            sample = resample(white.values, rng)
            modalities[name] = replace(white, values=sample.values)
            spherings.append(sample.sphering)
        sphering = block_diag(*spherings)
        sampled = replace(prepared, modalities=modalities, sphering=sphering)
        fit = estimate(self.spec, sampled, rerun.seed, rerun.random_start)
        return replace(
            fit, solution=replace(fit.solution, unmixing=fit.solution.unmixing @ sphering)
        )

    def basis(self, prepared: Prepared) -> Maps:
        return {f"{name}/": white.values for name, white in prepared.modalities.items()}

    def maps(self, prepared: Prepared, fit: Fit) -> Maps:
        blocks = zip(prepared.modalities, blocks_of(edges_of(prepared.whites)), strict=True)
        return {f"{name}/": fit.solution.unmixing[block, block] for name, block in blocks}

    def finish_consensus(
        self, inputs: Inputs, prepared: Prepared, fit: Fit, maps: Maps, seed: Seed
    ) -> Result:
        agreed = tasks.call("fit", self._consensus, prepared, fit, maps, seed.child(REFERENCE))
        return self.finish(inputs, prepared, agreed, seed)

    def _consensus(self, prepared: Prepared, typical: Fit, maps: Maps, seed: Seed) -> Fit:
        """Shuffles repeat one plain fit, so the consensus is credited with no more than its T."""
        plain = estimate(self.spec, prepared, seed)
        unmixing = block_diag(*(maps[f"{name}/"] for name in prepared.modalities))
        solution = strongest_first(replace(typical.solution, unmixing=unmixing), prepared)
        return Fit(plain.start, solution, float(strengths(plain.solution, prepared).max()))

    def report(self, result: Result) -> Iterator["Block"]:
        from unbraid_compute.methods.parallel_ica.report import blocks

        return blocks(result)

    @classmethod
    def simulate(cls, seed: int) -> Simulation:
        datasets, truth = simulate_study(seed)
        sources = {f"{name}/sources": values for name, values in truth.sources.items()}
        return Simulation(
            ParallelICA(components=3, permutations=199, bootstraps=50), datasets, sources, 0.85
        )
