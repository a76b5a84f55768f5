"""A small fMRI run with known networks."""

import numpy as np

from unbraid_compute.data.columns.voxels import VoxelGrid, Voxels
from unbraid_compute.data.dataset import Dataset, Layout
from unbraid_compute.data.rows import Rows, Run

SHAPE = (30, 36, 24)
VOXEL_MM = 5.0
CENTRES_MM = [(14, -66, 0), (52, -8, 0), (32, -6, 36), (22, 56, 6), (8, -44, 32), (18, 16, -24)]
"""The right-hand blob of each network; its mirror image is the left-hand one."""


def simulate_fmri(seed: int, volumes: int = 120) -> tuple[Dataset, np.ndarray]:
    """A run in an ellipsoid brain, and its true sources (networks x voxels)."""
    rng = np.random.default_rng(seed)
    affine = np.diag([VOXEL_MM] * 3 + [1.0])
    affine[:3, 3] = -VOXEL_MM * (np.array(SHAPE) - 1) / 2
    world = np.moveaxis(np.indices(SHAPE), 0, -1) * VOXEL_MM + affine[:3, 3]
    mask = np.linalg.norm(world / [68, 84, 54], axis=-1) < 1
    folded = world[mask]
    folded[:, 0] = np.abs(folded[:, 0])
    sources = np.exp(-np.sum((folded - np.array(CENTRES_MM)[:, None]) ** 2, axis=-1) / 200)

    response = np.hanning(9)
    courses = [np.convolve(rng.standard_normal(volumes + 8), response, "valid") for _ in sources]
    anatomy = 1000 - 400 * np.linalg.norm(folded / [68, 84, 54], axis=-1) ** 4
    values = anatomy + 8 * np.transpose(courses) @ sources
    values += 2 * rng.standard_normal(values.shape)
    layout = Layout(
        rows=Rows.of_runs([Run(name="simulated", length=volumes, interval=2.0)]),
        columns=Voxels.of_mask(mask, VoxelGrid(shape=list(SHAPE), affine=affine.tolist())),
    )
    return Dataset(values.astype(np.float32), layout), sources
