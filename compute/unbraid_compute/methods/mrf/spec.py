from collections.abc import Mapping
from math import prod
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from unbraid_compute import limits
from unbraid_compute.data.columns.lattice import Pixels
from unbraid_compute.data.dataset import Inputs, Layout
from unbraid_compute.errors import InvalidInput
from unbraid_compute.methods.mrf import families
from unbraid_compute.methods.mrf.families import Family, as_theta
from unbraid_compute.methods.mrf.labels import count_of
from unbraid_compute.methods.mrf.positions import Neighbourhood
from unbraid_compute.methods.mrf.settings import (
    AnyTrend,
    Labels,
    PerClass,
    Positions,
    Potentials,
    Trend,
)
from unbraid_compute.methods.mrf.stack import Stack
from unbraid_compute.methods.spec import Criterion, Spec, Variation
from unbraid_compute.results.result import DATA

_MRF2D = "Freguglia and Garcia (2022), Journal of Statistical Software 101(8), 1-36."
_Side = Annotated[int, Field(ge=1, le=2**20)]

CHAIN_DRAWS = 100
"""Of each chain in an ensemble whose spec asks for none."""
CHAIN_VALUES = 2**26


class _OnLattice(Spec):
    positions: Positions = Field([[1, 0], [0, 1]])
    """Position (a, b) pairs pixel [i, j] with [i + a, j + b]. A whole number n stands for all
    positions with |a| + |b| <= n."""
    family: Family = "onepar"
    """How the potentials depend on parameters."""

    source: ClassVar[str] = "lattice"
    citations: ClassVar[tuple[str, ...]] = (_MRF2D,)

    @property
    def neighbourhood(self) -> Neighbourhood:
        return Neighbourhood(self.positions)

    def parameter_count(self, labels: int) -> int:
        """That of the family, which is refused if above the limit."""
        size = families.parameter_count(self.family, labels, len(self.positions))
        if size > families.PARAMETERS:
            raise InvalidInput(
                f'family: "{self.family}" has {size:,} parameters for {labels} labels and '
                f"{len(self.positions)} positions; the limit is {families.PARAMETERS:,}."
            )
        return size

    def _check_reach(self, pixels: Pixels) -> None:
        for a, b in self.positions:
            if abs(a) >= pixels.height or abs(b) >= pixels.count:
                raise InvalidInput(
                    f"positions: ({a}, {b}) pairs no pixels in a lattice of {pixels.height} x "
                    f"{pixels.count}, so its potentials cannot be estimated. Leave it out."
                )

    def _cells(self, pixels: Pixels) -> int:
        """The pixels of one lattice with its padding."""
        down, across = np.minimum(np.abs(self.positions).max(axis=0), pixels.shape).tolist()
        return (pixels.height + 2 * down + 2) * (pixels.count + across + 8)

    def _estimation_memory(self, pixels: Pixels, labels: int) -> int:
        size = families.parameter_count(self.family, labels, len(self.positions))
        size = min(size, families.PARAMETERS)
        cells, rows = self._cells(pixels), max(abs(a) for a, _ in self.positions) + 1
        return 24 * cells + 16 * size * (min(cells, 5 * rows * pixels.count) + 8 * size) + 2**25


class MRFSample(_OnLattice):
    """Draw a Markov random field by Gibbs sampling.

    It needs no data. A lattice as data is the field to start from. A dict may hold that as
    `initial`, the mask `region` of the pixels that exist, and the mask `fixed` of those to keep.
    """

    method: Literal["mrf_sample"] = "mrf_sample"
    shape: Annotated[list[_Side], Field(min_length=2, max_length=2)] | None = None
    """The height and width. By default those of the data."""
    theta: Potentials
    """The potentials: labels x labels x positions, one matrix for all positions, the parameters of
    `family`, or one number for every unequal pair."""
    labels: Labels | None = None
    """How many labels there are, or a list of them. By default `theta` or the data says."""
    sweeps: int = Field(60, ge=0, le=10**7)
    """How often each pixel is updated. In a chain this is the burn-in."""
    draws: int = Field(0, ge=0, le=10**7)
    """How often to record the sufficient statistics of `family` after the burn-in. With reruns, 0
    stands for 100."""
    thinning: int = Field(4, ge=1, le=10**5)
    """The sweeps before each draw."""
    fields: int | None = Field(None, ge=1, le=100_000)
    """Draw a stack of this many independent fields."""

    title: ClassVar[str] = "Sample of a Markov random field"
    solver_path: ClassVar[str] = "sample_solver:SampleSolver"

    @model_validator(mode="after")
    def _theta_fits(self) -> Self:
        if count := count_of(self.known_labels):
            self.parameter_count(len(self.potentials(count)))
        return self

    @property
    def known_labels(self) -> int | list[int] | None:
        """What the settings alone say of the labels."""
        return self.labels or families.label_count(self.theta)

    def potentials(self, labels: int | None) -> np.ndarray:
        return as_theta(self.theta, len(self.positions), self.family, labels)

    def stack(self, inputs: Inputs) -> Stack:
        """The lattices to draw."""
        if unknown := inputs.data.keys() - {DATA, "initial", "region", "fixed"}:
            raise InvalidInput(f'data: {min(unknown)!r} is none of "initial", "region", "fixed".')
        if inputs.data.keys() >= {DATA, "initial"}:
            raise InvalidInput('data: "data" and "initial" mean the same. Give one of them.')
        given = {name: Stack.of(dataset, name) for name, dataset in inputs.data.items()}
        if not (shape := self.shape or next((own.pixels.shape for own in given.values()), None)):
            raise InvalidInput("shape: give the height and width, or a field to start from.")
        if prod(shape) > limits.VOXELS:
            raise InvalidInput(f"shape: a lattice may have at most {limits.VOXELS:,} pixels.")
        blank = Stack.blank(Pixels(count=shape[1], height=shape[0]))
        stack = max([*given.values(), blank], key=lambda own: len(own.pixels.stack or []))
        if self.fields and self.fields != len(stack.pixels.stack or []):
            names = [str(index) for index in range(self.fields)]
            stack = Stack.blank(Pixels(count=shape[1], height=shape[0], stack=names))
        for name, own in given.items():
            count = stack.pixels.lattices
            if own.pixels.shape != tuple(shape) or own.pixels.lattices not in (1, count):
                raise InvalidInput(
                    f"{name}: it holds {own.pixels.lattices} of shape {own.pixels.shape}, but "
                    f"{count} of shape {tuple(shape)} are to be drawn."
                )
        return stack

    def resolve(self, inputs: Inputs) -> Self:
        stack = self.stack(inputs)
        if not inputs.data.keys() & {DATA, "initial"}:
            if "fixed" in inputs.data:
                raise InvalidInput('fixed: give the labels to keep as the field "initial".')
            self.potentials(count_of(self.labels))
        if self._chain_values(stack) > CHAIN_VALUES:
            raise InvalidInput(
                f"draws: the chains would hold more than {CHAIN_VALUES:,} statistics. Draw fewer, "
                "with more thinning."
            )
        return self.model_copy(update={"shape": list(stack.pixels.shape)})

    def list_unused_fields(
        self, layouts: Mapping[str, Layout], summary: dict[str, Any]
    ) -> set[str]:
        return set() if self.draws or "reruns" in summary else {"draws", "thinning"}

    def _chain_values(self, stack: Stack) -> int:
        labels = count_of(self.known_labels) or 2
        return stack.pixels.lattices * self.draws * self.parameter_count(labels)

    def memory(self, inputs: Inputs) -> int:
        stack = self.stack(inputs)
        held = inputs.size // stack.pixels.lattices + 8 * stack.size
        return held + 8 * self._cells(stack.pixels) + 100 * self._chain_values(stack) + 2**24

    def variations(self) -> tuple[Variation, ...]:
        return ("start",)


class MRFFit(_OnLattice):
    """Estimate the potentials of a Markov random field from a field of labels."""

    method: Literal["mrf_fit"] = "mrf_fit"
    estimator: Literal["pseudo_likelihood", "stochastic_approximation"] = "pseudo_likelihood"
    """With "stochastic_approximation" the likelihood itself is maximised, by simulation."""
    select: bool = False
    """Search `positions` for those that matter, and leave the potentials of the rest at 0."""
    labels: Labels | None = None
    """How many labels there are, or a list of them. By default those that the data holds."""
    steps: int = Field(300, ge=30, le=100_000)
    """Of stochastic approximation. Up to eight times as many are taken while it drifts."""

    title: ClassVar[str] = "Markov random field fit"
    solver_path: ClassVar[str] = "fit_solver:FitSolver"
    fit_fields: ClassVar[tuple[str, ...]] = ("positions", "family", "estimator", "select", "steps")

    def resolve(self, inputs: Inputs) -> Self:
        self._check_reach(Stack.of(inputs.only).pixels)
        self.parameter_count(count_of(self.labels) or 2)
        if self.select and self.family == "onepar":
            raise InvalidInput(
                'select: the family "onepar" ties all positions to one parameter. Use "oneeach".'
            )
        return self

    def memory(self, inputs: Inputs) -> int:
        stack = Stack.of(inputs.only)
        held = inputs.size // stack.pixels.lattices + 8 * stack.size
        return held + self._estimation_memory(stack.pixels, count_of(self.labels) or 8)

    def list_unused_fields(
        self, layouts: Mapping[str, Layout], summary: dict[str, Any]
    ) -> set[str]:
        return {"steps"} if self.estimator == "pseudo_likelihood" else set()

    def criterion(self, varied: frozenset[str]) -> Criterion | None:
        return Criterion("bic") if varied <= {"positions", "family", "select"} else None

    def variations(self) -> tuple[Variation, ...]:
        return ("start",) if self.estimator == "stochastic_approximation" else ()


class HiddenMRF(_OnLattice):
    """Segment an image into Gaussian classes whose labels form a Markov random field."""

    method: Literal["hidden_mrf"] = "hidden_mrf"
    classes: int = Field(ge=2, le=families.LABELS)
    """The number of classes. They are labelled from 0, in the order of their means."""
    theta: Potentials | None = None
    """The potentials: classes x classes x positions, one matrix for all positions, the parameters
    of `family`, or one number for every unequal pair. By default they are estimated."""
    equal_variances: bool = False
    """Whether all classes have one variance."""
    trend: Literal["auto"] | AnyTrend | None = "auto"
    """A surface that is added to every class mean. A whole number stands for a polynomial of that
    degree along both axes, and "linear" for 1. "auto" is linear where the image calls for that, and
    otherwise none."""
    initial_means: PerClass | None = None
    """Where each class starts. By default an independent mixture says."""
    tolerance: float = Field(1e-4, ge=1e-6, le=0.1)
    """The fit has converged when no label changes, and no mean or deviation moves by more than
    this share of the image's standard deviation."""
    max_iterations: int = Field(500, ge=1, le=100_000)
    """The most steps of EM."""

    title: ClassVar[str] = "Hidden Markov random field segmentation"
    solver_path: ClassVar[str] = "hidden_solver:HiddenSolver"
    citations: ClassVar[tuple[str, ...]] = (
        _MRF2D,
        "Zhang, Brady and Smith (2001), IEEE Transactions on Medical Imaging 20, 45-57.",
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.potentials() is None:
            self.parameter_count(self.classes)
        means = self.initial_means
        if means is not None and not len(set(means)) == len(means) == self.classes:
            raise ValueError(f"initial_means: give {self.classes} different numbers")
        return self

    def potentials(self) -> np.ndarray | None:
        if self.theta is None:
            return None
        return as_theta(self.theta, len(self.positions), self.family, self.classes)

    @property
    def trend_terms(self) -> int:
        """Those that every fit has, with the constant."""
        return self.trend.terms if isinstance(self.trend, Trend) else 0

    @property
    def least_pixels(self) -> int:
        return 2 * self.classes + self.trend_terms

    def resolve(self, inputs: Inputs) -> Self:
        pixels = Stack.of(inputs.only).pixels
        if self.theta is None:
            self._check_reach(pixels)
        if prod(pixels.shape) < self.least_pixels:
            raise InvalidInput(
                f"classes: these classes and trend need {self.least_pixels} pixels, but the "
                f"lattice has {prod(pixels.shape)}."
            )
        return self

    def describe_steps(self, inputs: Inputs, summary: dict[str, Any]) -> list[str]:
        sentence = (
            "Where classes overlapped or one was nearly empty, two were merged and the smoothed "
            "residual was searched for a rare class."
        )
        return [sentence] if self.initial_means is None else []

    def memory(self, inputs: Inputs) -> int:
        stack = Stack.of(inputs.only)
        fitting = (80 + 8 * self.classes) * self._cells(stack.pixels)
        fitting += 40 * self.trend_terms**2 + 2**25
        if self.theta is None:
            fitting += self._estimation_memory(stack.pixels, self.classes)
        return fitting + (24 + 8 * self.classes) * stack.size

    def criterion(self, varied: frozenset[str]) -> Criterion | None:
        return Criterion("bic")

    def variations(self) -> tuple[Variation, ...]:
        return ("start",)
