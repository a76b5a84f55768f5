"""From a file to a matrix, against the libraries that users would otherwise call."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from nilearn.masking import apply_mask

import unbraid as ub
from benchmarks.harness import DATA, Row, added_memory, in_new_process, seconds, speedup

SHAPES = {"small": (40, 48, 30, 60), "large": (91, 109, 91, 120), "odd": (131, 37, 5, 701)}


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        yield from _runs(Path(name))
        yield from _tables(Path(name))
        yield _cifti(Path(name) / "run.dtseries.nii")
        yield _unmasked_peak(Path(name) / "head.nii")
    if lesions := sorted(DATA.glob("lesions/*.nii.gz")):
        ours = seconds(ub.images(lesions).load, 1)
        theirs = seconds(partial(_nibabel_subjects, lesions), 1)
        yield speedup("Read 131 lesion masks", ours, "nibabel", theirs)
        peak = in_new_process(_peak, lesions) / 2**20
        yield Row("Read 131 lesion masks: peak memory", peak, "MiB")


def _runs(folder: Path) -> Iterator[Row]:
    bold, mask = folder / "bold.nii.gz", folder / "mask.nii.gz"
    for label, shape in SHAPES.items():
        inside = _ball(shape)
        series = np.zeros(shape, np.float32, order="F")
        series[inside] = np.random.default_rng(0).normal(1000, 20, (inside.sum(), shape[3]))
        nib.save(nib.Nifti1Image(series, np.eye(4)), bold)
        nib.save(nib.Nifti1Image(inside.astype(np.uint8), np.eye(4)), mask)
        peers = {
            "nibabel": seconds(partial(_nibabel_run, bold, mask)),
            "nilearn": seconds(partial(apply_mask, bold, mask), 1),
        }
        peer = min(peers, key=peers.__getitem__)
        ours = seconds(ub.images(bold, mask=mask).load)
        yield speedup(f"Read a {label} .nii.gz run, {shape}", ours, peer, peers[peer])
        if label == "large":
            share = in_new_process(_peak, [bold]) / (4 * inside.sum() * shape[3])
            yield Row("Read a large run: peak memory", share, "x the matrix")


def _tables(folder: Path) -> Iterator[Row]:
    for label, shape in {"wide": (200, 20_000), "long": (100_000, 12)}.items():
        frame = pd.DataFrame(np.random.default_rng(0).normal(size=shape).round(6))
        frame.add_prefix("v").add_prefix("s", axis=0).to_csv(path := folder / f"{label}.csv")
        theirs = seconds(partial(pd.read_csv, path, index_col=0))
        ours = seconds(ub.table(path).load)
        yield speedup(f"Read a {label} CSV table, {shape}", ours, "pandas", theirs)


def _cifti(path: Path) -> Row:
    """nibabel leaves the values as they are stored. We also transpose and check them."""
    left, right = (
        nib.cifti2.BrainModelAxis.from_mask(np.ones(32_492, bool), f"cortex_{side}")
        for side in ("left", "right")
    )
    values = np.random.default_rng(0).standard_normal((400, len(left + right)), np.float32)
    nib.Cifti2Image(values, (nib.cifti2.SeriesAxis(0, 1, 400), left + right)).to_filename(path)
    theirs = seconds(lambda: np.asarray(nib.load(path, mmap=False).dataobj))
    ours = seconds(ub.images(path).load)
    return speedup(f"Read an uncompressed CIFTI run, {values.shape}", ours, "nibabel", theirs)


def _unmasked_peak(path: Path) -> Row:
    """Noise fills the air, so no voxel can be left out before the last volume is seen."""
    shape, rng = (91, 109, 91, 200), np.random.default_rng(0)
    inside, series = _ball(shape), np.empty(shape, np.int16, order="F")
    for volume in series.T:
        volume[:] = 1000 * inside.T + rng.integers(20, size=volume.shape, dtype=np.int16)
    nib.save(nib.Nifti1Image(series, np.eye(4)), path)
    share = in_new_process(_peak, [path]) / (4 * inside.sum() * shape[3])
    return Row(f"Read a run with noisy air, {shape}: peak memory", share, "x the matrix")


def _ball(shape: tuple[int, ...]) -> np.ndarray:
    return sum(axis**2 for axis in np.ix_(*(np.linspace(-1.2, 1.2, n) for n in shape[:3]))) < 1


def _nibabel_run(bold: Path, mask: Path) -> np.ndarray:
    return _values(bold)[_values(mask) > 0].T


def _nibabel_subjects(paths: list[Path]) -> np.ndarray:
    """Once to find the voxels and once to take them, which keeps memory as low as ours."""
    inside = np.zeros_like(_values(paths[0]), bool)
    for path in paths:
        inside |= _values(path) != 0
    offsets = np.flatnonzero(inside.T)
    return np.array([_values(path).T.take(offsets) for path in paths])


def _values(path: Path) -> np.ndarray:
    return np.asarray(nib.load(path).dataobj)


def _peak(paths: list[Path]) -> int:
    return added_memory(ub.images(paths).load)
