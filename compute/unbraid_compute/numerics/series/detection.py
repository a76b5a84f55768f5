"""What a sample of a run's columns shows: dummy volumes, joined runs, and rounding."""

from functools import cache

import numpy as np

from unbraid_compute.data.matrix import CHUNK_COLUMNS, Array
from unbraid_compute.numerics.gram import read_width
from unbraid_compute.numerics.series.passes import select_median
from unbraid_compute.numerics.series.runs import RunData

SAMPLE_COLUMNS = 512
INSPECTED_VOLUMES = 60
MAX_DUMMY_VOLUMES = 20
REFERENCE_VOLUMES = 5
"""Each volume is compared with the mean of so many after it, which a slow drift hardly moves."""
MIN_JOINED_RUN_LENGTH = 30


def read_sample(values: Array, row_count: int) -> np.ndarray:
    """The first rows of some columns from the middle of the mask, read from one stored chunk."""
    start = values.shape[1] // 2 // CHUNK_COLUMNS * CHUNK_COLUMNS
    width = read_width(values)
    if width < values.shape[1] <= 2 * CHUNK_COLUMNS:
        start = (values.shape[1] - width) // 2
    chunk = values[:row_count, start : start + width]
    sample = chunk[:, :: max(1, chunk.shape[1] // SAMPLE_COLUMNS)].astype(float)
    # Values that are not finite are refused later, by the pass that sees them all.
    is_finite = np.isfinite(sample).all(axis=0)
    return sample if is_finite.all() else sample[:, is_finite]


def count_dummy_volumes(run: RunData) -> int:
    """The count that the settings give, or that of the leading volumes which are outliers.

    Before the steady state, volumes are brighter and have another contrast. The first volume must
    differ from its successors in both, or by far in its pattern. For the next ones, either will do.
    """
    if run.steps.dummy_volumes != "auto":
        return run.steps.dummy_volumes
    length = run.values.shape[0]
    if (
        length < 3 * REFERENCE_VOLUMES
        or not (sample := read_sample(run.values, INSPECTED_VOLUMES)).size
    ):
        return 0
    differences = _build_contrasts(len(sample)) @ sample
    distances = np.sqrt(np.vecdot(differences, differences))
    brightness, pattern = _compute_robust_z(np.array([differences.mean(axis=1), distances]))
    is_distant = distances > 1.15 * select_median(distances)
    brightness *= np.sign(brightness[0])
    if not (is_distant[0] and (pattern[0] > 6 or (brightness[0] > 3.5 and pattern[0] > 2))):
        return 0
    is_outlier = (brightness > 3) | (is_distant & (pattern > 4))
    limit = min(MAX_DUMMY_VOLUMES, length // 4)
    return int(np.argmin([*is_outlier[:limit], False]))


@cache
def _build_contrasts(volume_count: int) -> np.ndarray:
    """Each row is one volume less the mean of its successors."""
    shape = (volume_count - REFERENCE_VOLUMES, volume_count)
    successors = np.tri(*shape, REFERENCE_VOLUMES) - np.tri(*shape)
    return np.eye(*shape) - successors / REFERENCE_VOLUMES


def _compute_robust_z(values: np.ndarray) -> np.ndarray:
    """Each row less its median, over its median absolute deviation scaled as a Gaussian's."""
    deviations = values - select_median(values)[:, None]
    magnitudes = np.abs(deviations)
    spreads = 1.4826 * select_median(magnitudes) + 1e-9 * magnitudes.max(axis=1)
    return deviations / np.where(spreads > 0, spreads, 1)[:, None]


def find_joined_run_length(values: Array) -> int | None:
    """The length of three or more equal runs, if lasting steps at their starts reveal them."""
    length = values.shape[0]
    candidates = [n for n in range(MIN_JOINED_RUN_LENGTH, length // 3 + 1) if length % n == 0]
    if not candidates or not (sample := read_sample(values, length)).size:
        return None
    # A step between runs shows at both lags. A spike shows at only one.
    adjacent, skipping = sample[2:-1] - sample[1:-2], sample[3:] - sample[:-3]
    steps = np.pad(np.vecdot(adjacent, skipping), (2, 1))
    is_step = steps > max(np.quantile(steps, 0.95), 2 * np.median(np.vecdot(adjacent, adjacent)))
    return next((n for n in candidates if is_step[n::n].mean() > 0.7), None)


def estimate_rounding_variance(values: Array) -> float:
    """That of rounding to the smallest step between two values of a column."""
    gaps = np.diff(np.sort(read_sample(values, INSPECTED_VOLUMES), axis=0), axis=0)
    return float(gaps[gaps > 0].min() ** 2 / 12) if gaps.any() else 0.0
