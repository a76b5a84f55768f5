from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from unbraid_compute import limits
from unbraid_compute.data.dataset import Inputs, Layout
from unbraid_compute.errors import InvalidInput
from unbraid_compute.methods.locus.inputs import covariates_of, network_of
from unbraid_compute.methods.spec import Criterion, Spec, Variation
from unbraid_compute.numerics.footprint import whitening_memory
from unbraid_compute.numerics.nuisance import confound_positions, describe_confounds

SPARE_DIMENSIONS = 20
"""Principal components that the default fit keeps beyond the sources. Much of a weak source lies
in them."""
MAX_SPARE_DIMENSIONS = 80
"""The same where the noise forms networks, which spreads the sources over more components."""


class Locus(Spec):
    """LOCUS: subjects x edges = loadings @ sources + means + residual, with sparse, low-rank
    networks as sources."""

    method: Literal["locus"] = "locus"
    components: int = Field(ge=1, le=limits.COMPONENTS)
    """The number of sources."""
    penalty: Literal["scad", "l1", "hard"] | None = "scad"
    """How edges are shrunk: SCAD, a soft threshold, a hard threshold, or not at all."""
    phi: Annotated[float, Field(ge=0, le=1e15)] | Literal["auto"] = "auto"
    """The threshold. A source has a root mean square near 5 / sqrt(components), or without
    `preprocess` the data's own units. "auto" is 0.4, and up to 1.4 where the noise forms networks,
    as it does in real data."""
    rho: float | None = Field(None, gt=0, lt=1)
    """If given, the published algorithm runs: a source gets the least rank at which it correlates
    above `rho` with its start. By default it keeps the eigenvalues that stand above the noise."""
    update: Literal["eigen", "nodewise"] = "eigen"
    """Refit a source by its eigenpairs, or node by node by least squares."""
    preprocess: bool = True
    """Reduce the subjects to principal components and scale them. Edge means are removed either
    way."""
    transform: Literal["auto", "log1p", "none"] = "auto"
    """What is applied to each edge first. "auto" is log(1 + x) if no edge is negative and a few
    hold most of the variance, as in streamline counts. With `rho` or without `preprocess` it is
    "none"."""
    max_correlation: float = Field(0.6, ge=0.1, le=1)
    """The largest correlation of two sources over the edges. 1 sets no limit, and neither does the
    published algorithm."""
    mixing_tolerance: float = Field(1e-3, ge=1e-5, le=0.5)
    """The relative change of the mixing matrix in one step below which the fit may have converged.
    Both tolerances must be met."""
    source_tolerance: float = Field(1e-3, ge=1e-5, le=0.5)
    """The relative change of the sources in one step below which the fit may have converged."""
    max_iterations: int = Field(500, ge=1, le=100_000)
    """The most steps to take."""

    title: ClassVar[str] = "LOCUS"
    source: ClassVar[str] = "connectivity"
    solver_path: ClassVar[str] = "solver:LocusSolver"
    extras: ClassVar[tuple[str, ...]] = ("covariates", "confounds")
    subject_row_kinds: ClassVar[tuple[str, ...]] = ("plain", "subjects")
    fit_fields: ClassVar[tuple[str, ...]] = (
        "penalty",
        "phi",
        "rho",
        "update",
        "max_correlation",
        "mixing_tolerance",
        "source_tolerance",
        "max_iterations",
    )
    citations: ClassVar[tuple[str, ...]] = (
        "Wang and Guo (2023), Annals of Applied Statistics 17(2), 1307-1332, "
        "doi:10.1214/22-AOAS1670.",
    )

    def __init__(self, components: int | None = None, /, **fields: object) -> None:
        super().__init__(**fields if components is None else {"components": components, **fields})

    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    def resolve(self, inputs: Inputs) -> Self:
        subjects, edges = inputs.only.rows.count, network_of(inputs.only).edges
        if edges.nodes < 3:
            raise InvalidInput(f"data: LOCUS needs at least 3 nodes, and there are {edges.nodes}.")
        rank = min(subjects - 1, edges.count)
        if self.components > rank:
            raise InvalidInput(
                f"components: {self.components} were asked for, but {subjects} subjects x "
                f"{edges.count:,} edges have rank {rank} at most once edge means are removed. "
                "Ask for fewer, and check that rows are subjects."
            )
        if "confounds" in inputs.extras:
            confound_positions(inputs)
        covariates_of(inputs)
        return self

    def get_transform(self) -> Literal["auto", "log1p", "none"]:
        """`transform`, which stays "auto" only where the data decides."""
        is_fixed = self.transform == "auto" and (self.rho or not self.preprocess)
        return "none" if is_fixed else self.transform

    def preparation_key(self) -> str:
        return super().preparation_key() + self.get_transform()

    def describe_steps(self, inputs: Inputs, summary: dict[str, Any]) -> list[str]:
        steps = []
        if scale := summary.get("transform_scale"):
            steps.append(
                f"Each edge x was replaced by log(1 + x{f' / {scale:.4g}' * (scale != 1)})."
            )
        table = inputs.extras.get("confounds")
        removed = (
            f" and its regression on {describe_confounds(table, 'confounds')}" if table else ""
        )
        reduced = ", and the subjects were reduced to whitened principal components"
        steps.append(
            f"Each edge lost its mean over the subjects{removed}{reduced * self.preprocess}."
        )
        if self.penalty and self.phi == "auto":
            steps.append(f"The threshold phi was {summary['phi']:g}.")
        if not self.rho and self.max_correlation < 1 < self.components:
            steps.append(
                "A floor on the eigenvalues of the sources' correlation matrix limited their "
                f"correlations to {self.max_correlation:g}."
            )
        return steps

    def list_unused_fields(
        self, layouts: Mapping[str, Layout], summary: dict[str, Any]
    ) -> set[str]:
        is_unused = {
            "phi": not self.penalty,
            "max_correlation": bool(self.rho),
            "transform": self.transform == "auto" and self.get_transform() == "none",
        }
        return {name for name in is_unused if is_unused[name]}

    def dimensions(self, subjects: int) -> int:
        """How many principal components the fit works on at most."""
        return (
            min(self.components + MAX_SPARE_DIMENSIONS, subjects) if self.preprocess else subjects
        )

    def memory(self, inputs: Inputs) -> int:
        subjects, edges = inputs.only.shape
        whitening = whitening_memory(inputs.only, self.dimensions(subjects))
        return whitening + (8 * self.components + 160) * edges

    def criterion(self, varied: frozenset[str]) -> Criterion:
        # On real data errors fall with every further source. Nor do they compare transforms.
        if varied & {"components", "transform", "preprocess"}:
            return Criterion("reproducibility", "highest")
        return Criterion("bic" if self.rho or "rho" in varied else "held_out_error")

    def variations(self) -> tuple[Variation, ...]:
        return ("start", "bootstrap") if self.components > 1 else ("bootstrap",)
