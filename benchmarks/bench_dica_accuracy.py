"""How far DICA agrees with itself, and with simulated lesions."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy import stats

import unbraid as ub
from benchmarks.bench_dica import real_tensors, run
from benchmarks.harness import DATA, Row
from unbraid_compute.data.dataset import Inputs
from unbraid_compute.data.tensor_entries import positive_definite
from unbraid_compute.methods.dica.simulate import simulate_lesions
from unbraid_compute.methods.dica.solver import DICASolver
from unbraid_compute.methods.solver import Seed
from unbraid_compute.numerics.matching import correlations, match

SEEDS = range(5)
"""None of them played a part in choosing the bound of the log-odds."""
DEFAULT = ub.DICA(components=14)


def rows() -> Iterator[Row]:
    dataset, patterns = simulate_lesions(1)
    similar = np.abs(correlations(patterns, run(ub.DICA(components=2), dataset)["sources"]))
    case = "Anterior and posterior lesions: the worse pattern's correlation with its own component"
    yield Row(case, float(similar[match(similar, "greedy")].min()), "", at_least=0.9)
    if (DATA / "dti").is_dir():
        yield from _measure_tensors(real_tensors())
    if (DATA / "fmri").is_dir():
        bold = ub.images(DATA / "fmri" / "fsl_av" / "filtered_func_data.nii.gz").load()
        results = _run_seeds(DEFAULT, bold)
        yield from _stability("Real fMRI run", bold, results, 0.85)
        for task, period in [("visual", 20), ("auditory", 30)]:
            fits = [compute_task_fits(result["loadings"], period).max() for result in results]
            case = f"Real fMRI run: a time course with the period of the {task} task, worst seed"
            yield Row(case, float(min(fits)), "r", at_least=0.65)


def compute_task_fits(loadings: np.ndarray, period: int) -> np.ndarray:
    """Each time course's correlation with a sinusoid of `period` volumes, at the best phase."""
    wave = np.exp(2j * np.pi * np.arange(len(loadings)) / period)
    return np.abs(wave @ stats.zscore(loadings)) * np.sqrt(2) / len(loadings)


def compute_spike_shares(sources: np.ndarray) -> np.ndarray:
    """The share of each map's variance that lies in 1% of the voxels."""
    squares = np.sort(sources**2, axis=1)
    return squares[:, -round(sources.shape[1] / 100) :].sum(axis=1) / squares.sum(axis=1)


def _run_seeds(spec: ub.DICA, dataset: ub.Dataset) -> list[ub.Result]:
    return [run(spec, dataset, seed=seed) for seed in SEEDS]


def _measure_tensors(dataset: ub.Dataset) -> Iterator[Row]:
    is_invalid = ~positive_definite(np.asarray(dataset.values))
    for count in (14, 6):
        results = _run_seeds(ub.DICA(components=count), dataset)
        maps = [result["sources"] for result in results]
        case, sources = f"Real tensors, {count} components, default", np.vstack(maps)
        if count == DEFAULT.components:
            yield from _stability("Real tensors", dataset, results, 0.95)
        else:
            yield _dice(f"{case}: between {len(maps)} seeds", maps, 0.95)
        share, detail = float(compute_spike_shares(sources).max()), f"{len(sources)} maps"
        label = "largest share of a map's variance in 1% of the voxels"
        yield Row(f"{case}: {label}", share, "", at_most=0.5, detail=detail)
        peak_count = int(is_invalid[np.abs(sources).argmax(axis=1)].sum())
        yield Row(f"{case}: peaks at invalid tensors", peak_count, "", at_most=0, detail=detail)


def _stability(
    name: str, dataset: ub.Dataset, default_results: list[ub.Result], target: float
) -> Iterator[Row]:
    for label, results, least in [
        ("default", default_results, target),
        ("one mixture", _run_seeds(DEFAULT.replace(mixtures=1), dataset), None),
    ]:
        maps = [result["sources"] for result in results]
        yield _dice(f"{name}, 14 components, {label}: between {len(maps)} seeds", maps, least)
    yield _dice(f"{name}, 14 components, default: between two halves", _halves(DEFAULT, dataset))


def _halves(spec: ub.DICA, dataset: ub.Dataset) -> list[np.ndarray]:
    """Mixtures, pooling and ICA on random halves of the voxels, each then applied to all voxels.

    The halves share the preparation: for fMRI, the principal components.
    """
    inputs = Inputs({"data": dataset})
    solver = DICASolver(spec.resolve(inputs))
    prepared = solver.prepare(inputs, Seed(0))
    column_count = prepared.statistics.columns
    halves = np.array_split(np.random.default_rng(0).permutation(column_count), 2)
    fits = [solver.fit_columns(prepared, np.sort(half), Seed(i)) for i, half in enumerate(halves)]
    return [solver.maps(prepared, fit)[""] for fit in fits]


def _dice(case: str, maps: list[np.ndarray], at_least: float | None = None) -> Row:
    dice = [ub.compare(*pair)["dice"] for pair in combinations(maps, 2)]
    lowest, low, median = np.percentile(dice, [0, 10, 50])
    detail = f"10th percentile {low:.2f}, lowest {lowest:.2f}"
    return Row(case, float(median), "median Dice", at_least=at_least, detail=detail)
