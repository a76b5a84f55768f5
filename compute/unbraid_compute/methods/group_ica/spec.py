from dataclasses import asdict
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from unbraid_compute import limits
from unbraid_compute.data.dataset import Inputs
from unbraid_compute.errors import InvalidInput
from unbraid_compute.methods.group_ica.study import group_by_person, study_of, subjects_of
from unbraid_compute.methods.spec import Criterion, Spec, Variation
from unbraid_compute.numerics.footprint import matrix_memory
from unbraid_compute.numerics.nuisance import Degree, check_runs
from unbraid_compute.numerics.series.description import describe_preprocessing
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
from unbraid_compute.tasks import FUSE_BYTES

SMALL_STUDY = FUSE_BYTES // 4
"""A study of up to this many bytes is reduced in one task, which then holds all its reductions."""
MAX_EXTRA_CANDIDATES = 30
UNITS = {
    "mean": "percent of each run's mean intensity",
    "noise": "standard deviations of each run's residual noise",
    "none": "the data's own units",
}
"""Of time courses, amplitudes and subject maps, by `intensity_scale`."""


class GroupICA(Spec):
    """Spatial ICA of many runs, with each subject's time courses and maps by dual regression."""

    method: Literal["group_ica"] = "group_ica"
    components: int = Field(20, ge=1, le=limits.COMPONENTS)
    """The number of group sources."""
    subject_components: Annotated[int, Field(ge=1, le=2 * limits.COMPONENTS)] | None = None
    """How many principal components of each run go into the group. By default twice `components`,
    or as many as the shortest run allows."""
    density: Literal["skewed", "extended", "logistic"] = "skewed"
    """With "extended" each source gets a super- or sub-Gaussian density. "skewed" also fits the
    asymmetry of the former, which separates overlapping networks. "logistic" is classic Infomax,
    which cannot find sub-Gaussian sources."""
    detrend: Degree | Literal["auto"] = "auto"
    """The degree of the polynomial over time to remove from each voxel, run by run: 0 removes the
    mean. "auto" removes slow drifts unless the confounds do: it is 0 with a `high_pass` of 1/128 Hz
    if all repetition times are known, and else 2."""
    high_pass: HighPass = None
    low_pass: LowPass = None
    smoothing_fwhm: SmoothingFwhm = None
    dummy_volumes: DummyVolumes = "auto"
    scale_voxels: ScaleVoxels = "auto"
    intensity_scale: Literal["auto", "mean", "noise", "none"] = "auto"
    """The unit of time courses, amplitudes and subject maps: a percent of each run's "mean"
    intensity, the standard deviation of its residual "noise", or with "none" the data's own. "auto"
    is "mean" if every run has its mean image, and otherwise "noise"."""
    tolerance: float = Field(1e-4, ge=1e-7, le=0.1)
    """The fit has converged when no entry of the relative gradient on all voxels is larger."""
    max_iterations: int = Field(1000, ge=1, le=100_000)
    """The most steps to take on all voxels."""

    title: ClassVar[str] = "Group independent component analysis"
    solver_path: ClassVar[str] = "solver:GroupICASolver"
    extras: ClassVar[tuple[str, ...]] = ("confounds",)
    fit_fields: ClassVar[tuple[str, ...]] = ("density", "tolerance", "max_iterations")
    citations: ClassVar[tuple[str, ...]] = (
        "Calhoun, Adali, Pearlson and Pekar (2001), Human Brain Mapping 14, 140-151.",
        "Nickerson, Smith, Ongur and Beckmann (2017), Frontiers in Neuroscience 11, 115.",
        "Lee, Girolami and Sejnowski (1999), Neural Computation 11, 417-441.",
    )

    @property
    def preprocessing(self) -> Preprocessing:
        """Of a resolved spec."""
        return Preprocessing.from_settings(vars(self))

    @property
    def candidate_count(self) -> int:
        """The most principal components of the group among which the sources are sought."""
        return self.components + min(self.components, MAX_EXTRA_CANDIDATES)

    def resolve(self, inputs: Inputs) -> Self:
        study = study_of(inputs)
        runs, columns = study.rows.runs, study.columns.count
        if "confounds" in inputs.extras:
            check_runs(study.rows, inputs.extras["confounds"].rows)
        study.columns.require_numbers()
        drifts_removed = has_drift_confounds(inputs, confounds_per_run=True)
        steps = resolve_preprocessing(vars(self), study, drifts_removed)
        shortest = min(runs, key=steps.count_free_rows)
        rank = min(steps.count_free_rows(shortest), columns - 1)
        kept = self.subject_components or min(2 * self.components, rank)
        for field, count in {"components": self.components, "subject_components": kept}.items():
            if count > rank:
                raise InvalidInput(
                    f"{field}: {count} were asked for, but {shortest.name} has {shortest.length} "
                    f"volumes x {columns} columns, and so rank {rank} at most with "
                    f"{steps.format_rank_settings()}. Ask for fewer, or leave that run out."
                )
        if kept * len(runs) < self.components:
            raise InvalidInput(
                f"subject_components: {kept} from each of {len(runs)} runs are fewer than the "
                f"{self.components} components. Ask for more."
            )
        return self.replace(subject_components=kept, **asdict(steps))

    def describe_steps(self, inputs: Inputs, summary: dict[str, Any]) -> list[str]:
        rows, confounds = study_of(inputs).rows, inputs.extras.get("confounds")
        return [
            *describe_preprocessing(self.preprocessing, rows, confounds, summary),
            f"Each run was reduced to {self.subject_components} whitened principal components, "
            "which were weighted by their autocorrelation and reduced together to the "
            f"{self.components} dimensions that the runs share most.",
            "Subjects' time courses and maps came from dual regression with time courses of unit "
            f"variance, and are in {UNITS[summary['intensity_scale']]}.",
        ]

    def criterion(self, varied: frozenset[str]) -> Criterion | None:
        # Other preprocessing leaves other data, and more subject components always explain more.
        incomparable = PREPROCESSING_FIELDS | {"subject_components", "intensity_scale"}
        return None if varied & incomparable else Criterion("bic")

    def count_subjects(self, inputs: Inputs) -> int:
        return len(group_by_person(subjects_of(study_of(inputs).rows)))

    def check_subset(self, inputs: Inputs, subject_count: int) -> None:
        if (total := subject_count * (self.subject_components or 0)) < self.components:
            raise InvalidInput(f"subject_components: {total} in all are fewer than the components.")

    def variations(self) -> tuple[Variation, ...]:
        return () if self.components == 1 else ("start", "bootstrap")

    def memory(self, inputs: Inputs) -> int:
        """The largest of: reducing one run, reducing the group, and joining the time courses."""
        study, kept = study_of(inputs), self.subject_components or 2 * self.components
        runs, columns = study.rows.runs, study.columns.count
        longest, rows = max(run.length for run in runs), kept * len(runs)
        run = matrix_memory(
            (longest, columns), longest * columns * study.values.dtype.itemsize, kept
        )
        group = matrix_memory((rows, columns), 4 * rows * columns, self.candidate_count)
        results = self.components * (4 * study.rows.count + 32 * len(subjects_of(study.rows)))
        held = 2 * inputs.size if inputs.size <= SMALL_STUDY else 0
        return max(run, group, results + 8 * study.rows.count) + held
