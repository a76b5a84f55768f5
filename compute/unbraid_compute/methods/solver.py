"""The heavy half of a method: the steps that plans put together.

| Plan | Steps |
|---|---|
| One fit | `prepare`, `fit`, `finish` |
| Grid | `prepare` per preparation; `fit` and `score` per point; `finish` for the best |
| Reruns with components | `prepare`; `rerun` and `maps` per rerun; `finish_consensus` |
| Reruns over subjects | As one fit; `prepare_subset`, `fit` and `maps` per rerun |
| Reruns without | `prepare`; `rerun` per rerun; `combine` |

A grid needs `Spec.fit_fields` and `Spec.criterion`. Reruns need `Spec.variations`, and either
`maps` with `finish_consensus`, or `combine`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from unbraid_compute.data.dataset import Inputs
from unbraid_compute.methods.spec import Spec
from unbraid_compute.results.result import Result

if TYPE_CHECKING:
    from unbraid_compute.numerics.infomax import Unmixing
    from unbraid_compute.report.blocks import Block


Maps = dict[str, np.ndarray]
"""One matrix per modality, by the prefix of its arrays in the result: "", or such as "snp/"."""


@dataclass(frozen=True)
class Seed:
    """A place in the tree that `SeedSequence.spawn` makes, without that method's hidden counter."""

    root: int
    path: tuple[int, ...] = ()

    def child(self, index: int) -> "Seed":
        return Seed(self.root, (*self.path, index))

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.root, spawn_key=self.path))


@dataclass(frozen=True)
class Rerun:
    """What makes one rerun differ from the others."""

    seed: Seed
    """For `fit`. It is the same in all reruns unless `random_start` is set."""
    random_start: bool
    """A method whose usual start is fixed should draw one from `seed` instead."""
    bootstrap: Seed | None
    """If given, fit to the samples drawn with replacement by this seed."""


@dataclass(frozen=True)
class Simulation:
    """Data with a known answer, for the demo and for the contract test."""

    spec: Spec
    data: object
    """What `run` takes as data."""
    truth: dict[str, np.ndarray]
    """By name of a result's array. Each row is found in some row there, up to sign and scale."""
    accuracy: float = 0.95
    """The correlation that a fit reaches with every row of the truth."""


def infomax_merit(fit: "Unmixing") -> float:
    """Its log-likelihood with the densities' normalisers: sqrt(2 pi e) if sub-Gaussian, else pi."""
    ratio = np.sqrt(2 * np.pi * np.exp(1)) / np.pi
    return float(fit.log_likelihood - fit.sub_gaussian.sum() * np.log(ratio))


class Solver[SpecT: Spec, Prepared, Fit](ABC):
    """`prepare`, `fit` and `finish` are drivers: their heavy work goes through `tasks`."""

    def __init__(self, spec: SpecT) -> None:
        self.spec = spec

    @classmethod
    def has(cls, hook: str) -> bool:
        """Whether the method overrides an optional step, such as "maps"."""
        return getattr(cls, hook) is not getattr(Solver, hook)

    @abstractmethod
    def prepare(self, inputs: Inputs, seed: Seed) -> Prepared:
        """Make the few passes over the full data. Reruns and grid points share the outcome."""

    @abstractmethod
    def fit(self, prepared: Prepared, seed: Seed) -> Fit:
        """Fit once. The outcome is small, such as an unmixing matrix, since plans keep many."""

    @abstractmethod
    def finish(self, inputs: Inputs, prepared: Prepared, fit: Fit, seed: Seed) -> Result:
        """Make the result of one fit. Its summary has at least `converged`."""

    def converged(self, fit: Fit) -> bool:
        """Whether a fit converged: by default its attribute of that name."""
        return bool(fit.converged)  # type: ignore[attr-defined]

    def merit(self, fit: Fit) -> float | None:
        """What a fit maximises, if fits from other starts can be compared by it.

        Better optima then weigh more in a consensus. The default knows a plain Infomax fit.
        """
        from unbraid_compute.numerics.infomax import Unmixing

        return infomax_merit(fit) if isinstance(fit, Unmixing) else None

    def score(self, inputs: Inputs, prepared: Prepared, fit: Fit, seed: Seed) -> dict[str, Any]:
        """A grid point's figures, with `converged` and the criterion. It runs inside a task.

        Numbers, flags and text become columns of the grid's table, and `notes` one more. A point
        whose criterion is None is not ranked. Override this where `finish` is slow.
        """
        return self.finish(inputs, prepared, fit, seed).summary

    def rerun(self, inputs: Inputs, prepared: Prepared, rerun: Rerun) -> Fit:
        """One fit of an ensemble. It runs inside a task.

        Override it to bootstrap (see `numerics.resampling`), or if `fit` has a fixed start. The
        outcome must describe the original columns, and should not hold arrays as large as maps
        where `maps` can compute them again: all reruns' fits are kept.
        """
        return self.fit(prepared, rerun.seed)

    def prepare_subset(
        self, inputs: Inputs, prepared: Prepared, subjects: np.ndarray, seed: Seed
    ) -> Prepared:
        """Like `prepare`, for some of the subjects that `Spec.count_subjects` counts. It runs
        inside a task, and may reuse parts of `prepared`, which is that of all subjects."""
        return self.prepare(self.spec.take_subjects(inputs, subjects), seed)

    def basis(self, prepared: Prepared) -> Maps:
        """Where every fit's sources are unmixing @ whitened: `{prefix: whitened}`.

        Each is (dimensions x columns). An ensemble then keeps nothing but unmixing matrices. A
        driver may call this, so it only picks arrays out of `prepared`.
        """
        return {}

    def maps(self, prepared: Prepared, fit: Fit) -> Maps:
        """The components of one fit, in any order, sign and scale. It runs inside a task.

        For a prefix that has a `basis`, the unmixing matrix (components x dimensions). Otherwise
        the sources (components x columns): they are reduced to signs and dropped, and asked for
        once more to build the consensus. A lost component is a row of zeros.
        """
        raise NotImplementedError

    def finish_consensus(
        self, inputs: Inputs, prepared: Prepared, fit: Fit, maps: Maps, seed: Seed
    ) -> Result:
        """A driver like `finish`, whose `<prefix>sources` are `maps`, with loadings refitted.

        `maps` is the consensus in the form that `self.maps` returns. `fit` is the most typical
        rerun, and each row of `maps` has the place, sign and scale of its match in that rerun. So
        this is often `self.finish(inputs, prepared, replace(fit, matrix=maps[""]), seed)`. It may
        reorder, flip and rescale them.
        """
        raise NotImplementedError

    def combine(
        self, inputs: Inputs, prepared: Prepared, fits: list[Fit], seed: Seed
    ) -> Result | None:
        """A driver by which a method without components makes one result of its reruns.

        Its summary has `converged`, and `stability` (higher is better) if that may rank a grid.
        The plan adds `reruns`, `reruns_not_converged` and a table `reruns`; `report` shows the
        rest. None, the default, leaves the reruns to the consensus of their `maps`.
        """
        return None

    def as_fitted(self, result: Result, values: np.ndarray) -> np.ndarray:
        """New rows for `Result.project`, recoded as the fitted ones were."""
        return values

    @abstractmethod
    def report(self, result: Result) -> Iterator["Block"]:
        """The method's part of the report. The first figure is the main one."""

    @classmethod
    @abstractmethod
    def simulate(cls, seed: int) -> Simulation:
        """A problem that fits in well under a second."""
