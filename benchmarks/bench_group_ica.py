"""Group ICA against nilearn's CanICA, from the same files, and its growth with the study."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from nilearn.decomposition import CanICA

import unbraid as ub
from benchmarks.harness import Row, added_memory, in_new_process, seconds, speedup
from benchmarks.study import Study, lowest_correlation, write_study

LEAN = {"n_init": 1, "smoothing_fwhm": None, "threshold": None, "detrend": False}
"""CanICA without restarts and without any step that group ICA does not take."""
SMALL_GRID = (24, 28, 24)
CASES: dict[str, dict[str, Any]] = {
    "10 runs of 200 x 52,000, 20 components": {"subjects": 10},
    "4 gzipped runs of 200 x 52,000, 20 components": {"subjects": 4, "suffix": ".nii.gz"},
    "5 runs of 100 x 7,000, 8 components": {
        "subjects": 5, "volumes": 100, "networks": 8, "shape": SMALL_GRID,
    },
    "120 runs of 50 x 7,000, 12 components": {
        "subjects": 120, "volumes": 50, "networks": 12, "shape": SMALL_GRID,
    },
}  # fmt: skip


def ours(study: Study, subjects: int | None = None) -> ub.Result:
    runs = ub.images(study.files[:subjects], mask=study.mask)
    return ub.run(ub.GroupICA(components=len(study.sources)), runs, threads=1, progress=False)


def canica(study: Study, found: list[np.ndarray], **settings: Any) -> None:
    peer = CanICA(mask=study.mask, n_components=len(study.sources), random_state=0, **settings)
    with warnings.catch_warnings(action="ignore"):
        found.append(peer.fit(study.files).components_)


def against_canica(case: str, study: Study) -> Iterator[Row]:
    """Our time includes dual regression, which CanICA leaves out."""
    recovered = study.recovery(ours(study))
    own, found = seconds(partial(ours, study), 2), list[np.ndarray]()
    yield speedup(case, own, "CanICA", seconds(partial(canica, study, found), 1), 3)
    lean = seconds(partial(canica, study, found, **LEAN), 1)
    yield speedup(f"{case}, against CanICA at its leanest", own, "CanICA", lean)
    theirs = max(lowest_correlation(study.sources, maps) for maps in found)
    detail = (
        f"the better CanICA {theirs:.3f}; a subject's maps {recovered['subject_sources']:.3f} "
        f"and time courses {recovered['loadings']:.3f}"
    )
    yield Row(f"{case}, worst map", recovered["sources"], "r", round(theirs, 3), detail=detail)


def growth(folder: Path) -> Iterator[Row]:
    study = write_study(folder, subjects=400, volumes=50, networks=12, shape=SMALL_GRID)
    tenth, whole = (seconds(partial(ours, study, count), 2) for count in (40, 400))
    detail = f"{1000 * whole / 400:.1f} ms and {1000 * tenth / 40:.1f} ms per run of 50 x 7,000"
    yield Row("time for 400 runs over that for 40", whole / tenth, "x", at_most=13, detail=detail)
    yield Row("400 runs, peak memory in one process", in_new_process(peak, study), "x the input")


def peak(study: Study) -> float:
    """In one process the study is held whole. Only on a server does it stay in the store."""
    ours(study, 2)
    return added_memory(partial(ours, study)) / study.size


def rows() -> Iterator[Row]:
    for case, settings in CASES.items():
        with TemporaryDirectory() as folder:
            yield from against_canica(case, write_study(Path(folder), **settings))
    with TemporaryDirectory() as folder:
        yield from growth(Path(folder))
