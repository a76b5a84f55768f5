"""Studies with known networks, which differ a little from subject to subject."""

from dataclasses import dataclass

import numpy as np

from unbraid_compute.data.columns.voxels import VoxelGrid, Voxels
from unbraid_compute.data.dataset import Dataset, Layout
from unbraid_compute.data.rows import Rows, Run


class Brain:
    """An ellipsoid that fills a grid, with networks that are each a blob and its mirror image."""

    def __init__(self, shape: tuple[int, int, int], networks: int, seed: int) -> None:
        self.seed = seed
        half = (np.array(shape) - 1) / 2
        places = (np.moveaxis(np.indices(shape), 0, -1) - half) / (half + 0.5)
        self.mask = np.linalg.norm(places, axis=-1) < 0.95
        self._folded = places[self.mask].astype(np.float32)
        self._folded[:, 0] = np.abs(self._folded[:, 0])
        affine = np.diag([*[round(150 / shape[0], 1)] * 3, 1.0])
        affine[:3, 3] = -affine[0, 0] * half
        self.grid = VoxelGrid(shape=list(shape), affine=affine.tolist())

        # Each centre is the candidate that lies furthest from those before it.
        inner = self._folded[np.linalg.norm(self._folded, axis=1) < 0.78]
        candidates = np.random.default_rng(seed).choice(inner[inner[:, 0] > 0.15], 2000)
        self._centres = candidates[:1]
        for _ in range(networks - 1):
            gaps = np.linalg.norm(candidates[:, None] - self._centres, axis=-1).min(axis=1)
            self._centres = np.vstack([self._centres, candidates[gaps.argmax()]])
        self._radius = 0.25 / max(networks, 4) ** (1 / 3)
        self.sources = self._blobs(self._centres)
        self.anatomy = 1000 - 400 * np.linalg.norm(self._folded, axis=1) ** 4

    def _blobs(self, centres: np.ndarray) -> np.ndarray:
        squares = sum((self._folded[:, a] - centres[:, a, None]) ** 2 for a in range(3))
        return np.exp(np.maximum(squares / np.float32(-2 * self._radius**2), -40))

    def subject(self, index: int, volumes: int) -> tuple[np.ndarray, np.ndarray]:
        """Time courses (volumes x networks) with a variance near 1, and shifted maps. Float32."""
        rng = np.random.default_rng([self.seed, index])
        response = np.hanning(7) / np.linalg.norm(np.hanning(7))
        events = rng.standard_normal((len(self.sources), volumes + 6))
        courses = np.transpose([np.convolve(own, response, "valid") for own in events])
        courses *= rng.uniform(0.7, 1.3, len(self.sources))
        shifts = rng.normal(0, 0.2 * self._radius, self._centres.shape)
        return courses.astype(np.float32), self._blobs((self._centres + shifts).astype(np.float32))


@dataclass(frozen=True)
class Study:
    dataset: Dataset
    sources: np.ndarray
    """(networks x voxels)"""
    subject_sources: list[np.ndarray]
    loadings: np.ndarray
    """(all volumes x networks)"""


def simulate_study(seed: int, lengths: tuple[int, ...] = (60, 70, 50, 60, 60, 80)) -> Study:
    """One run per subject, of these lengths."""
    brain, rng = Brain((22, 26, 20), 6, seed), np.random.default_rng(seed)
    courses, maps = zip(*(brain.subject(*own) for own in enumerate(lengths)), strict=True)
    values = np.vstack([20 * a @ b for a, b in zip(courses, maps, strict=True)])
    values += brain.anatomy + 4 * rng.standard_normal(values.shape, np.float32)
    runs = [Run(name=f"sub-{i + 1:02}", length=n, interval=2.0) for i, n in enumerate(lengths)]
    layout = Layout(rows=Rows.of_runs(runs), columns=Voxels.of_mask(brain.mask, brain.grid))
    return Study(Dataset(values, layout), brain.sources, list(maps), np.vstack(courses))
