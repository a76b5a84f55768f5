"""From files on disk to a saved report, against the same job put together from other libraries.

Each job reads a run, masks it, fits ICA, and saves the maps, the time courses, and a page with six
slices, a colour bar and a time course per component at 200 dpi. Libraries are imported inside the
jobs, so that a new process pays only for its own.
"""

import base64
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import DATA, Row, added_memory, in_new_process, seconds, speedup

Job = Callable[[str, int, str], None]
DPI, SLICES, PER_FIGURE = 200, 6, 6


def ours(path: str, components: int, folder: str) -> None:
    import unbraid as ub

    ub.run(ub.ICA(components=components), path, progress=False).save(folder)


def with_matplotlib(path: str, components: int, folder: str) -> None:
    """One mosaic per component and fixed margins, which is the fastest use of axes."""
    _peer(path, components, Path(folder), _mosaic)


def with_nilearn(path: str, components: int, folder: str) -> None:
    _peer(path, components, Path(folder), _stat_map)


def _peer(path: str, components: int, folder: Path, draw: Callable[..., None]) -> None:
    import nibabel as nib
    from matplotlib.figure import Figure
    from sklearn.decomposition import FastICA

    image: Any = nib.load(path)
    series = image.get_fdata(dtype=np.float32)
    mask = np.ptp(series, axis=-1) > 0
    values, means = series[mask], series.mean(axis=-1)
    model = FastICA(components, whiten_solver="eigh", random_state=0)
    maps = np.zeros((*mask.shape, components), np.float32)
    with warnings.catch_warnings(action="ignore"):
        maps[mask] = model.fit_transform(values - means[mask][:, None])
    folder.mkdir(exist_ok=True)
    nib.save(nib.Nifti1Image(maps, image.affine), folder / "sources.nii.gz")
    np.savetxt(folder / "loadings.csv", model.mixing_, "%.9g", ",")
    page = []
    for first in range(0, components, PER_FIGURE):
        shown = range(first, min(first + PER_FIGURE, components))
        figure = Figure((10.25, 1.5 * len(shown)))
        rows = figure.subplots(len(shown), 2, squeeze=False, width_ratios=[7, 3])
        for index, (left, right) in zip(shown, rows, strict=True):
            draw(left, maps[..., index], means, image.affine)
            right.plot(model.mixing_[:, index])
            right.set(xlabel="Volume", ylabel="Loading")
        figure.savefig(file := folder / f"{first}.png", dpi=DPI, pil_kwargs={"compress_level": 1})
        encoded = base64.b64encode(file.read_bytes()).decode()
        page.append(f'<img src="data:image/png;base64,{encoded}">')
    (folder / "report.html").write_text("".join(page))


def _mosaic(axes: Any, scores: np.ndarray, means: np.ndarray, affine: np.ndarray) -> None:
    cuts = np.linspace(0, scores.shape[2] - 1, SLICES + 2)[1:-1].astype(int)
    over, under = (np.hstack(list(volume[..., cuts].T)) for volume in (scores, means))
    axes.imshow(under, "gray", origin="lower", interpolation="nearest")
    strong = np.ma.masked_inside(over, -2, 2)
    shown = axes.imshow(strong, "RdBu_r", origin="lower", interpolation="nearest")
    axes.set_xticks((np.arange(SLICES) + 0.5) * len(scores), [f"z = {cut}" for cut in cuts])
    axes.set_yticks([])
    axes.figure.colorbar(shown, ax=axes, label="z-score")


def _stat_map(axes: Any, scores: np.ndarray, means: np.ndarray, affine: np.ndarray) -> None:
    from nibabel import Nifti1Image
    from nilearn.plotting import plot_stat_map

    over, under = Nifti1Image(scores, affine), Nifti1Image(means, affine)
    plot_stat_map(over, under, SLICES, display_mode="z", threshold=2, axes=axes)


def _cold(job: Job, *arguments: Any) -> None:
    call = f"import benchmarks.bench_end_to_end as b; b.{job.__name__}(*{arguments!r})"
    subprocess.run([sys.executable, "-c", call], check=True, cwd=Path(__file__).parents[1])


def _ellipsoid(shape: tuple[int, ...]) -> np.ndarray:
    centred = np.moveaxis(np.indices(shape), 0, -1) - (np.array(shape) - 1) / 2
    return np.linalg.norm(centred / (0.45 * np.array(shape)), axis=-1) < 1


def _write_run(path: Path, shape: tuple[int, ...], volumes: int, components: int) -> Path:
    import nibabel as nib

    rng, mask = np.random.default_rng(0), _ellipsoid(shape)
    sources = rng.laplace(size=(mask.sum(), components)).astype(np.float32)
    signal = sources @ rng.standard_normal((components, volumes), np.float32)
    series = np.zeros((*shape, volumes), np.int16, order="F")
    series[mask] = 2000 + 10 * (signal + rng.standard_normal(signal.shape, np.float32))
    nib.save(nib.Nifti1Image(series, np.diag([2.0, 2, 2, 1])), path)
    return path


def _memory(job: Job, *arguments: Any) -> int:
    return added_memory(partial(job, *arguments))


def _jobs(case: str, path: Path, components: int, folder: Path, nilearn: bool) -> Iterator[Row]:
    def arguments(job: Job) -> tuple[str, int, str]:
        return str(path), components, str(folder / job.__name__)

    def timed(job: Job, cold: bool) -> float:
        work = partial(_cold, job, *arguments(job)) if cold else partial(job, *arguments(job))
        return seconds(work, repeats=3)

    ours(*arguments(ours))
    peers: dict[str, Job] = {"nibabel, FastICA and matplotlib": with_matplotlib}
    if nilearn:
        peers["nibabel, FastICA and nilearn"] = with_nilearn
    for state, cold in (("warm", False), ("new process", True)):
        own = timed(ours, cold)
        for name, peer in peers.items():
            label = f"{case}, {state}" + (", against nilearn" if peer is with_nilearn else "")
            yield speedup(label, own, name, timed(peer, cold))


def _writers(folder: Path) -> Iterator[Row]:
    import nibabel as nib
    import pandas as pd

    from unbraid_compute.data.columns.voxels import VoxelGrid, Voxels
    from unbraid_compute.formats.csv_out import write_csv

    rng, mask = np.random.default_rng(0), _ellipsoid((91, 109, 91))
    voxels = Voxels.of_mask(mask, VoxelGrid(shape=list(mask.shape), affine=np.eye(4).tolist()))
    maps = rng.standard_normal((20, voxels.count), np.float32)

    def with_nibabel() -> None:
        nib.save(nib.Nifti1Image(voxels.volumes(maps), np.eye(4)), folder / "peer.nii.gz")

    own = seconds(lambda: voxels.write(folder / "maps", maps, []))
    yield speedup("Write 20 maps at 2 mm as .nii.gz", own, "nibabel", seconds(with_nibabel))

    table: dict[str, Any] = {"snp": [f"rs{index}" for index in range(200_000)]}
    table |= {f"component_{index}": row[:200_000] for index, row in enumerate(maps[:10])}
    frame = pd.DataFrame(table)
    own = seconds(lambda: write_csv(folder / "ours.csv", table))
    theirs = seconds(lambda: frame.to_csv(folder / "peer.csv", index=False))
    yield speedup("Write 10 maps of 200,000 SNPs as CSV", own, "pandas", theirs)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if (real := DATA / "fmri" / "fsl_av" / "filtered_func_data.nii.gz").exists():
            yield from _jobs("File to report: fsl_av, 14 components", real, 14, folder, True)
        for shape, volumes, components in (
            ((24, 28, 16), 40, 3),
            ((45, 131, 7), 333, 7),
            ((91, 109, 91), 80, 20),
        ):
            path = _write_run(folder / "run.nii.gz", shape, volumes, components)
            case = f"{' x '.join(map(str, (*shape, volumes)))}, {components} components"
            yield from _jobs(f"File to report: {case}", path, components, folder, False)
        own, theirs = (
            in_new_process(_memory, job, str(path), components, str(folder / job.__name__)) / 1e6
            for job in (ours, with_matplotlib)
        )
        yield Row(f"Peak memory: {case}", own, "MB", at_most=theirs, detail=f"peer {theirs:.0f} MB")
        yield from _writers(folder)
