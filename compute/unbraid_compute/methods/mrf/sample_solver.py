from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from unbraid_compute.data.dataset import Dataset, Inputs
from unbraid_compute.errors import InvalidInput
from unbraid_compute.methods.mrf.diagnostics import MIXED, mixing
from unbraid_compute.methods.mrf.families import Tying, describe_parameters
from unbraid_compute.methods.mrf.gibbs import Chain, random_codes
from unbraid_compute.methods.mrf.labels import choose_labels, decode, encode
from unbraid_compute.methods.mrf.simulate import simulate_sample
from unbraid_compute.methods.mrf.spec import CHAIN_DRAWS, MRFSample
from unbraid_compute.methods.mrf.stack import PIXEL_AXES, Outcome, Stack, cells
from unbraid_compute.methods.solver import Rerun, Seed, Simulation, Solver
from unbraid_compute.results.result import DATA, Result

if TYPE_CHECKING:
    from unbraid_compute.report.blocks import Block

AXES = {
    "field": PIXEL_AXES,
    "theta": ["label", "neighbour_label", "position"],
    "statistics": ["draw", "parameter"],
    "chains": ["chain", "draw", "parameter"],
}


@dataclass(frozen=True)
class Prepared:
    stack: Stack
    labels: list[int]
    initial: Dataset | None
    region: Dataset | None
    fixed: Dataset | None


@dataclass(frozen=True)
class Sample:
    codes: np.ndarray
    statistics: np.ndarray
    """Draws x parameters."""


class SampleSolver(Solver[MRFSample, Prepared, list[Sample]]):
    def prepare(self, inputs: Inputs, seed: Seed) -> Prepared:
        stack, given = self.spec.stack(inputs), inputs.data
        initial = given.get(DATA, given.get("initial"))
        labels = choose_labels(stack.labels(initial) if initial else [], self.spec.known_labels)
        return Prepared(stack, labels, initial, given.get("region"), given.get("fixed"))

    def fit(self, prepared: Prepared, seed: Seed) -> list[Sample]:
        return prepared.stack.map("sample", partial(self._draw, prepared, seed, self.spec.draws))

    def rerun(self, inputs: Inputs, prepared: Prepared, rerun: Rerun) -> list[Sample]:
        draws = self.spec.draws or CHAIN_DRAWS
        return prepared.stack.map("sample", partial(self._draw, prepared, rerun.seed, draws))

    def _draw(self, prepared: Prepared, seed: Seed, draws: int, index: int) -> Sample:
        spec, count, rng = self.spec, len(prepared.labels), seed.child(index).generator()
        codes, fixed = _start(prepared, index, rng)
        chain = Chain(codes, spec.neighbourhood, spec.potentials(count), fixed)
        chain.draw(spec.sweeps, rng)
        statistics = np.empty((draws, spec.parameter_count(count)), np.int64)
        tying = Tying.of(spec.family, count, len(spec.positions))
        for row in statistics:
            chain.draw(spec.thinning, rng)
            row[:] = tying.statistics(chain.cooccurrence())
        return Sample(chain.codes(), statistics)

    def converged(self, fit: list[Sample]) -> bool:
        """One chain cannot tell."""
        return True

    def finish(self, inputs: Inputs, prepared: Prepared, fit: list[Sample], seed: Seed) -> Result:
        return self.combine(inputs, prepared, [fit], seed)

    def combine(
        self, inputs: Inputs, prepared: Prepared, fits: list[list[Sample]], seed: Seed
    ) -> Result:
        stack, describe = prepared.stack, partial(self._outcome, prepared.labels)
        result = stack.result(stack.each("finish", describe, zip(*fits, strict=True)), AXES)
        result.summary["labels"] = prepared.labels
        return result

    def _outcome(self, labels: list[int], samples: tuple[Sample, ...]) -> Outcome:
        arrays = {
            "field": decode(samples[0].codes, labels),
            "theta": self.spec.potentials(len(labels)),
        }
        chains = np.array([sample.statistics for sample in samples])
        if not chains.size:
            return Outcome(arrays, {"converged": True}, {}, [])
        mixed, several = mixing(chains), len(chains) > 1
        arrays |= {"statistics": chains[0]} | ({"chains": chains} if several else {})
        worst = float(mixed.r_hat.max())
        figures = {
            "converged": worst < MIXED or not several,
            "r_hat": cells(worst),
            "effective_draws": cells(mixed.effective_draws.min()),
        }
        table = describe_parameters(self.spec.family, self.spec.neighbourhood, labels) | {
            "mean": cells(chains.mean(axis=(0, 1))),
            "deviation": cells(chains.std(axis=(0, 1))),
            "r_hat": cells(mixed.r_hat),
            "effective_draws": cells(mixed.effective_draws),
        }
        notes = []
        if np.isnan(worst):
            notes.append("There are too few draws to tell whether the chains have mixed.")
        elif worst >= MIXED:
            notes.append(
                f"The split R-hat of a statistic is above {MIXED}, so the draws have not mixed. "
                "Raise sweeps, thinning or draws."
            )
        return Outcome(arrays, figures, {"mixing": table}, notes)

    def report(self, result: Result) -> Iterator["Block"]:
        from unbraid_compute.methods.mrf.report import sample_blocks

        return sample_blocks(result)

    @classmethod
    def simulate(cls, seed: int) -> Simulation:
        return simulate_sample(seed)


def _start(
    prepared: Prepared, index: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """The coded field to start from, and its fixed pixels."""
    stack, count = prepared.stack, len(prepared.labels)
    region, fixed = (
        None if mask is None else np.nan_to_num(stack.read(mask, index), posinf=0, neginf=0) != 0
        for mask in (prepared.region, prepared.fixed)
    )
    codes = random_codes(stack.pixels.shape, count, rng)
    if prepared.initial is not None:
        given = encode(stack.read(prepared.initial, index), prepared.labels)
        if region is not None and fixed is not None and (region & fixed & (given == count)).any():
            raise InvalidInput("fixed: some of its pixels have no label in the initial field.")
        codes = given if region is None else np.where(given == count, codes, given)
    if region is not None:
        codes[~region] = count
    if stack.pixels.stack is None and codes.min() == count:
        raise InvalidInput("data: no pixel is left to draw, since all are missing or masked.")
    return codes, fixed
