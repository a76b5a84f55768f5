"""A simulated fMRI study of any size as NIfTI files: `python -m benchmarks.study FOLDER GB`."""

import sys
from dataclasses import dataclass
from math import prod
from pathlib import Path

import nibabel as nib
import numpy as np
from nilearn.signal import clean

from unbraid_compute.methods.group_ica.simulate import Brain
from unbraid_compute.results.result import Result

SHAPE = (46, 55, 46)
"""The grid of a standard brain at 4 mm, with about 52,000 voxels inside."""
NOISE = 5.0
HIGH_PASS = {"filter": "cosine", "high_pass": 1 / 128, "t_r": 2.0}
"""The default drift model, in nilearn's parameters. The true time courses lose it too."""


@dataclass(frozen=True)
class Study:
    files: list[Path]
    mask: Path
    brain: Brain
    volumes: int

    @property
    def sources(self) -> np.ndarray:
        """The true networks (networks x voxels inside the mask)."""
        return self.brain.sources

    @property
    def size(self) -> int:
        """Bytes of all values inside the mask, as float32."""
        return 4 * len(self.files) * self.volumes * self.sources.shape[1]

    def recovery(self, result: Result) -> dict[str, float]:
        """The lowest correlation with the truth: of the group's maps, and of the last subject's."""
        courses, maps = self.brain.subject(len(self.files) - 1, self.volumes)
        courses = clean(courses, detrend=False, standardize=None, **HIGH_PASS)
        last = result.table_columns["subjects"]["subject"][-1]
        return {
            "sources": lowest_correlation(self.sources, result["sources"]),
            "subject_sources": lowest_correlation(maps, result[f"subject_sources/{last}"]),
            "loadings": lowest_correlation(courses.T, result.arrays["loadings"][-self.volumes :].T),
        }


def lowest_correlation(truth: np.ndarray, found: np.ndarray) -> float:
    """Of any row of the truth with the found row that is most like it."""
    return float(np.abs(np.corrcoef(truth, found)[: len(truth), len(truth) :]).max(axis=1).min())


def write_study(
    folder: Path,
    *,
    subjects: int | None = None,
    gigabytes: float = 0.1,
    volumes: int = 200,
    networks: int = 20,
    shape: tuple[int, int, int] = SHAPE,
    suffix: str = ".nii",
    seed: int = 0,
) -> Study:
    """Write `subjects` runs, or as many as hold `gigabytes` of float32 inside the mask.

    The files are int16 on the whole grid, which takes about a tenth more than that. A smaller study
    has the first subjects of a larger one. `truth.npy` holds the networks.
    """
    folder.mkdir(parents=True, exist_ok=True)
    brain = Brain(shape, networks, seed)
    voxels, affine = brain.sources.shape[1], np.array(brain.grid.affine)
    count = subjects or max(1, round(gigabytes * 1e9 / (4 * volumes * voxels)))
    nib.save(nib.Nifti1Image(brain.mask.astype(np.uint8), affine), folder / "mask.nii.gz")
    np.save(folder / "truth.npy", brain.sources)

    # Voxels are put in the files' order once, so that each volume is filled front to back.
    cells = np.ravel_multi_index(np.nonzero(brain.mask), shape, order="F")
    order = np.argsort(cells)
    cells, anatomy = cells[order], brain.anatomy[order]
    # Drawing noise would take most of the time, so each volume is two random stretches of a pool.
    pool = np.random.default_rng(seed).standard_normal(2**23 + voxels, np.float32)
    pool *= NOISE / np.sqrt(2)
    series = np.zeros((volumes, prod(shape)), np.int16)
    files = [folder / f"sub-{index + 1:05}_bold{suffix}" for index in range(count)]
    for index, path in enumerate(files):
        courses, maps = brain.subject(index, volumes)
        starts = np.random.default_rng([seed, index, 1]).integers(2**23, size=(volumes, 2))
        signals = 20 * courses @ maps[:, order]
        for volume, signal, (a, b) in zip(series, signals, starts, strict=True):
            volume[cells] = np.rint(signal + anatomy + pool[a : a + voxels] + pool[b : b + voxels])
        image = nib.Nifti1Image(series.reshape(volumes, *shape[::-1]).T, affine)
        image.header.set_xyzt_units("mm", "sec")
        image.header["pixdim"][4] = 2.0
        nib.save(image, path)
    return Study(files, folder / "mask.nii.gz", brain, volumes)


if __name__ == "__main__":
    written = write_study(Path(sys.argv[1]), gigabytes=float(sys.argv[2]))
    print(f"{len(written.files)} subjects, {written.size / 1e9:.2f} GB inside the mask")
