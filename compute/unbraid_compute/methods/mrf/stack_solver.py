"""What the solvers share that fit each lattice of a stack on its own."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from unbraid_compute.data.dataset import Dataset, Inputs
from unbraid_compute.methods.mrf.stack import Outcome, Stack
from unbraid_compute.methods.solver import Rerun, Seed, Solver
from unbraid_compute.methods.spec import Spec
from unbraid_compute.results.result import Result


@dataclass(frozen=True)
class Lattices:
    stack: Stack
    dataset: Dataset


class StackSolver[SpecT: Spec, Prepared: Lattices, Found](
    Solver[SpecT, Prepared, list[Found | str]]
):
    """A fit has an entry per lattice. Text says why that lattice could not be fitted."""

    axes: ClassVar[dict[str, list[str]]]
    """Those of each array of one lattice."""

    @abstractmethod
    def fit_lattice(
        self, prepared: Prepared, seed: Seed, random_start: bool, index: int
    ) -> Found | str:
        """A task. What it finds has `converged`."""

    @abstractmethod
    def outcome(self, prepared: Prepared, index: int, reruns: tuple[Found, ...]) -> Outcome:
        """A task: one lattice's part of the result."""

    def fit(self, prepared: Prepared, seed: Seed, random_start: bool = False) -> list[Found | str]:
        return prepared.stack.map("fit", partial(self.fit_lattice, prepared, seed, random_start))

    def rerun(self, inputs: Inputs, prepared: Prepared, rerun: Rerun) -> list[Found | str]:
        return self.fit(prepared, rerun.seed, rerun.random_start)

    def converged(self, fit: list[Any]) -> bool:
        return all(isinstance(own, str) or own.converged for own in fit)

    def finish(
        self, inputs: Inputs, prepared: Prepared, fit: list[Found | str], seed: Seed
    ) -> Result:
        return self.combine(inputs, prepared, [fit], seed)

    def combine(
        self, inputs: Inputs, prepared: Prepared, fits: list[list[Found | str]], seed: Seed
    ) -> Result:
        stack, items = prepared.stack, enumerate(zip(*fits, strict=True))
        outcomes = stack.each("finish", partial(self._outcome, prepared), items)
        return stack.result(outcomes, self.axes, ("pixels", "log_pseudo_likelihood", "bic"))

    def _outcome(self, prepared: Prepared, item: tuple[int, tuple[Any, ...]]) -> Outcome | str:
        index, reruns = item
        return reruns[0] if isinstance(reruns[0], str) else self.outcome(prepared, index, reruns)
