"""The three estimators behind one interface, so that tests can refit whichever was used."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from unbraid_compute.methods.parallel_ica.joint import Rotations, edges_of
from unbraid_compute.methods.parallel_ica.links import Solution, correlation_of, pick, statistics
from unbraid_compute.methods.parallel_ica.preparation import Prepared
from unbraid_compute.methods.parallel_ica.published import Published, Settings
from unbraid_compute.methods.parallel_ica.spec import ParallelICA, per_modality
from unbraid_compute.methods.solver import Seed

Linker = Callable[[np.ndarray], Solution]
"""The part of an estimator that sees subjects. It takes loadings like `Prepared.loadings`, which
are not weighted for the published estimator."""


@dataclass(frozen=True)
class Start:
    """All that an estimator settles before it sees which subject is which."""

    separate: Solution
    seed: Seed
    random: bool
    """Whether the published estimator begins at a random rotation, and not at the identity."""


@dataclass(frozen=True)
class Fit:
    start: Start
    solution: Solution
    ceiling: float = np.inf
    """For a solution that the estimator did not itself find, the largest T that it did find."""

    @property
    def converged(self) -> bool:
        return self.solution.converged


def estimate(spec: ParallelICA, prepared: Prepared, seed: Seed, random_start: bool = False) -> Fit:
    for name, white in prepared.modalities.items():
        spec.check_links(name, white.components)
    rotations = Rotations(prepared.whites, spec.tolerance, spec.max_iterations)
    start = Start(rotations.separate(seed.child(0).generator()), seed.child(1), random_start)
    loadings = prepared.raw_loadings if spec.estimator == "published" else prepared.loadings
    solution = linker(spec, prepared, start)(loadings)
    return Fit(start, strongest_first(solution, prepared))


def strengths(solution: Solution, prepared: Prepared) -> np.ndarray:
    """T of each link."""
    return statistics(solution.correlation(prepared.loadings), solution.links, prepared.subjects)


def strongest_first(solution: Solution, prepared: Prepared) -> Solution:
    order = np.argsort(-strengths(solution, prepared), kind="stable")
    return replace(solution, links=solution.links[order])


def linker(spec: ParallelICA, prepared: Prepared, start: Start) -> Linker:
    whites, names = prepared.whites, list(prepared.modalities)
    if spec.estimator == "published":
        settings = Settings(
            spec.threshold,
            list(per_modality("rate", spec.rate, names).values()),
            list(per_modality("link_step", spec.link_step, names).values()),
            spec.max_iterations,
        )
        published = Published(whites, settings, start.seed.generator(), start.random)
        return partial(published.fit, count=spec.links)
    if spec.estimator == "separate":
        return partial(_linked, start.separate, edges_of(whites), spec.links)
    rotations = Rotations(whites, spec.tolerance, spec.max_iterations)
    place = rotations.at(start.separate.unmixing)
    return partial(rotations.joint, place, subjects=prepared.subjects, count=spec.links)


def _linked(separate: Solution, edges: np.ndarray, count: int, loadings: np.ndarray) -> Solution:
    links = pick(correlation_of(loadings @ separate.unmixing.T), edges, count)
    return Solution(separate.unmixing, links, separate.converged, separate.iterations)
