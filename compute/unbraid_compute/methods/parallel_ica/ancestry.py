"""Principal components of standardised genotypes that reflect population structure."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.special import chdtri

from unbraid_compute.data.matrix import Array, spans
from unbraid_compute.methods.parallel_ica.spec import MAX_ANCESTRY_COMPONENTS
from unbraid_compute.numerics.footprint import READ_BYTES
from unbraid_compute.numerics.infomax import orthogonal
from unbraid_compute.tasks import checkpoint

TRACY_WIDOM_QUANTILE = 2.02
"""The upper 1% point of the largest eigenvalue's fluctuation."""
REGION_COUNT, MIN_REGION_SNPS = 200, 10
"""A region is a run of neighbouring SNPs: 1/200 of them, or about 15 Mb of a human genome."""
MIN_MEDIAN_RATIO = 0.8
"""A component near the noise edge is genome-wide if its median SNP gives this much of its
eigenvalue."""
TAIL_PROBABILITY = 1e-3
"""A SNP is an outlier if Gaussian SNP weights would exceed its own this rarely."""
MAX_OUTLIER_SHARE = 0.05
"""Outlying SNPs are excluded until they explain no more than this of any component."""
MAX_ITERATIONS = 12
ROTATION_STEPS = 15


@dataclass(frozen=True)
class Ancestry:
    components: np.ndarray
    """(subjects x components), with mean 0 and variance 1."""
    eigenvalues: np.ndarray
    """Those of `components`. Unrelated subjects of one population have eigenvalues around 1."""
    spectrum: np.ndarray
    """The leading eigenvalues, whether selected or not."""
    snp_count: int
    """The SNPs that the components were computed from."""


@dataclass(frozen=True)
class _Genotypes:
    values: Array
    rows: np.ndarray

    def read_blocks(self, mask: np.ndarray) -> Iterator[np.ndarray]:
        """The standardised SNPs in `mask` (SNPs,). A constant SNP is a column of zeros."""
        height, width = self.values.shape
        for span in spans(width, max(READ_BYTES // (16 * height), 1)):
            checkpoint()
            if mask[span].any():
                block = self.values[:, span][self.rows].compress(mask[span], axis=1)
                # Values that are not finite are reported by the whitening, with their position.
                block = np.nan_to_num(block.astype(np.float32), copy=False, posinf=0, neginf=0)
                block -= block.mean(axis=0, dtype=float).astype(np.float32)
                deviations = np.sqrt(np.einsum("ij,ij->j", block, block) / len(block))
                block /= np.where(deviations > 1e-6, deviations, np.inf)
                yield block

    def compute_gram(self, mask: np.ndarray) -> np.ndarray:
        gram = np.zeros((len(self.rows),) * 2)
        for block in self.read_blocks(mask):
            gram += block @ block.T
        return gram

    def compute_weights(self, vectors: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """(components x SNPs in `mask`). The mean square of a row is its eigenvalue."""
        projection = vectors.T.astype(np.float32)
        return np.hstack([projection @ block for block in self.read_blocks(mask)])


def estimate_ancestry(values: Array, rows: np.ndarray, count: int | None) -> Ancestry:
    """From some `rows` of allele counts (subjects x SNPs): `count` components, or else a selection.

    Drift acts on all SNPs, whereas a block in linkage disequilibrium or a set of SNPs that share a
    trait acts on few. The selection excludes SNPs with outlying weights, so that such a set is
    neither a component nor mixed into one. It keeps components whose median SNP exceeds the noise.
    """
    genotypes = _Genotypes(values, rows)
    mask = np.concatenate(
        [block.any(axis=0) for block in genotypes.read_blocks(np.ones(values.shape[1], bool))]
    )
    gram = genotypes.compute_gram(mask)
    for iteration in range(MAX_ITERATIONS):
        eigenvalues, vectors = np.linalg.eigh(gram / max(mask.sum(), 1))
        eigenvalues, vectors = eigenvalues[:0:-1], vectors[:, :0:-1]
        selected = np.arange(_count_structured(eigenvalues) if count is None else count)
        if count is not None or not selected.size:
            break
        weights = genotypes.compute_weights(vectors[:, selected], mask)
        squares = _rotate_to_sparse(weights) ** 2
        outliers = _find_outliers(squares)
        is_local = squares.sum(axis=1, where=outliers) > MAX_OUTLIER_SHARE * squares.sum(axis=1)
        if not is_local.any() or iteration == MAX_ITERATIONS - 1:
            edge = _compute_noise_edge(eigenvalues[len(selected) :])
            thresholds = np.minimum(edge, MIN_MEDIAN_RATIO * eigenvalues[selected])
            selected = selected[np.median(weights**2, axis=1) / chdtri(1, 0.5) > thresholds]
            break
        excluded = np.zeros_like(mask)
        excluded[mask] = outliers[is_local].any(axis=0)
        gram -= genotypes.compute_gram(excluded)
        mask &= ~excluded
    components = vectors[:, selected] * np.sqrt(len(rows))
    components *= np.sign(components[np.abs(components).argmax(axis=0), range(len(selected))])
    spectrum = eigenvalues[: max(2 * len(selected), 20)].copy()
    return Ancestry(components, eigenvalues[selected], spectrum, int(mask.sum()))


def _compute_noise_edge(eigenvalues: np.ndarray) -> float:
    """The largest eigenvalue of noise with this spectrum's mean and variance, at the 1% level.

    That is the Marchenko-Pastur edge plus a Tracy-Widom quantile. The variance stands in for the
    number of SNPs, which linkage disequilibrium overstates.
    """
    mean = eigenvalues.mean()
    if mean < 1e-6:
        return 1e-4
    spread = eigenvalues.std() / mean
    fluctuation = spread * (1 + spread) ** (4 / 3) * len(eigenvalues) ** (-2 / 3)
    return float(mean * ((1 + spread) ** 2 + TRACY_WIDOM_QUANTILE * fluctuation))


def _count_structured(eigenvalues: np.ndarray) -> int:
    """The eigenvalues above the noise edge, and two more for each that is only just above it.

    Structure that reaches down to the edge continues below it, where it is mixed with the leading
    noise components. Left in, those would be the first components of the ICA, and give false links.
    """
    max_count = min(MAX_ANCESTRY_COMPONENTS, len(eigenvalues) // 3)
    count = 0
    while count < max_count and eigenvalues[count] > _compute_noise_edge(eigenvalues[count + 1 :]):
        count += 1
    noise = eigenvalues[count:]
    weak_count = np.sum(eigenvalues[:count] < 2 * _compute_noise_edge(noise) - noise.mean())
    return min(count + 2 * int(weak_count), max_count)


def _rotate_to_sparse(weights: np.ndarray) -> np.ndarray:
    """Quartimax of `weights` (components x SNPs), with each row scaled to a mean square of 1.

    A SNP set with an eigenvalue close to others is spread over their components, and stands out in
    none of them until they are rotated.
    """
    rotated = weights / np.sqrt(np.mean(weights**2, axis=1, keepdims=True))
    for _ in range(ROTATION_STEPS):
        checkpoint()
        # The fixed-point step for kurtosis (Hyvarinen 1999) subtracts 3. Less damps the step.
        step = (rotated * rotated * rotated) @ rotated.T / rotated.shape[1] - 2.5 * np.eye(
            len(rotated)
        )
        rotated = orthogonal(step).astype(np.float32) @ rotated
    return rotated


def _find_outliers(squares: np.ndarray) -> np.ndarray:
    """For each of the squared weights (components x SNPs), whether it is outlying.

    It is so on its own, or if its region of the genome is outlying over all components. Scales come
    from the lower quartile, since several SNP sets together may cover half of a panel.
    """
    count, snp_count = squares.shape
    cutoff = chdtri(1, TAIL_PROBABILITY) / chdtri(1, 0.75)
    is_outlying = squares > cutoff * np.quantile(squares, 0.25, axis=1, keepdims=True)
    distances = squares.sum(axis=0)
    regional = uniform_filter1d(distances, max(snp_count // REGION_COUNT, MIN_REGION_SNPS))
    degrees = count * MIN_REGION_SNPS
    cutoff = max(chdtri(degrees, TAIL_PROBABILITY) / chdtri(degrees, 0.75), 2)
    return is_outlying | (regional > cutoff * np.quantile(regional, 0.25))
