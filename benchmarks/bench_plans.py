"""Rerun ensembles and grids in process, against loops of scikit-learn's FastICA."""

import itertools
from collections.abc import Iterator

import numpy as np
from sklearn.decomposition import FastICA

import unbraid as ub
from benchmarks.harness import DATA, Row, added_memory, in_new_process, seconds, speedup
from unbraid_compute.threads import available_cores

STUDY = 71, 271_633, 14
"""Rows, columns and components."""
PEER = "a loop of FastICA (eigh, float32)"


def mixture(rows: int, columns: int, components: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(components, columns)).astype(np.float32)
    values = rng.standard_normal((rows, components), np.float32) @ sources
    for row in values:
        row += 0.5 * rng.standard_normal(columns, np.float32)
    return values


def ensemble(values: np.ndarray, components: int, reruns: int, threads: int = 1) -> ub.Result:
    spec = ub.ICA(components=components)
    return ub.run(spec, values, reruns=reruns, threads=threads, progress=False)


def peer_loop(values: np.ndarray, orders: list[int]) -> None:
    """Only the fits: the peer neither matches nor clusters them."""
    for seed, components in enumerate(orders):
        FastICA(components, whiten_solver="eigh", random_state=seed).fit_transform(values.T)


def against_peer(shape: tuple[int, int, int], reruns: int, at_least: float = 2) -> Row:
    values, components = mixture(*shape), shape[2]
    ours = seconds(lambda: ensemble(values, components, reruns))
    theirs = seconds(lambda: peer_loop(values, [components] * reruns))
    case = f"{reruns} reruns, {shape[0]:,} x {shape[1]:,}, {components} components"
    return speedup(case, ours, PEER, theirs, at_least)


def grid_rows() -> Iterator[Row]:
    values, orders = mixture(*STUDY), [6, 8, 10, 12, 14]

    def search() -> None:
        ub.run(ub.ICA(), values, grid={"components": orders}, threads=1, progress=False)

    theirs = seconds(lambda: peer_loop(values, orders))
    yield speedup("Grid of 5 orders, 71 x 271,633", seconds(search), PEER, theirs)


def thread_rows() -> Iterator[Row]:
    if available_cores() > 1:
        values = mixture(*STUDY)
        one = seconds(lambda: ensemble(values, STUDY[2], 20))
        two = seconds(lambda: ensemble(values, STUDY[2], 20, threads=2))
        yield speedup("20 reruns on two threads", two, "one thread", one, at_least=None)


def peak(reruns: int) -> int:
    values = mixture(*STUDY)
    ensemble(mixture(20, 40_000, 3), 3, 2)
    return added_memory(lambda: ensemble(values, STUDY[2], reruns))


def memory_rows() -> Iterator[Row]:
    few, many = (in_new_process(peak, reruns) / 2**20 for reruns in (20, 100))
    maps = 100 * STUDY[1] * STUDY[2] * 4 / 2**20
    detail = f"{few:.0f} MiB and {many:.0f} MiB; the maps of 100 reruns are {maps:,.0f} MiB"
    case = "Peak added memory, 100 reruns against 20, 71 x 271,633"
    yield Row(case, many / few, "x", at_most=1.5, detail=detail)


def agreement_rows() -> Iterator[Row]:
    """One pair of ensembles is a noisy measure, so this takes all pairs of four."""
    path = DATA / "fmri" / "fsl_av" / "filtered_func_data.nii.gz"
    if not path.exists():
        return
    bold, spec = ub.images(path).load(), ub.ICA(components=30, detrend=3)
    results = [ub.run(spec, bold, reruns=20, seed=seed, progress=False) for seed in range(4)]
    pairs = itertools.combinations([result["sources"] for result in results], 2)
    summaries = [ub.compare(first, second).summary for first, second in pairs]
    for name, key, target in [
        ("median", "median_dice", 0.95),
        ("10th percentile of", "dice_10th_percentile", 0.85),
    ]:
        values = [summary[key] for summary in summaries]
        single = np.mean([result.summary[key] for result in results])
        detail = (
            f"mean of 6 pairs, {min(values):.3f} to {max(values):.3f}; single fits {single:.3f}"
        )
        case = f"Two 20-run ensembles, fMRI run, 30 components: {name} Dice"
        yield Row(case, float(np.mean(values)), "", at_least=target, detail=detail)


def rows() -> Iterator[Row]:
    ensemble(mixture(20, 40_000, 3), 3, 2)
    yield against_peer(STUDY, 20, at_least=5)
    yield against_peer((30, 5_000, 5), 10)
    yield against_peer((200, 500_000, 30), 4)
    yield against_peer((997, 20_011, 9), 13)
    yield from grid_rows()
    yield from thread_rows()
    yield from memory_rows()
    yield from agreement_rows()
