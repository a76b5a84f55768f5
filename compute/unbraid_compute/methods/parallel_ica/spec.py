from collections.abc import Mapping, Sequence
from math import prod
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias, TypeVar

from pydantic import Field, model_validator

from unbraid_compute import limits
from unbraid_compute.data.columns.base import Columns
from unbraid_compute.data.columns.snps import Snps
from unbraid_compute.data.dataset import Dataset, Inputs, Layout
from unbraid_compute.data.join import Join, join_rows
from unbraid_compute.errors import InvalidInput
from unbraid_compute.methods.spec import Spec, Variation
from unbraid_compute.numerics.footprint import READ_BYTES, whitening_memory
from unbraid_compute.numerics.nuisance import describe_confounds
from unbraid_compute.numerics.standardization import has_named_variables

MODALITIES = 8
COMPONENTS = 200
"""Per modality. Every combination of three modalities' components is tried as a link."""
LEAST_SUBJECTS = 5
BOOTSTRAPS = 200
MAX_ANCESTRY_COMPONENTS = 60
MIN_ANCESTRY_SNPS = 1000
"""Fewer SNPs count as a candidate panel, whose principal components may be the signal."""

Value = TypeVar("Value")
# A `type` statement would put a named reference into the JSON schema that options and forms read.
PerModality: TypeAlias = (  # noqa: UP040
    Value
    | Annotated[list[Value], Field(max_length=MODALITIES)]
    | Annotated[dict[str, Value], Field(max_length=MODALITIES)]
)
Count = Annotated[int, Field(ge=1, le=COMPONENTS)] | Literal["auto"]

CITATIONS = (
    "Ulloa, Liu, Vergara, Chen, Calhoun and Pattichis (2014), Three-way parallel independent "
    "component analysis for imaging genetics using multi-objective optimization.",
)


class ParallelICA(Spec):
    """An ICA of each of several modalities of the same subjects, with linked loadings."""

    method: Literal["parallel_ica"] = "parallel_ica"
    components: PerModality[Count] = "auto"
    """The number of sources, or "auto" to count the eigenvalues that stand out of the noise: one
    value for all modalities, a list in the order of the data, or a dict by name."""
    standardize: bool = True
    """Divide each named variable of a table by its standard deviation, so that its unit does not
    matter. Images, networks, genotypes and bare matrices are never scaled."""
    ancestry: Annotated[int, Field(ge=0, le=MAX_ANCESTRY_COMPONENTS)] | Literal["auto"] = "auto"
    """With genotypes, how many of their principal components to regress out of every modality.
    "auto" takes those that reflect population structure, and 0 makes no adjustment."""
    estimator: Literal["joint", "published", "separate"] = "joint"
    """With "joint", one likelihood covers sources and links. "published" is the algorithm of the
    paper. "separate" fits each modality alone and looks for links afterwards."""
    links: int = Field(1, ge=1, le=COMPONENTS)
    """How many links to fit. Each takes one component of every modality."""
    permutations: int = Field(999, ge=0, le=100_000)
    """Random sign flips of the subjects behind the p-values. 0 skips the tests."""
    bootstraps: Annotated[int, Field(ge=0, le=10_000)] | Literal["auto"] = "auto"
    """Resamples of the subjects that show how firm each link is. "auto" is 200, or 0 if the tests
    are skipped."""
    tolerance: float = Field(0.02, ge=1e-3, le=1)
    """A joint or separate fit has converged when every rotation is within this many standard errors
    of its optimum."""
    max_iterations: int = Field(512, ge=1, le=100_000)
    """The most steps of one optimisation, or epochs of the published estimator."""
    threshold: float = Field(0.2, ge=0, le=1)
    """Published estimator: only pairs whose absolute correlation is larger are drawn together."""
    rate: PerModality[Annotated[float, Field(gt=0, le=1)]] = 0.015
    """Published estimator: the first Infomax rate is this over ln(components). Per modality, like
    `components`."""
    link_step: PerModality[Annotated[float, Field(ge=0, le=1000)]] = 3.0
    """Published estimator: the first step along the gradient of the squared correlation. Per
    modality, like `components`. 0 gives separate Infomax."""

    title: ClassVar[str] = "Parallel independent component analysis"
    solver_path: ClassVar[str] = "solver:ParallelICASolver"
    extras: ClassVar[tuple[str, ...]] = ("covariates",)
    nuisance_role: ClassVar[str] = "covariates"
    subject_row_kinds: ClassVar[tuple[str, ...]] = ("plain", "subjects")
    citations: ClassVar[tuple[str, ...]] = CITATIONS
    fit_fields: ClassVar[tuple[str, ...]] = (
        "permutations",
        "bootstraps",
        "tolerance",
        "max_iterations",
        "threshold",
        "rate",
        "link_step",
    )

    @property
    def resamples(self) -> int:
        if self.bootstraps == "auto":
            return BOOTSTRAPS if self.permutations else 0
        return self.bootstraps

    def resolve(self, inputs: Inputs) -> Self:
        names = list(inputs.data)
        if not 2 <= len(names) <= MODALITIES:
            raise InvalidInput(
                f"data: parallel ICA takes a dict of 2 to {MODALITIES} modalities, such as "
                f'{{"smri": ..., "snp": ...}}, and got {len(names)}.'
            )
        _check_layouts(inputs)
        subjects = subjects_of(inputs).rows.count
        if subjects < LEAST_SUBJECTS:
            raise InvalidInput(
                f"data: the inputs share {subjects} subjects, and at least {LEAST_SUBJECTS} are "
                "needed. Check that rows are subjects and that their IDs agree."
            )
        self._check_ancestry(inputs, subjects)
        per_modality("rate", self.rate, names)
        per_modality("link_step", self.link_step, names)
        for name, count in per_modality("components", self.components, names).items():
            columns = inputs.data[name].columns.count
            rank = min(subjects, columns) - 1
            if (1 if count == "auto" else count) > rank:
                raise InvalidInput(
                    f"components: {count} were asked of {name}, but its {subjects} subjects x "
                    f"{columns} columns have rank {rank} at most once centred. Ask for fewer."
                )
            self.check_links(name, rank if count == "auto" else count)
        return self

    def _check_ancestry(self, inputs: Inputs, subject_count: int) -> None:
        name = find_genotypes(inputs.data)
        if name is None:
            if self.ancestry not in ("auto", 0):
                raise InvalidInput(
                    f"ancestry: {self.ancestry} components were requested, but no modality holds "
                    "genotypes. Read them with genotypes(...), or give ancestry as covariates."
                )
            return
        snp_count = inputs.data[name].columns.count
        if self.is_panel_unadjusted(inputs) and "covariates" not in inputs.extras:
            raise InvalidInput(
                f"ancestry: {name} has {snp_count:,} SNPs, and estimating ancestry takes at least "
                f"{MIN_ANCESTRY_SNPS:,} from across the genome. Give genome-wide genotypes, or "
                "ancestry components or populations as covariates, or set ancestry=0 to go "
                "without the adjustment."
            )
        max_count = min(subject_count - LEAST_SUBJECTS, snp_count - 1)
        if self.ancestry != "auto" and self.ancestry > max_count:
            raise InvalidInput(
                f"ancestry: {self.ancestry} components were requested, but {subject_count} "
                f"subjects x {snp_count:,} SNPs allow at most {max_count}."
            )

    def is_panel_unadjusted(self, inputs: Inputs) -> bool:
        """Whether ancestry is "auto" and the genotypes have too few SNPs to estimate it."""
        name = find_genotypes(inputs.data)
        if name is None or self.ancestry != "auto":
            return False
        return inputs.data[name].columns.count < MIN_ANCESTRY_SNPS

    def get_ancestry_modality(self, inputs: Inputs) -> str | None:
        """The modality that ancestry is estimated from, if any."""
        if self.ancestry == 0 or self.is_panel_unadjusted(inputs):
            return None
        return find_genotypes(inputs.data)

    def describe_steps(self, inputs: Inputs, summary: dict[str, Any]) -> list[str]:
        sentences = []
        if scaled := [
            name for name, dataset in inputs.data.items() if self.scales(dataset.columns)
        ]:
            sentences.append(f"Each variable of {', '.join(scaled)} was scaled to unit variance.")
        table = inputs.extras.get("covariates")
        removed = f" and {describe_confounds(table, 'covariates')}" if table else ""
        sentences.append(f"Each column lost its mean{removed}.")
        if ancestry := summary.get("ancestry"):
            source = f"{ancestry['snps']:,} standardised SNPs of {ancestry['modality']}"
            sentences.append(
                f"Ancestry was regressed out of every modality, as {ancestry['components']} of the "
                f"principal components of {source}."
                if ancestry["components"]
                else f"No principal component of {source} showed population structure."
            )
        if centred := [name for name, own in inputs.data.items() if self.centres_rows(own.columns)]:
            sentences.append(f"Each row of {', '.join(centred)} then lost its mean.")
        sentences.append(
            "In the link statistic, subjects with outlying loadings were downweighted by their "
            "robust Mahalanobis distance."
        )
        if self.permutations:
            sentences.append(
                "Links were tested by refitting after random sign flips of the subjects' loadings."
            )
        return sentences

    def list_unused_fields(
        self, layouts: Mapping[str, Layout], summary: dict[str, Any]
    ) -> set[str]:
        unused = (
            {"tolerance"} if self.estimator == "published" else {"threshold", "rate", "link_step"}
        )
        if not any(self.scales(layout.columns) for layout in layouts.values()):
            unused.add("standardize")
        if "ancestry" not in summary and (self.ancestry != 0 or find_genotypes(layouts) is None):
            unused.add("ancestry")
        return unused

    def check_links(self, name: str, components: int) -> None:
        if self.links > components:
            raise InvalidInput(
                f"links: {self.links} were asked for, but each needs a component of its own and "
                f"{name} has {components}. Ask for fewer links, or set more components."
            )

    def memory(self, inputs: Inputs) -> int:
        counts = per_modality("components", self.components, list(inputs.data))
        copies = sum(
            24 * prod(own.shape) for own in inputs.data.values() if self.scales(own.columns)
        )
        if (name := self.get_ancestry_modality(inputs)) is not None:
            subject_count, snp_count = inputs.data[name].shape
            copies += READ_BYTES + 48 * subject_count**2 + 12 * MAX_ANCESTRY_COMPONENTS * snp_count
        return copies + sum(whitening_memory(inputs.data[name], n) for name, n in counts.items())

    def scales(self, columns: Columns) -> bool:
        """Whether a modality's variables are standardised."""
        return self.standardize and has_named_variables(columns)

    def centres_rows(self, columns: Columns) -> bool:
        """A table's row mean is the factor that its variables share, so it is kept."""
        return self.estimator == "published" or not has_named_variables(columns)

    def variations(self) -> tuple[Variation, ...]:
        return ("start", "bootstrap")


def find_genotypes(modalities: Mapping[str, Dataset | Layout]) -> str | None:
    """The name of the modality with the most SNPs, if any has SNPs."""
    counts = {
        n: own.columns.count for n, own in modalities.items() if isinstance(own.columns, Snps)
    }
    return max(counts, key=counts.__getitem__, default=None)


def per_modality(field: str, given: PerModality[Any], names: Sequence[str]) -> dict[str, Any]:
    """A setting as one value for each modality, in the order of `names`."""
    if isinstance(given, dict):
        if set(given) != set(names):
            raise InvalidInput(
                f"{field}: it names {', '.join(given)}, but the data has {', '.join(names)}."
            )
        return {name: given[name] for name in names}
    if isinstance(given, list):
        if len(given) != len(names):
            raise InvalidInput(
                f"{field}: there are {len(given)} values for the {len(names)} modalities "
                f"{', '.join(names)}. Give one for each."
            )
        return dict(zip(names, given, strict=True))
    return dict.fromkeys(names, given)


def subjects_of(inputs: Inputs) -> Join:
    """The subjects that every modality and the covariates have."""
    return join_rows({name: dataset.rows for name, dataset in inputs.all.items()})


def _check_layouts(inputs: Inputs) -> None:
    for name, dataset in inputs.data.items():
        if dataset.rows.kind not in ("plain", "subjects"):
            raise InvalidInput(
                f"{name}: its rows are of kind {dataset.rows.kind!r}, but must be subjects. Read a "
                '4-D file with one volume per subject as images(..., rows="subjects").'
            )
        if levels := getattr(dataset.columns, "levels", None):
            raise InvalidInput(
                f"{name}: column {next(iter(levels))} holds text. Leave it out, or pass it among "
                "the covariates."
            )


Effect = Annotated[float, Field(ge=0, le=100)]
Strength = Annotated[float, Field(ge=0, le=0.99)]
Decibels = Annotated[float, Field(ge=-40, le=80)]
LogRatio = Annotated[float, Field(ge=1, le=5)]
SWEEP_POINTS = 100
FEWEST_SIMULATED = 10
"""The sweep over variables per subject adds variables once it is down to this many subjects."""


class ParallelICAStudy(Spec):
    """The simulation study of parallel ICA's paper. It takes no data.

    Each sweep varies one setting of three simulated modalities, and holds the others at the default
    point. An empty list skips a sweep.
    """

    method: Literal["parallel_ica_study"] = "parallel_ica_study"
    effect_sizes: list[Effect] = Field([0, 0.5, 1, 1.5, 2, 2.5, 3], max_length=SWEEP_POINTS)
    """The sweep over the effect size."""
    link_strengths: list[Strength] = Field(
        [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6], max_length=SWEEP_POINTS
    )
    """The sweep over the link's correlation."""
    snrs: list[Decibels] = Field([0, 2, 4, 6, 8, 10], max_length=SWEEP_POINTS)
    """The sweep over the signal-to-noise ratio, in dB."""
    log_ratios: list[LogRatio] = Field([n / 4 for n in range(6, 17)], max_length=SWEEP_POINTS)
    """The sweep over log10(variables / subjects). Subjects are lowered as far as 10, and then
    variables are raised."""
    repeats: int = Field(40, ge=1, le=1000)
    """Simulated data sets at each point."""
    effect_size: Effect = 2
    """Default point: the shift of 1% of the linked source's entries, in standard deviations."""
    link_strength: Strength = 0.4
    """Default point: the correlation between the linked loadings."""
    snr: Decibels = 10
    """Default point: the signal-to-noise ratio in dB."""
    subjects: int = Field(200, ge=FEWEST_SIMULATED, le=5000)
    """Default point: the number of subjects."""
    variables: int = Field(10_000, ge=100, le=1_000_000)
    """Default point: the number of variables of each modality."""
    shapes: Literal["laplace", "mixed"] = "laplace"
    """The four non-Gaussian sources: all Laplace, or Laplace, uniform, exponential and logistic."""

    title: ClassVar[str] = "Simulation study of parallel ICA"
    solver_path: ClassVar[str] = "study:StudySolver"
    citations: ClassVar[tuple[str, ...]] = CITATIONS

    @property
    def sweeps(self) -> dict[str, list[float]]:
        """The values of each sweep that is not skipped, by the setting that it varies."""
        sweeps = {
            "effect_size": self.effect_sizes,
            "link_strength": self.link_strengths,
            "snr": self.snrs,
            "log_ratio": self.log_ratios,
        }
        return {name: sorted(set(map(float, each))) for name, each in sweeps.items() if each}

    def shape_at(self, log_ratio: float) -> tuple[int, int]:
        """Subjects and variables."""
        subjects = round(self.variables / 10**log_ratio)
        if subjects >= FEWEST_SIMULATED:
            return subjects, self.variables
        return FEWEST_SIMULATED, round(FEWEST_SIMULATED * 10**log_ratio)

    @property
    def _cells(self) -> int:
        """Of the largest simulated matrix."""
        shapes = [(self.subjects, self.variables), *map(self.shape_at, self.log_ratios)]
        return max(subjects * variables for subjects, variables in shapes)

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if not self.sweeps:
            raise ValueError("every sweep is empty; give at least one a value")
        if (sets := self.repeats * sum(map(len, self.sweeps.values()))) > limits.FITS:
            raise ValueError(f"{sets:,} data sets are above the limit of {limits.FITS:,}")
        if self._cells > 2**28:
            raise ValueError(f"subjects x variables may be at most {2**28:,} at any point")
        return self

    def resolve(self, inputs: Inputs) -> Self:
        if inputs.data:
            raise InvalidInput("data: ParallelICAStudy simulates its own data, and takes none.")
        return self

    def memory(self, inputs: Inputs) -> int:
        return 2**28 + 24 * self._cells
