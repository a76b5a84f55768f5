"""Noisy images with a rare class in a few smooth regions."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter


@dataclass(frozen=True)
class RareClassImage:
    """The common classes have equal shares."""

    common_means: tuple[float, ...]
    rare_mean: float
    rare_share: float
    noise: float
    shape: tuple[int, int] = (128, 128)

    @property
    def class_count(self) -> int:
        return len(self.common_means) + 1

    @property
    def rare_label(self) -> int:
        return sum(mean < self.rare_mean for mean in self.common_means)

    def simulate_image(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The image, and the mask of its rare class."""
        rng = np.random.default_rng(seed)
        rare, common = gaussian_filter(rng.normal(size=(2, *self.shape)), (0, 4, 4))
        is_rare = rare > np.quantile(rare, 1 - self.rare_share)
        edges = np.quantile(common, np.linspace(0, 1, self.class_count)[1:-1])
        means = np.take(self.common_means, np.digitize(common, edges))
        image = np.where(is_rare, self.rare_mean, means) + rng.normal(0, self.noise, self.shape)
        return image, is_rare


RARE_CLASS_IMAGES = {
    "1% bright": RareClassImage((0,), 1, 0.01, 1),
    "1% dark": RareClassImage((0,), -1, 0.01, 1),
    "5%, noise 1.5, 80 x 200": RareClassImage((0,), 1, 0.05, 1.5, (80, 200)),
    "1% above two classes": RareClassImage((0, 3), 4.5, 0.01, 1),
    "2% below three classes": RareClassImage((0, 2, 4), -1, 0.02, 0.7, (96, 96)),
}


def compute_dice(first: np.ndarray, second: np.ndarray) -> float:
    return float(2 * np.sum(first & second) / (first.sum() + second.sum()))
