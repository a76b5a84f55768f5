"""A simulated resting-state study with the flaws of real data, on a grid of 4 mm.

Networks overlap, have correlated time courses, and are warped from subject to subject. Each run has
vessels, rim artefacts, drifts, head motion, non-steady-state volumes, and noise that is smooth,
uneven and autocorrelated. Two scanners differ in gain by a factor of 8.
"""

from dataclasses import dataclass

import nibabel as nib
import numpy as np
from scipy import ndimage, signal

import unbraid as ub

VOXEL_MM = 4.0
REPETITION_TIME = 2.0
MEAN_INTENSITY = 100.0
"""Before the gain, so that all amplitudes below are percent signal change."""


@dataclass(frozen=True)
class SimulatedRun:
    values: np.ndarray
    """(volumes x voxels) float32"""
    maps: np.ndarray
    time_courses: np.ndarray
    dummy_count: int


class FlawedStudy:
    """`networks` (networks x grid) replaces the random blobs, and brings its own `mask`."""

    def __init__(
        self,
        seed: int,
        network_count: int = 12,
        shape: tuple[int, ...] = (34, 42, 32),
        noise: float = 1.0,
        networks: np.ndarray | None = None,
        mask: np.ndarray | None = None,
    ) -> None:
        self.seed, self.noise = seed, noise
        rng = np.random.default_rng(seed)
        self._cells = np.indices(shape if mask is None else mask.shape, np.float32)
        if mask is None:
            half = (np.array(shape) - 1) / 2
            mask = np.linalg.norm((self._cells.T - half) / (half - 0.9), axis=-1).T < 1
        self.mask = mask
        depth = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1, 1:-1]
        self._rim, self._interior = (depth <= 2)[mask], np.argwhere(depth > 3)
        if networks is None:
            blobs = [self._draw_blob(rng, 2.5) for _ in range(3 * network_count)]
            networks = np.reshape(blobs, (network_count, 3, *mask.shape)).sum(axis=1)
        self._networks = networks
        self.sources = networks[:, mask]
        factors = 0.55 * rng.normal(size=(len(networks), 2))
        covariance = factors @ factors.T + np.eye(len(networks))
        self._coupling = np.linalg.cholesky(covariance) / np.sqrt(covariance.diagonal())[:, None]
        anatomy = (1 + 0.1 * self._draw_fields(rng, 1, 1.5)[0]) * np.minimum(depth / 2.5, 1)
        self._anatomy = MEAN_INTENSITY * anatomy[mask] / anatomy[mask].mean()
        self._edges = MEAN_INTENSITY * np.array(np.gradient(anatomy))[:, mask]
        self._noise_levels = np.exp(0.3 * self._draw_fields(rng, 1, 3)[0][mask])
        self._shared_vessels = [self._draw_blob(rng, 1.1)[mask] for _ in range(8)]

    def _draw_blob(self, rng: np.random.Generator, radius: float) -> np.ndarray:
        centre, radius = rng.choice(self._interior), radius * rng.uniform(0.85, 1.2)
        squares = sum((axis - at) ** 2 for axis, at in zip(self._cells, centre, strict=True))
        return np.exp(np.maximum(squares / (-2 * radius**2), -30), dtype=np.float32)

    def _draw_fields(self, rng: np.random.Generator, count: int, sigma: float) -> np.ndarray:
        white = rng.standard_normal((count, *self.mask.shape), np.float32)
        fields = ndimage.gaussian_filter(white, sigma, mode="wrap", axes=(1, 2, 3))
        return fields / fields.std()

    def simulate_run(self, index: int, volume_count: int) -> SimulatedRun:
        """Odd subjects were scanned with the higher gain."""
        rng, mask = np.random.default_rng([self.seed, index]), self.mask
        warped = (self._cells + 0.8 * self._draw_fields(rng, 3, 5))[:, mask]
        maps = np.array([ndimage.map_coordinates(m, warped, order=1) for m in self._networks])
        events = rng.normal(size=(volume_count, len(maps))) @ self._coupling.T
        courses = signal.lfilter([0.7], [1, -0.7], events, axis=0) * rng.uniform(
            0.7, 1.3, len(maps)
        )

        vessels = [*self._shared_vessels, *(self._draw_blob(rng, 1.1)[mask] for _ in range(8))]
        rims = self._draw_fields(rng, 3, 6)[:, mask] * self._rim
        artefacts = np.vstack([5 * np.array(vessels), 0.7 * rims])
        motion = np.cumsum(rng.standard_t(3, (volume_count, 3)), axis=0) * 0.004
        drifts = np.polynomial.legendre.legvander(np.linspace(-1, 1, volume_count), 2)[:, 1:]
        terms = [
            (courses, maps),
            (rng.standard_t(5, (volume_count, len(artefacts))), artefacts),
            (motion, self._edges),
            (drifts, 1.5 * self._draw_fields(rng, 2, 3)[:, mask]),
        ]
        values = np.hstack([t[0] for t in terms]) @ np.vstack([t[1] for t in terms])
        noise = signal.lfilter(
            [1], [1, -0.3], self._draw_fields(rng, volume_count, 0.7)[:, mask], axis=0
        )
        values += self._anatomy + self.noise * self._noise_levels * noise
        dummy_count = int(rng.integers(4))
        saturation = self._anatomy * (1 + 0.5 * self._draw_fields(rng, 1, 2)[0][mask])
        values[:dummy_count] += np.outer([0.12, 0.05, 0.02][3 - dummy_count :], saturation)
        values *= rng.uniform(0.8, 1.25) * (40 if index % 2 else 5)
        return SimulatedRun(values.astype(np.float32), maps, courses, dummy_count)

    def build_image(self, values: np.ndarray) -> nib.Nifti1Image:
        """`values` are (volumes x voxels), or one map."""
        volumes = np.zeros((*self.mask.shape, *values.shape[:-1]), np.float32)
        volumes[self.mask] = values.T
        image = nib.Nifti1Image(volumes, np.diag([VOXEL_MM] * 3 + [1]))
        image.header.set_xyzt_units("mm", "sec")
        image.header["pixdim"][4] = REPETITION_TIME
        return image


def build_inputs(runs: list[SimulatedRun]) -> dict[str, ub.Dataset]:
    return {
        f"sub-{index:03}": ub.matrix(run.values, repetition_time=REPETITION_TIME)
        for index, run in enumerate(runs)
    }
