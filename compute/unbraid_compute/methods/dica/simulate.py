"""Lesion maps with known patterns."""

import numpy as np

from unbraid_compute.data.columns.voxels import VoxelGrid, Voxels
from unbraid_compute.data.dataset import Dataset, Layout
from unbraid_compute.data.rows import Rows

SHAPE = (26, 34, 20)
VOXEL_MM = 5.0
CENTRES_MM = [(22, 38, 4), (26, -42, 4)]
"""The right-hand focus of the anterior and the posterior pattern; the left one mirrors it."""


def simulate_lesions(seed: int, subjects: int = 120) -> tuple[Dataset, np.ndarray]:
    """Binary maps, and each voxel's chance of damage under each pattern (2 x voxels).

    The first half of the subjects has anterior damage and the second half posterior. All have a
    few specks elsewhere.
    """
    rng = np.random.default_rng(seed)
    affine = np.diag([VOXEL_MM] * 3 + [1.0])
    affine[:3, 3] = -VOXEL_MM * (np.array(SHAPE) - 1) / 2
    world = np.moveaxis(np.indices(SHAPE), 0, -1) * VOXEL_MM + affine[:3, 3]
    mask = np.linalg.norm(world / [62, 82, 48], axis=-1) < 1
    places = np.abs(world[mask]) * [1, 0, 0] + world[mask] * [0, 1, 1]
    distances = np.linalg.norm(places - np.array(CENTRES_MM)[:, None], axis=-1)
    patterns = 0.8 / (1 + np.exp((distances - 20) / 4))
    chances = 0.01 + patterns[np.arange(subjects) * 2 // subjects]
    layout = Layout(
        rows=Rows.of_subjects([f"sub-{index + 1:03}" for index in range(subjects)]),
        columns=Voxels.of_mask(mask, VoxelGrid(shape=list(SHAPE), affine=affine.tolist())),
    )
    return Dataset((rng.random(chances.shape) < chances).view(np.uint8), layout), patterns
