"""The data as a few principal components, and the rotation of them that a fit starts from."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import polar

from unbraid_compute import tasks
from unbraid_compute.data.matrix import Array
from unbraid_compute.methods.locus.noise import measure_structure
from unbraid_compute.methods.locus.spec import SPARE_DIMENSIONS, Locus
from unbraid_compute.numerics.footprint import is_searched
from unbraid_compute.numerics.nuisance import orthonormal
from unbraid_compute.numerics.resampling import draw
from unbraid_compute.numerics.whitening import Order, Spectrum, Whitened, whiten


@dataclass(frozen=True)
class Reduced:
    white: Whitened
    """Its rows have mean square 1 over the edges, and are not centred."""
    noise_variance: float
    """Of one edge of one subject: the mean of the eigenvalues beyond the sources'."""
    noise: np.ndarray
    """The noise in weights @ white.values has the norm of weights @ noise as standard deviation."""
    start: np.ndarray
    """(components x components): the starting sources are start @ white.values[:components]."""
    structure: float
    """See `measure_structure`."""
    log_jacobian: float = 0.0
    """Of the transform, summed over the data. With it a likelihood is that of the given values."""

    def seen_by(self, spec: Locus) -> "Reduced":
        """The published algorithm has no use for the spare components."""
        if not (spec.rho and spec.preprocess):
            return self
        white = _keep_leading(self.white, spec.components)
        return replace(self, white=white, noise=self.noise[: spec.components])


def build_nuisance(row_count: int, design: np.ndarray | None) -> np.ndarray:
    """An orthonormal basis (rows x terms) of the mean, or of `design`, which has a constant."""
    return np.full((row_count, 1), row_count**-0.5) if design is None else orthonormal(design)


def reduce(
    values: Array,
    spec: Locus,
    design: np.ndarray | None,
    subjects: np.ndarray | None = None,
    *,
    at_most: bool = False,
) -> Whitened:
    """A driver that streams over the edges, and removes `design`. `subjects` picks the rows."""
    height = values.shape[0] if subjects is None else len(subjects)
    wanted = spec.dimensions(height)
    order: Order = partial(_dimensions, spec.components, wanted)
    if is_searched((height, values.shape[1]), wanted):
        # A rule would need the whole spectrum of thousands of subjects, and the search is slow
        # for components that hardly differ.
        order = min(wanted, spec.components + SPARE_DIMENSIONS) if spec.preprocess else wanted
    if design is not None and subjects is not None:
        design = design[subjects]
    nuisance = tasks.call("prepare", build_nuisance, height, design)
    return whiten(values, order, nuisance, rows=subjects, centre_rows=False, at_most=at_most)


def _dimensions(components: int, wanted: int, spectrum: Spectrum) -> int:
    return max(components, min(wanted, len(spectrum.values)))


def count_free_rows(white: Whitened) -> int:
    """The subjects less the removed terms. With fewer edges than that, only the mean counts."""
    is_limited_by_edges = white.dimensions == white.values.shape[1]
    return len(white.vectors) - 1 if is_limited_by_edges else white.dimensions


def with_start(white: Whitened, spec: Locus, structure: float | None = None) -> Reduced:
    """`structure` is measured unless it is given."""
    components = spec.components
    structure = structure or measure_structure(white.values, components)
    if spec.preprocess and structure == 1:
        white = _keep_leading(white, components + SPARE_DIMENSIONS)
    rest = max(white.total - white.eigenvalues[:components].sum(), 0)
    variance = rest / max(count_free_rows(white) - components, 1)
    noise = np.diag(np.sqrt(variance / white.eigenvalues[: white.components]))
    start = rotate(white.values[:components], np.eye(components))
    return Reduced(white, variance, noise, start, structure)


def _keep_leading(white: Whitened, count: int) -> Whitened:
    return replace(white, values=white.values[:count], vectors=white.vectors[:, :count])


def resampled(
    values: Array, spec: Locus, design: np.ndarray | None, whole: Reduced, rng: np.random.Generator
) -> Reduced:
    """The reduction of subjects drawn with replacement, whose copies share their noise."""
    count = values.shape[0]
    subjects = draw(count, rng)
    reduced = with_start(reduce(values, spec, design, subjects), spec, whole.structure)
    white = reduced.white
    weights = np.zeros((count, white.components))
    np.add.at(weights, subjects, white.vectors / np.sqrt(white.eigenvalues[: white.components]))
    return replace(reduced, noise=np.sqrt(whole.noise_variance) * weights.T)


def rotate(white: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """Orthogonal ICA by the symmetric fixed point with tanh (Hyvarinen 1999)."""
    rotation, samples = polar(rotation)[0], white.shape[1]
    squashed = np.empty_like(white)
    for _ in range(100):
        tasks.checkpoint()
        np.tanh(np.matmul(rotation.astype(white.dtype), white, out=squashed), out=squashed)
        slopes = samples - np.vecdot(squashed, squashed).astype(float)
        previous, rotation = rotation, polar(squashed @ white.T - slopes[:, None] * rotation)[0]
        if np.abs(np.vecdot(rotation, previous)).min() > 1 - 1e-6:
            break
    return rotation
