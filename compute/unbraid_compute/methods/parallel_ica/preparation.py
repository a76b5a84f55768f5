"""From datasets to the whitened modalities of their shared subjects."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.columns.voxels import Voxels
from unbraid_compute.data.dataset import Dataset, Inputs
from unbraid_compute.data.join import Join
from unbraid_compute.errors import InvalidInput
from unbraid_compute.methods.parallel_ica import spec as settings
from unbraid_compute.methods.parallel_ica.ancestry import Ancestry, estimate_ancestry
from unbraid_compute.methods.parallel_ica.weighting import WeightedLoadings, weight_loadings
from unbraid_compute.numerics.nuisance import extended, orthonormal, regressors
from unbraid_compute.numerics.order import estimate_order, smoothness
from unbraid_compute.numerics.standardization import standardize_columns
from unbraid_compute.numerics.whitening import Order, Spectrum, Whitened, whiten


@dataclass(frozen=True)
class Prepared:
    modalities: dict[str, Whitened]
    nuisance: np.ndarray
    """An orthonormal basis (subjects x terms) of the mean, the covariates and ancestry."""
    weighted: dict[str, WeightedLoadings]
    sphering: np.ndarray | None = None
    """If the columns were resampled, what has whitened all rows again."""
    scales: dict[str, np.ndarray] = field(default_factory=dict)
    """For the modalities that were standardised, what each variable was divided by."""
    uncentred: tuple[str, ...] = ()
    """The modalities whose rows keep their means."""
    ancestry: Ancestry | None = None
    ancestry_modality: str | None = None

    @property
    def whites(self) -> list[np.ndarray]:
        return [white.values for white in self.modalities.values()]

    @property
    def loadings(self) -> np.ndarray:
        """The weighted loadings (subjects x components) that links are measured on."""
        return self._stack_loadings([each.values for each in self.weighted.values()])

    @property
    def unweighted_loadings(self) -> np.ndarray:
        """(subjects x components), less the weighted fit of the nuisance."""
        return self._stack_loadings([each.residuals for each in self.weighted.values()])

    @property
    def raw_loadings(self) -> np.ndarray:
        """(subjects x components), less the ordinary fit of the nuisance."""
        return self._stack_loadings([white.dewhitening for white in self.modalities.values()])

    def _stack_loadings(self, blocks: list[np.ndarray]) -> np.ndarray:
        """Of all whitened rows, on one scale whatever the data's units."""
        pairs = zip(blocks, self.modalities.values(), strict=True)
        loadings = np.hstack([block / np.sqrt(white.eigenvalues[0]) for block, white in pairs])
        return loadings if self.sphering is None else loadings @ np.linalg.inv(self.sphering)

    @property
    def subjects(self) -> int:
        """Their number, less one for each term of the covariates and of ancestry."""
        return self.nuisance.shape[0] - self.nuisance.shape[1] + 1


def prepare(spec: settings.ParallelICA, inputs: Inputs) -> Prepared:
    """A driver. Each modality is streamed over twice."""
    join = settings.subjects_of(inputs)
    nuisance = tasks.call("prepare", _nuisance, inputs.extras.get("covariates"), join)
    ancestry = None
    if (source := spec.get_ancestry_modality(inputs)) is not None:
        genotypes = inputs.data[source].values, join.positions[source]
        ancestry_count = None if spec.ancestry == "auto" else spec.ancestry
        ancestry = tasks.call("prepare", estimate_ancestry, *genotypes, ancestry_count)
        nuisance = tasks.call("prepare", _extend_nuisance, nuisance, ancestry.components)
    modalities, scales = {}, {}
    for name, count in settings.per_modality("components", spec.components, [*inputs.data]).items():
        dataset, positions = inputs.data[name], join.positions[name]
        order = count if isinstance(count, int) else _rule(spec, dataset, len(inputs.data), join)
        rows = None if np.array_equal(positions, np.arange(dataset.rows.count)) else positions
        values, centre_rows = dataset.values, spec.centres_rows(dataset.columns)
        if spec.scales(dataset.columns):
            values, scales[name] = tasks.call("prepare", standardize_columns, values, positions)
        try:
            modalities[name] = whiten(values, order, nuisance, rows=rows, centre_rows=centre_rows)
        except InvalidInput as error:
            raise InvalidInput(f"{name}: {str(error).removeprefix('data: ')}") from None
    loadings = {name: white.dewhitening for name, white in modalities.items()}
    weighted = tasks.call("prepare", _weight_modalities, loadings, nuisance)
    uncentred = tuple(n for n, own in inputs.data.items() if not spec.centres_rows(own.columns))
    return Prepared(
        modalities,
        nuisance,
        weighted,
        scales=scales,
        uncentred=uncentred,
        ancestry=ancestry,
        ancestry_modality=source,
    )


def _weight_modalities(
    loadings: dict[str, np.ndarray], nuisance: np.ndarray
) -> dict[str, WeightedLoadings]:
    return {name: weight_loadings(values, nuisance) for name, values in loadings.items()}


def _extend_nuisance(nuisance: np.ndarray, ancestry: np.ndarray) -> np.ndarray:
    basis = extended(nuisance, ancestry) if ancestry.size else nuisance
    if len(basis) - basis.shape[1] + 1 < settings.LEAST_SUBJECTS:
        raise InvalidInput(
            f"ancestry: {ancestry.shape[1]} components and {nuisance.shape[1] - 1} covariate terms "
            f"leave too few degrees of freedom for {len(basis)} subjects. Use fewer of either."
        )
    return basis


def _nuisance(covariates: Dataset | None, join: Join) -> np.ndarray:
    subjects = join.rows.count
    if covariates is None:
        return np.full((subjects, 1), subjects**-0.5)
    basis = orthonormal(regressors(covariates, join.positions["covariates"], "covariates"))
    if subjects - basis.shape[1] + 1 < settings.LEAST_SUBJECTS:
        raise InvalidInput(
            f"covariates: their {basis.shape[1] - 1} terms leave too little of {subjects} "
            "subjects. A column of text takes one term for each value. Keep only the columns that "
            "you need."
        )
    return basis


def _rule(spec: settings.ParallelICA, dataset: Dataset, modalities: int, join: Join) -> Order:
    factor = 1.0
    if isinstance(dataset.columns, Voxels):
        factor = tasks.call("prepare", smoothness, dataset.values, dataset.columns)
    rule = partial(count_components, subjects=join.rows.count, share=modalities, smooth=factor)
    if spec.estimator == "published":
        return rule
    return partial(_limit_order, rule, factor, spec.links)


def _limit_order(
    rule: Callable[[Spectrum], int], smooth: float, link_count: int, spectrum: Spectrum
) -> int:
    """Real noise is not white and exceeds the edge, and each needless component costs power."""
    return min(rule(spectrum), max(estimate_order(spectrum, smooth), link_count))


def count_components(spectrum: Spectrum, subjects: int, share: int, smooth: float) -> int:
    """The eigenvalues beyond the Marchenko-Pastur edge of the noise, whose level the median gives.

    No modality takes more than one in `share` of the subjects' dimensions: beyond that, some
    combination of the modalities' loadings is perfectly related whatever the data.
    """
    values = spectrum.values
    count = len(values)
    if count > spectrum.dimensions // 2:
        fewer, more = sorted([subjects, spectrum.samples / smooth])
        # The median of that law is 1 - 0.35 x the ratio of the sides, to within 1%.
        noise = np.median(values) / (1 - 0.35 * fewer / more)
        count = int(np.sum(values > 1.05 * noise * (1 + (fewer / more) ** 0.5) ** 2))
    room = spectrum.dimensions if spectrum.samples > subjects else subjects - 1
    return max(1, min(count, room // share, settings.COMPONENTS))
