from collections.abc import Mapping
from dataclasses import asdict
from math import prod
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from unbraid_compute import limits
from unbraid_compute.data.dataset import Inputs, Layout
from unbraid_compute.errors import InvalidInput
from unbraid_compute.methods.spec import Criterion, Spec, Variation
from unbraid_compute.numerics.footprint import whitening_memory
from unbraid_compute.numerics.nuisance import Detrend, confound_positions
from unbraid_compute.numerics.series.description import describe_joining, describe_preprocessing
from unbraid_compute.numerics.series.settings import (
    PREPROCESSING_FIELDS,
    DummyVolumes,
    HighPass,
    LowPass,
    Preprocessing,
    ScaleVoxels,
    SmoothingFwhm,
    has_drift_confounds,
    resolve_preprocessing,
)
from unbraid_compute.numerics.standardization import has_named_variables
from unbraid_compute.results.result import DATA


class ICA(Spec):
    """Spatial ICA by extended Infomax: data = loadings @ sources + means + residual."""

    method: Literal["ica"] = "ica"
    components: Annotated[int, Field(ge=1, le=limits.COMPONENTS)] | Literal["auto"] = "auto"
    """The number of sources, or "auto" to estimate it from the spectrum."""
    density: Literal["extended", "skewed", "logistic"] = "extended"
    """With "extended" each source gets a super- or sub-Gaussian density. "skewed" also fits the
    asymmetry of the former, which separates overlapping networks. "logistic" is classic Infomax,
    which cannot find sub-Gaussian sources."""
    detrend: Detrend | Literal["auto"] = "auto"
    """The degree of the polynomial over rows to remove from each column, run by run: 0 removes the
    mean. For a time series, "auto" removes slow drifts unless the confounds do: it is 0 with a
    `high_pass` of 1/128 Hz if the repetition time is known, and else 2. For tensors and a bare
    matrix, which may be a square mixture, it is "none", and otherwise 0."""
    high_pass: HighPass = None
    low_pass: LowPass = None
    smoothing_fwhm: SmoothingFwhm = None
    dummy_volumes: DummyVolumes = "auto"
    scale_voxels: ScaleVoxels = "auto"
    standardize: bool = True
    """Divide each named variable of a table by its standard deviation, so that its unit does not
    matter. Time series, images, networks, genotypes and bare matrices are never scaled so."""
    tolerance: float = Field(1e-4, ge=1e-7, le=0.1)
    """The fit has converged when no entry of the relative gradient on the full data is larger."""
    max_iterations: int = Field(1000, ge=1, le=100_000)
    """The most steps to take on the full data."""

    title: ClassVar[str] = "Independent component analysis"
    solver_path: ClassVar[str] = "solver:ICASolver"
    extras: ClassVar[tuple[str, ...]] = ("confounds",)
    subject_row_kinds: ClassVar[tuple[str, ...]] = ("subjects",)
    fit_fields: ClassVar[tuple[str, ...]] = ("density", "tolerance", "max_iterations")
    citations: ClassVar[tuple[str, ...]] = (
        "Bell and Sejnowski (1995), Neural Computation 7, 1129-1159.",
        "Lee, Girolami and Sejnowski (1999), Neural Computation 11, 417-441.",
        "Ablin, Cardoso and Gramfort (2018), IEEE Transactions on Signal Processing 66, 4040-4049.",
    )

    @property
    def preprocessing(self) -> Preprocessing:
        """Of a resolved spec."""
        return Preprocessing.from_settings(vars(self))

    def resolve(self, inputs: Inputs) -> Self:
        rows, columns = inputs.only.rows, inputs.only.columns
        if "confounds" in inputs.extras:
            confound_positions(inputs)
        columns.require_numbers()
        drifts_removed = has_drift_confounds(inputs, confounds_per_run=len(rows.runs) == 1)
        settings = dict(vars(self))
        if (
            self.detrend == "auto"
            and rows.kind == "plain"
            and self.standardizes_columns(inputs.only.layout)
        ):
            settings["detrend"] = 0
        steps = resolve_preprocessing(settings, inputs.only, drifts_removed)
        rank = max(min(steps.count_free_dimensions(rows), columns.count - 1), 0)
        if (least := 1 if self.components == "auto" else self.components) > rank:
            run = f" in {rows.runs[0].name}" if len(rows.runs) == 1 else ""
            raise InvalidInput(
                f"components: {least} cannot be found, since {rows.count} rows x "
                f"{columns.count} columns{run} have rank {rank} at most with "
                f"{steps.format_rank_settings()}. Ask for fewer, and check that rows are time "
                "points or subjects."
            )
        return self.replace(**asdict(steps))

    def standardizes_columns(self, layout: Layout) -> bool:
        is_table = layout.rows.kind in ("subjects", "plain") and has_named_variables(layout.columns)
        return self.standardize and is_table and layout.rows.count > 1

    def count_subjects(self, inputs: Inputs) -> int:
        """The rows of a table of named variables are subjects, even without IDs."""
        rows = inputs.only.rows
        if rows.kind == "plain" and has_named_variables(inputs.only.columns):
            return rows.count
        return super().count_subjects(inputs)

    def describe_steps(self, inputs: Inputs, summary: dict[str, Any]) -> list[str]:
        confounds = inputs.extras.get("confounds")
        sentences = describe_preprocessing(self.preprocessing, inputs.only.rows, confounds, summary)
        if self.standardizes_columns(inputs.only.layout):
            sentences.insert(0, "Each variable was scaled to unit variance.")
        sentences += describe_joining(inputs.only.rows, confounds)
        chosen = f", and {summary['components']} components were chosen from the spectrum"
        return [*sentences, f"Each row lost its mean{chosen * (self.components == 'auto')}."]

    def list_unused_fields(
        self, layouts: Mapping[str, Layout], summary: dict[str, Any]
    ) -> set[str]:
        unused = set() if self.standardizes_columns(layouts[DATA]) else {"standardize"}
        is_series = layouts[DATA].rows.kind == "time"
        return unused if is_series else unused | {"dummy_volumes", "scale_voxels"}

    def criterion(self, varied: frozenset[str]) -> Criterion | None:
        # Other preprocessing leaves other data, whose likelihood cannot be compared.
        return None if varied & {*PREPROCESSING_FIELDS, "standardize"} else Criterion("bic")

    def variations(self) -> tuple[Variation, ...]:
        return () if self.components == 1 else ("start", "bootstrap")

    def memory(self, inputs: Inputs) -> int:
        rows = inputs.only.rows
        terms = rows.count - self.preprocessing.count_free_dimensions(rows)
        terms += sum(table.columns.count for table in inputs.extras.values())
        if (removed := inputs.only.removed_confounds) is not None:
            terms += removed.shape[1] * len(rows.runs)
        copies = 24 * prod(inputs.only.shape) * self.standardizes_columns(inputs.only.layout)
        return copies + whitening_memory(inputs.only, self.components, terms)
