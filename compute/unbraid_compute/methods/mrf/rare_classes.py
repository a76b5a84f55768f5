"""Split-and-merge starts, for a rare class that a segmentation has missed.

Potentials give the classes no shares of their own. Under heavy noise, EM can therefore drift from a
rare class to two near-copies of a common one, at almost the same pseudo-likelihood. Merging the
copies frees a class for a region that stands out in the smoothed residual.
"""

import numpy as np
from scipy import ndimage, stats

from unbraid_compute.methods.mrf.mixture import FLOOR
from unbraid_compute.methods.mrf.starts import Start

SMOOTHING_WIDTHS = (1.0, 1.5, 2.0, 3.0, 5.0)
"""Standard deviations of Gaussian kernels, in pixels."""
MAX_RESIDUAL = 3.0
"""In standard deviations, so that a hot pixel makes no peak."""
MIN_PEAK_Z = 3.5
"""Once one peak is significant, the others from this height join its region."""
MAX_SPREAD_RATIO = 1.2
"""Of the smoothed noise, to that of independent pixels."""
FALSE_PEAK_RATE = 0.05
"""For each width and sign, with a Bonferroni correction over the pixels."""
TINY_SHARE = 0.005
"""A class with fewer pixels than this share may be reassigned, even if it overlaps no other."""
MIN_COVERAGE, MAX_SIZE_RATIO = 0.75, 2
"""A region is found already if a class covers this share of it, and is not this much larger."""


def propose_rare_class(image: np.ndarray, codes: np.ndarray, classes: np.ndarray) -> Start | None:
    """A start with two classes of a fit merged and one rare class added, if there is one.

    `image` is standardised and detrended, `classes` is classes x [mean, deviation], and `codes` is
    the number of classes outside the image's region.
    """
    class_count = len(classes)
    inside = codes < class_count
    labels, values = codes[inside], image[inside]
    counts = np.bincount(labels, minlength=class_count)
    for kept, freed in _list_redundant_pairs(classes, counts):
        merged = np.where(labels == freed, kept, labels)
        residual = np.zeros(image.shape, np.float32)
        residual[inside] = values - _compute_means(values, merged, classes)[merged]
        region = _find_peak_region(residual, inside)
        if region is None:
            continue
        shared_counts = np.bincount(labels[region], minlength=class_count)
        covers_region = shared_counts > MIN_COVERAGE * region.sum()
        if np.any(covers_region & (counts < MAX_SIZE_RATIO * region.sum())):
            continue
        merged[region] = freed
        means = _compute_means(values, merged, classes)
        deviation = np.std(values - means[merged]) + FLOOR
        order, proposed = np.argsort(means), codes.copy()
        proposed[inside] = np.argsort(order)[merged]
        return Start(proposed, np.column_stack(np.broadcast_arrays(means[order], deviation)), 0.0)
    return None


def _list_redundant_pairs(classes: np.ndarray, counts: np.ndarray) -> list[tuple[int, int]]:
    """The closest classes if they overlap, and the smallest with its nearest if it is tiny."""
    means, deviations = classes.T
    distances = np.abs(means - means[:, None]) + np.diag(np.full(len(means), np.inf))
    first, second = np.unravel_index(distances.argmin(), distances.shape)
    pairs = []
    # Two common classes are copies of each other only if they overlap heavily.
    is_uneven = counts[[first, second]].max() > 3 * counts[[first, second]].min()
    if distances[first, second] < deviations[[first, second]].mean() * (2 if is_uneven else 1):
        pairs.append((int(min(first, second)), int(max(first, second))))
    smallest = int(counts.argmin())
    pair = (int(distances[smallest].argmin()), smallest)
    if counts[smallest] < TINY_SHARE * counts.sum() and tuple(sorted(pair)) not in pairs:
        pairs.append(pair)
    return pairs


def _compute_means(values: np.ndarray, labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """An empty class keeps its mean in `classes`."""
    counts = np.bincount(labels, minlength=len(classes))
    sums = np.bincount(labels, values, len(classes))
    return np.where(counts > 0, sums / np.maximum(counts, 1), classes[:, 0])


def _find_peak_region(residual: np.ndarray, inside: np.ndarray) -> np.ndarray | None:
    """A mask over the inside pixels: peaks of one sign, each down to half of its height.

    Of the widths and signs with a significant peak, the one that explains most variance is used.
    """
    limit = MAX_RESIDUAL * residual[inside].std()
    clipped = residual.clip(-limit, limit)
    significant_z = stats.norm.isf(FALSE_PEAK_RATE / inside.sum())
    values, regions = clipped[inside], []
    for width in SMOOTHING_WIDTHS:
        scores = _compute_local_scores(clipped, inside, width)
        for signed in (scores, -scores):
            if signed.max() > significant_z:
                peaks = ndimage.maximum_filter(signed, 2 * round(2 * width) + 1)
                regions.append(((peaks > MIN_PEAK_Z) & (signed > peaks / 2))[inside])
    return max(regions, key=lambda mask: values[mask].sum() ** 2 / mask.sum(), default=None)


def _compute_local_scores(residual: np.ndarray, inside: np.ndarray, width: float) -> np.ndarray:
    """Robust z-scores of the smoothed residual, with 0 outside the region."""
    sums = ndimage.gaussian_filter(residual, width, mode="constant")
    # The squared kernel is a Gaussian too. It gives the variance of the noise near an edge.
    variances = ndimage.gaussian_filter(inside.astype(np.float32), width / 2**0.5, mode="constant")
    values = sums[inside] / np.sqrt(variances[inside])
    values -= np.median(values)
    scores = np.zeros_like(residual)
    # The robust spread allows for correlated noise, up to a limit: a common class inflates it too.
    white_spread = residual[inside].std() / (2 * np.sqrt(np.pi) * width)
    spread = min(1.4826 * np.median(np.abs(values)), MAX_SPREAD_RATIO * white_spread)
    scores[inside] = values / (spread + FLOOR)
    return scores
