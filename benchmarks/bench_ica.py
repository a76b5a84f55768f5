"""ICA against scikit-learn's FastICA at its best and python-picard, one thread each."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
from picard import picard
from sklearn.decomposition import FastICA

import unbraid as ub
from benchmarks.harness import DATA, Row, added_memory, in_new_process, seconds, speedup
from benchmarks.study import lowest_correlation

USUAL = (71, 271_633, 14)
SHAPES = [
    USUAL,
    (120, 90_000, 25),
    (300, 60_000, 50),
    (200, 100_000, 100),
    (71, 2_716_330, 14),
    (40, 5_000, 8),
    (4_000, 1_500, 10),
    (2_200, 9_000, 20),
]
"""Rows, columns and components."""


def mixture(height: int, columns: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Laplace sources mixed at random, with a little noise, in float32; and the sources."""
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(count, columns)).astype(np.float32)
    values = rng.standard_normal((height, count), np.float32) @ sources
    for row in values:
        row += 0.1 * rng.standard_normal(columns, np.float32)
    return values, sources


def ours(data: np.ndarray | ub.Dataset, count: int) -> np.ndarray:
    result = ub.run(ub.ICA(components=count), data, threads=1, progress=False)
    assert result.summary["converged"]
    return result["sources"]


def fastica(values: np.ndarray, count: int) -> np.ndarray:
    """Its Gram matrix is always that of the rows, so for a tall matrix the SVD is faster."""
    solver = "eigh" if len(values) < values.shape[1] else "svd"
    with warnings.catch_warnings(action="ignore"):
        return FastICA(count, whiten_solver=solver, random_state=0).fit_transform(values.T).T


def python_picard(values: np.ndarray, count: int) -> np.ndarray:
    """Extended Infomax over all invertible matrices, as ours is, to the same tolerance."""
    settings = {"ortho": False, "extended": True, "tol": 1e-4, "max_iter": 1000}
    with warnings.catch_warnings(action="ignore"):
        return picard(values, n_components=count, random_state=0, **settings)[2]


def peak(shape: tuple[int, int, int]) -> float:
    """The input and all that a fit adds to it, over the input."""
    ours(mixture(20, 40_000, 3)[0], 3)
    values = mixture(*shape)[0]
    return 1 + added_memory(partial(ours, values, shape[2])) / values.nbytes


def simulated(shape: tuple[int, int, int]) -> Iterator[Row]:
    (values, truth), count = mixture(*shape), shape[2]
    case = "{:,} x {:,}, {} components".format(*shape)
    found = {"ours": ours(values, count)}
    own = seconds(partial(ours, values, count), budget=2)
    peer = seconds(lambda: found.update(peer=fastica(values, count)), budget=2)
    yield speedup(case, own, "FastICA", peer)
    accuracy, theirs = (lowest_correlation(truth, sources) for sources in found.values())
    floor, detail = float(np.floor(theirs * 1e3) / 1e3), f"{accuracy:.5f}; FastICA {theirs:.5f}"
    yield Row(f"{case}, worst source", accuracy, "r", at_least=floor, detail=detail)
    if shape in SHAPES[:3]:
        gram = seconds(lambda: values @ values.T)
        detail = f"{own:.3g} s; {gram:.3g} s to read the matrix once and form its Gram matrix"
        yield Row(f"{case}, time over the floor", own / gram, "x", detail=detail)
        yield Row(f"{case}, peak memory", in_new_process(peak, shape), "x the input", at_most=2)
    if shape in SHAPES[:2]:
        peer = seconds(partial(python_picard, values, count), 1)
        yield speedup(f"{case}, against python-picard", own, "python-picard", peer, 20)


def real() -> Iterator[Row]:
    run = ub.images(DATA / "fmri" / "fsl_av" / "filtered_func_data.nii.gz").load()
    centred = run.values - np.mean(run.values, axis=0)
    ours(run, 14)
    own, case = seconds(partial(ours, run, 14)), "FSL's audio-visual run, 14 components"
    peer = seconds(partial(python_picard, centred, 14), 3)
    yield speedup(f"{case}, against python-picard", own, "python-picard", peer, 4)
    yield speedup(case, own, "FastICA", seconds(partial(fastica, centred, 14)))


def rows() -> Iterator[Row]:
    for shape in SHAPES:
        yield from simulated(shape)
    if DATA.is_dir():
        yield from real()
