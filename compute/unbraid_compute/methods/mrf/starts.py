"""Where a segmentation may start. EM with conditional modes ends near its start, so several vie."""

from dataclasses import dataclass

import numpy as np

from unbraid_compute.methods.mrf.mixture import FLOOR, Histogram, Mixture

CLEARLY_BETTER = 0.1
"""The gain in log pseudo-likelihood per pixel for which the published start is given up."""


@dataclass(frozen=True)
class Start:
    codes: np.ndarray
    classes: np.ndarray
    """Classes x [mean, deviation]."""
    credit: float
    """What is added to its log pseudo-likelihood per pixel when starts are compared."""


def starts(
    image: np.ndarray,
    inside: np.ndarray,
    classes: int,
    means: np.ndarray | None,
    rng: np.random.Generator,
    only_random: bool,
) -> list[Start]:
    """For a standardised image that is 0 outside its region. Given `means` are the only start."""
    values = image[inside]

    def start(mixture: Mixture, classified: np.ndarray, credit: float = 0.0) -> Start:
        codes = np.full(image.shape, classes, np.uint8)
        codes[inside] = labels = mixture.classify(classified)
        misfit = values - mixture.means.astype(np.float32)[labels]
        deviation = np.sqrt(np.mean(misfit**2, dtype=float)) + FLOOR
        # The criterion hardly notices a start that has merely split the largest class.
        credit = credit if mixture.resolved else -CLEARLY_BETTER / 2
        return Start(codes, np.column_stack(np.broadcast_arrays(mixture.means, deviation)), credit)

    histogram = Histogram(values, classes)
    if means is not None:
        return [start(histogram.at(means), values)]
    # Local means show classes that the noise hides, above all small ones.
    local = _box_sums(image)[inside] / _box_sums(inside.astype(np.uint8))[inside]
    found = [
        start(histogram.likeliest(rng, only_random), values),
        start(Histogram(local, classes).likeliest(rng, only_random), local),
    ]
    return found if only_random else [start(histogram.balanced(), values, CLEARLY_BETTER), *found]


def _box_sums(image: np.ndarray) -> np.ndarray:
    padded = np.pad(image, 1)
    rows = padded[:-2] + padded[1:-1] + padded[2:]
    return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]
