from collections.abc import Mapping
from dataclasses import asdict
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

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
from unbraid_compute.results.result import DATA

FamilyName = Literal["gaussian", "wishart", "measures", "bernoulli"]

CLASSES = 200
MEASURES = 32
"""Each class of the "measures" family has a parameter for every pair of them."""
COLUMNS_PER_CLASS = 5
MIN_EIGENVALUE, MAX_DIFFUSIVITY = 0.01, 10
"""Of a tensor, as multiples of the median mean diffusivity. Free water has about 4."""
PUBLISHED_BOUND, TENSOR_BOUND = 300.0, 12.0
"""Wishart log-odds grow without limit in outlying tensors, which become spikes under the published
bound. In fMRI and lesion maps the large log-odds are the signal, and a lower bound clips it."""
_FAMILY_STEPS = {
    "wishart": "Tensors that were not positive definite, or whose mean diffusivity exceeded "
    f"{MAX_DIFFUSIVITY} times the median, were excluded and set to 0 in the maps. Eigenvalues were "
    f"raised to at least {MIN_EIGENVALUE} times that median.",
    "measures": "Each measure was replaced by its normal scores.",
    "bernoulli": "Each map was taken as 1 where it is not 0.",
}


class DICA(Spec):
    """Distributional ICA: mixtures over the voxels, then ICA of the log-odds of their classes."""

    method: Literal["dica"] = "dica"
    components: int = Field(ge=1, lt=CLASSES)
    """The number of sources, which must be below the number of classes."""
    classes: int = Field(20, ge=2, le=CLASSES)
    """The number of classes in each mixture."""
    family: FamilyName | None = None
    """The classes' distribution: "gaussian" for a time series, "wishart" for diffusion tensors,
    "measures" for several measures per voxel, "bernoulli" for binary maps. By default it follows
    from the data, where that is plain."""
    mixtures: int = Field(200, ge=1, le=2000)
    """How many mixtures to fit from different starts and pool. 1 is the published method, whose
    components change with the seed."""
    log_odds: Literal["auto", "bounded", "exact"] = "auto"
    """With "bounded", as published, `log_odds_bound` limits them. "exact" log-odds are linear
    in a few statistics, which limits the components: to 7 for tensors. "auto" is "bounded", except
    for a full series, whose log-odds would nearly all lie at the bound."""
    log_odds_bound: Annotated[float, Field(ge=1, le=700)] | Literal["auto"] = "auto"
    """With "bounded" log-odds, e**-log_odds_bound is added to every weight. "auto" is 12 for pooled
    mixtures of tensors, and otherwise the published 300."""
    principal_components: Annotated[int, Field(ge=1, le=1000)] | None = 40
    """The "gaussian" family models at most this many; with None it models the full series."""
    detrend: Detrend | Literal["auto"] = "auto"
    """The degree of the polynomial that the "gaussian" family removes from each column, run by
    run. For a time series, "auto" removes slow drifts unless the confounds do: it is 0 with a
    `high_pass` of 1/128 Hz if the repetition time is known, and else 3, as it is for one mixture.
    It is 0 for subjects, and otherwise "none"."""
    high_pass: HighPass = None
    low_pass: LowPass = None
    smoothing_fwhm: SmoothingFwhm = None
    dummy_volumes: DummyVolumes = "auto"
    scale_voxels: ScaleVoxels = "auto"
    start: Literal["auto", "best", "identity", "random"] = "auto"
    """Where ICA starts. "best" keeps the likeliest of several random starts. "auto" is "identity"
    for one mixture, as published, and otherwise "best"."""
    density: Literal["auto", "extended", "logistic"] = "auto"
    """With "extended" each source gets a super- or sub-Gaussian density. "auto" is "logistic" for
    one mixture, as published, and for binary maps; otherwise it is "extended"."""
    tolerance: float = Field(1e-4, ge=1e-7, le=0.1)
    """ICA has converged when no entry of the relative gradient on the full data is larger."""
    mixture_tolerance: float = Field(1e-3, ge=1e-6, le=1)
    """EM has converged when a step gains less log-likelihood per column. The members of a pool
    stop at 20 times this."""
    max_iterations: int = Field(1000, ge=1, le=100_000)
    """The most steps of EM for each mixture, and of ICA for each start."""

    title: ClassVar[str] = "Distributional independent component analysis"
    solver_path: ClassVar[str] = "solver:DICASolver"
    extras: ClassVar[tuple[str, ...]] = ("confounds",)
    subject_row_kinds: ClassVar[tuple[str, ...]] = ("subjects",)
    fit_fields: ClassVar[tuple[str, ...]] = (
        *("components", "classes", "mixtures", "log_odds", "log_odds_bound", "start", "density"),
        *("tolerance", "mixture_tolerance", "max_iterations"),
    )
    citations: ClassVar[tuple[str, ...]] = (
        "Wu, Pal, Kang and Guo (2022), Distributional independent component analysis for diverse "
        "neuroimaging modalities, Biometrics 78(3), 1092-1105, doi:10.1111/biom.13594.",
        "Bell and Sejnowski (1995), Neural Computation 7, 1129-1159.",
    )

    @property
    def preprocessing(self) -> Preprocessing:
        """Of a resolved spec."""
        return Preprocessing.from_settings(vars(self))

    def resolve(self, inputs: Inputs) -> Self:
        """The family stays open where it depends on whether the values are binary."""
        rows, columns = inputs.only.rows, inputs.only.columns
        columns.require_numbers()
        if self.components >= self.classes:
            raise InvalidInput(
                f"components: {self.components} were asked for, but {self.classes} classes have "
                f"only {self.classes - 1} log-odds. Ask for fewer components or more classes."
            )
        if columns.count < COLUMNS_PER_CLASS * self.classes:
            raise InvalidInput(
                f"classes: {self.classes} classes need at least {COLUMNS_PER_CLASS * self.classes} "
                f"columns, but the data has {columns.count}. Check that columns are voxels."
            )
        if self.family is None and rows.kind == "time" and rows.count == 6:
            raise InvalidInput(
                "data: an image of six volumes may hold tensors. Read it with tensors(..., "
                'order=...), the source of kind "tensors", or else state the family.'
            )
        family = self.family or {"tensor": "wishart", "measures": "measures"}.get(rows.kind)
        likely = family or ("gaussian" if rows.kind == "time" else "bernoulli")
        steps = self._resolve_preprocessing(inputs, likely)
        usual_start = "identity" if self.mixtures == 1 else "best"
        full_series = likely == "gaussian" and self.principal_components is None
        usual_odds = "exact" if full_series else "bounded"
        usual_bound = TENSOR_BOUND if family == "wishart" and self.mixtures > 1 else PUBLISHED_BOUND
        resolved = self.replace(
            log_odds_bound=usual_bound if self.log_odds_bound == "auto" else self.log_odds_bound,
            log_odds=usual_odds if self.log_odds == "auto" else self.log_odds,
            family=family,
            **asdict(steps),
            start=usual_start if self.start == "auto" else self.start,
            density=self.density_for(family) if family else self.density,
        )
        resolved._check_family(inputs, likely)
        return resolved

    def _resolve_preprocessing(self, inputs: Inputs, family: str) -> Preprocessing:
        settings, rows = dict(vars(self)), inputs.only.rows
        if family != "gaussian":
            inert = (None, "auto", "none", False)
            given = [name for name in PREPROCESSING_FIELDS if settings[name] not in inert]
            given += ["detrend"] * (self.detrend == 0) + list(inputs.extras)
            if given:
                raise InvalidInput(f'{min(given)}: this applies only to family="gaussian".')
            return Preprocessing(detrend="none")
        is_published = self.mixtures == 1
        if self.scale_voxels == "auto" and is_published:
            settings["scale_voxels"] = False
        if self.detrend == "auto" and rows.kind not in ("time", "subjects"):
            settings["detrend"] = "none"
        elif self.detrend == "auto" and rows.kind == "time" and is_published:
            settings["detrend"] = 3
        drifts_removed = has_drift_confounds(inputs, confounds_per_run=len(rows.runs) == 1)
        return resolve_preprocessing(settings, inputs.only, drifts_removed, degree=3)

    def describe_steps(self, inputs: Inputs, summary: dict[str, Any]) -> list[str]:
        bounding = []
        if bound := self.get_bound():
            bounding.append(f"Log-odds were taken after adding exp(-{bound:g}) to each weight.")
        if summary["family"] != "gaussian":
            return [_FAMILY_STEPS[summary["family"]], *bounding]
        confounds = inputs.extras.get("confounds")
        sentences = describe_preprocessing(self.preprocessing, inputs.only.rows, confounds, summary)
        sentences += [*describe_joining(inputs.only.rows, confounds), "Each row lost its mean."]
        if count := summary.get("principal_components"):
            sentences.append(f"The mixtures modelled {count} principal components.")
        return sentences + bounding

    def list_unused_fields(
        self, layouts: Mapping[str, Layout], summary: dict[str, Any]
    ) -> set[str]:
        unused = {"log_odds_bound"} if self.log_odds == "exact" else set()
        if summary["family"] != "gaussian":
            unused |= {*PREPROCESSING_FIELDS, "principal_components"}
        elif layouts[DATA].rows.kind != "time":
            unused |= {"dummy_volumes", "scale_voxels"}
        return unused

    def get_bound(self) -> float:
        """The bound of a resolved spec's log-odds, or 0 if they are exact."""
        return float(self.log_odds_bound) if self.log_odds == "bounded" else 0.0

    def density_for(self, family: str) -> Literal["extended", "logistic"]:
        # A sub-Gaussian density would prefer the contrast of two lesion patterns to each of them.
        if self.density == "auto":
            return "logistic" if self.mixtures == 1 or family == "bernoulli" else "extended"
        return self.density

    def _check_family(self, inputs: Inputs, family: str) -> None:
        rows = inputs.only.rows
        if family == "wishart" and rows.kind != "tensor":
            raise InvalidInput('family: "wishart" needs tensors. Read them with ub.tensors.')
        if family == "measures" and rows.count > MEASURES:
            raise InvalidInput(
                f'family: "measures" takes at most {MEASURES} rows, and the data has {rows.count}. '
                'Use "gaussian", and check that columns are voxels.'
            )
        if inputs.extras:
            confound_positions(inputs)
        rank = self._statistics(inputs, family)
        if rank < 1:
            settings = self.preprocessing.format_rank_settings()
            raise InvalidInput(f"detrend: {settings} leaves nothing of {rows.count} rows.")
        if self.log_odds == "exact" and self.components > rank:
            raise InvalidInput(
                f"components: {self.components} were asked for, but exact log-odds of the {family} "
                f"family have rank {rank} at most on this data. Ask for at most {rank}."
            )

    def _statistics(self, inputs: Inputs, family: str | None) -> int:
        """The number of statistics in which a class's log density is linear."""
        rows = inputs.only.rows
        if family == "gaussian":
            left = self.preprocessing.count_free_dimensions(rows)
            return min(left, self.principal_components or left)
        sizes = {"wishart": 7, "measures": rows.count * (rows.count + 3) // 2}
        return sizes.get(family or "", rows.count)

    def criterion(self, varied: frozenset[str]) -> Criterion | None:
        # BIC is the mixture's. It knows nothing of components, and other features are other data.
        return Criterion("bic") if varied == {"classes"} else None

    def variations(self) -> tuple[Variation, ...]:
        return ("start", "bootstrap")

    def memory(self, inputs: Inputs) -> int:
        dataset = inputs.only
        reduced = self.family == "gaussian" or (self.family is None and dataset.rows.kind == "time")
        reduction = whitening_memory(dataset, self.principal_components or 0) if reduced else 0
        scores = 8 * self.mixtures * self.classes * self._statistics(inputs, self.family)
        pooling = 240 * self.components * min(dataset.columns.count, 2**15)
        maps = (40 * self.components + 64) * dataset.columns.count
        return max(reduction, 2**28 + scores + max(pooling, maps))
