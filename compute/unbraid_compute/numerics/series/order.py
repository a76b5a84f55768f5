"""How many components a time series holds, also after it was filtered, cleaned or rounded.

Noise in fMRI is autocorrelated, and earlier processing may have removed frequencies and confounds.
So the dimensions that hold nothing are dropped, the rest are whitened by the noise's own power
spectrum, and the eigenvalues above the Marchenko-Pastur edge of what remains are counted.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from unbraid_compute import limits
from unbraid_compute.numerics.order import FEW, estimate_order
from unbraid_compute.numerics.whitening import Spectrum
from unbraid_compute.tasks import checkpoint

EDGE_MARGIN = 1.15
MIN_SIGNAL_RATIO = 1.6
"""A component has at least this multiple of the typical noise eigenvalue."""
STOP_BAND_SHARE = 0.1
"""Frequencies with less than this share of the pass band's noise power were filtered out."""
CLEAR_GAP, CONTINUUM_GAP = 3.0, 1.1
"""Ratios of successive eigenvalues."""
_QUANTILES = (0.2, 0.6)


@dataclass(frozen=True)
class SeriesOrder:
    """A rule for `whiten`."""

    run_lengths: list[int]
    rounding_variance: float
    """The variance that rounding the stored values added, in the units of the whitened matrix."""
    smoothness: float = 1.0
    """How many columns carry as much as one independent column."""

    def __call__(self, spectrum: Spectrum) -> int:
        if spectrum.dimensions <= FEW:
            return estimate_order(spectrum)
        values = spectrum.values[: self._count_above_rounding(spectrum)]
        if len(values) <= FEW:
            return len(values)
        if spectrum.vectors.size:
            count = self._count_whitened(values, spectrum)
        elif len(values) <= spectrum.dimensions // 2:
            count = len(values)
        else:
            count = _count_above_edge(values, spectrum.samples / self.smoothness)
        return min(count, limits.COMPONENTS)

    def _count_above_rounding(self, spectrum: Spectrum) -> int:
        edge = (1 + np.sqrt(sum(self.run_lengths) / spectrum.samples)) ** 2
        floor = 2 * edge * self.rounding_variance
        if floor > 0.2 * spectrum.total / spectrum.dimensions:
            floor = 0  # Such coarse values are counts or codes, whose steps are the data.
        return int(np.sum(spectrum.values > max(floor, 1e-10 * spectrum.values[0])))

    def _count_whitened(self, values: np.ndarray, spectrum: Spectrum) -> int:
        from scipy.fft import dct
        from scipy.ndimage import uniform_filter1d

        runs = np.split(spectrum.vectors[:, : len(values)], np.cumsum(self.run_lengths)[:-1])
        transforms = [dct(run, axis=0, norm="ortho") for run in runs]
        # (frequencies x eigenvectors): how much of each frequency lies in each eigenvector.
        weights = np.vstack(
            [uniform_filter1d(run**2, 1 + 2 * (len(run) // 60), axis=0) for run in transforms]
        ).clip(0)
        coverage = weights.sum(axis=1)
        if len(values) <= spectrum.dimensions // 2 and coverage @ coverage < 0.3 * len(values):
            return len(values)  # A low rank that fills no frequency band: data without noise.

        # A median over the eigenvalues ignores both the components and the removed confounds.
        median_index = np.sum(np.cumsum(weights, axis=1) < coverage[:, None] / 2, axis=1)
        power = values[np.minimum(median_index, len(values) - 1)]
        level = np.median(values)
        if level > 4 * np.quantile(values, 0.25):  # No noise floor: the tail is a filter's.
            level = np.median(power[power > np.quantile(power, 11 / 12) / 30])
        transform = np.vstack(transforms)
        sample_count = spectrum.samples / self.smoothness
        count = _count_above_edge(_whiten_spectrum(values, transform, power, level), sample_count)

        # With the components known, a mean over the other eigenvalues is the better estimate.
        weights, noise = weights[:, count:], values[count:]
        prior = 0.02
        mean_power = (weights @ noise + prior * level) / (weights @ (noise > level / 10) + prior)
        power = np.where(power > level / 4, mean_power, power)
        whitened = _whiten_spectrum(values, transform, power, level)
        count = _count_above_edge(whitened, sample_count)
        # A filter's edge transients make a gap too, above components that are real.
        is_filtered = len(whitened) < 0.8 * spectrum.dimensions
        return count if is_filtered else _drop_noise_tail(whitened, count)


def _whiten_spectrum(
    values: np.ndarray, transform: np.ndarray, power: np.ndarray, level: float
) -> np.ndarray:
    """The eigenvalues within the pass band, relative to stationary noise with this `power`."""
    checkpoint()
    noise, axes = np.linalg.eigh((transform.T * power) @ transform)
    passed = noise >= min(STOP_BAND_SHARE * level, noise[-2])
    whitening = axes[:, passed] / np.sqrt(noise[passed])
    return np.linalg.eigvalsh((whitening.T * values) @ whitening)[::-1]


def _count_above_edge(values: np.ndarray, sample_count: float) -> int:
    """The edge comes from two quantiles of the noise, whose spread shows its effective samples."""
    values = values[values > max(np.median(values) / 10, np.quantile(values, 0.25) / 3)]
    aspect_ratios, quantiles = _tabulate_marchenko_pastur()
    count = 0
    while count < len(values) - 4:
        lower, middle = np.quantile(values[count:], _QUANTILES)
        aspect = np.interp(middle / lower, quantiles[:, 1] / quantiles[:, 0], aspect_ratios)
        aspect = min(max(aspect, (len(values) - count) / sample_count), 1)
        edge = (1 + np.sqrt(aspect)) ** 2 / np.interp(aspect, aspect_ratios, quantiles[:, 1])
        edge = middle * max(EDGE_MARGIN * edge, MIN_SIGNAL_RATIO)
        previous, count = count, max(min(int(np.sum(values > edge)), len(values) - 4), count)
        if count == previous:
            break
    return max(count, 1)


def _drop_noise_tail(values: np.ndarray, count: int) -> int:
    """Spatially smooth noise has a longer tail than that law: a continuum below a clear gap."""
    gaps = (values[:-1] / values[1:])[:count]
    steps = np.flatnonzero(gaps > CONTINUUM_GAP)
    return int(steps[-1]) + 1 if steps.size and gaps[steps[-1]] > CLEAR_GAP else count


@cache
def _tabulate_marchenko_pastur() -> tuple[np.ndarray, np.ndarray]:
    """Aspect ratios (dimensions / samples), and for each the `_QUANTILES` of the law."""
    aspect_ratios, angles = np.linspace(0.001, 1, 100) ** 2, np.linspace(0, np.pi, 400)[1:-1]
    support = 1 + aspect_ratios[:, None] - 2 * np.outer(np.sqrt(aspect_ratios), np.cos(angles))
    cumulative = np.cumsum(np.sin(angles) ** 2 / support, axis=1)
    pairs = zip(cumulative / cumulative[:, -1:], support, strict=True)
    return aspect_ratios, np.array([np.interp(_QUANTILES, *pair) for pair in pairs])
