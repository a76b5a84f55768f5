"""LOCUS: agreement with the R package, recovery of known networks, and real connectomes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import unbraid as ub
from benchmarks.harness import DATA, Row
from tests.truth import recovery
from unbraid_compute.numerics import matching

REFERENCE = Path(__file__).parents[1] / "tests/methods/reference/locus.npz"
TARGETS = {1: (0.995, 0.997), 3: (0.975, 0.966), 6: (0.96, 0.906), 12: (0.80, 0.617)}
"""By noise level: the least mean correlation, and the R package's as stated."""
GRID = {"phi": [0.2, 0.4, 0.6, 0.8, 1.0]}
"""The default of the R package's selection."""
SPLIT_SEEDS = range(100, 105)


def agreement() -> Iterator[Row]:
    reference = np.load(REFERENCE)
    result = ub.run(ub.Locus(3, phi=0.9, rho=0.95), reference["data"], progress=False)
    similar = np.abs(np.corrcoef(reference["r_sources_scad"], result["sources"])[:3, 3:])
    yield Row("LOCUS, rho=0.95: worst source with R's", similar.max(1).min(), "correlation", 0.99)
    gap = np.abs(result["ranks"][similar.argmax(1)] - reference["r_ranks"]).max()
    yield Row("LOCUS, rho=0.95: largest difference from R's ranks", gap, "ranks", at_most=1)


def accuracy(studies: list[ub.locus.Study], grid: dict | None = None) -> float:
    specs = [ub.Locus(len(study.sources)) for study in studies]
    return float(
        np.mean(
            [
                recovery(
                    study.sources, ub.run(spec, study.data, grid=grid, progress=False)["sources"]
                )
                for spec, study in zip(specs, studies, strict=True)
            ]
        )
    )


def fit_locus(data: np.ndarray, components: int, **settings: Any) -> ub.Result:
    return ub.run(ub.Locus(components, **settings), data, progress=False)


def measure_split_half(data: np.ndarray, components: int, **settings: Any) -> float:
    """The mean matched correlation of two halves' sources, on splits that chose no default."""
    correlations = []
    for seed in SPLIT_SEEDS:
        halves = np.array_split(np.random.default_rng(seed).permutation(len(data)), 2)
        sources = [fit_locus(data[half], components, **settings)["sources"] for half in halves]
        similarity = np.abs(matching.correlations(*sources))
        correlations.append(similarity[matching.match(similarity, "optimal")].mean())
    return float(np.mean(correlations))


def measure_study(
    name: str, data: np.ndarray, counts: list[int], min_agreement: float | None = None
) -> Iterator[Row]:
    for count in counts:
        summary, case = fit_locus(data, count).summary, f"LOCUS, {name}, {count} sources"
        detail = (
            f"{'converged' if summary['converged'] else 'stopped'} at step {summary['iterations']}"
        )
        largest = summary["largest_correlation"]
        yield Row(f"{case}: most similar pair", largest, "correlation", None, 0.6, detail)
        mean, detail = measure_split_half(data, count), f"{len(SPLIT_SEEDS)} splits"
        yield Row(f"{case}: two halves", mean, "correlation", min_agreement, detail=detail)


def measure_children() -> Iterator[Row]:
    data = ub.connectivity(DATA / "cni/sub-*_aal.csv.gz", transpose=True).load().values
    yield from measure_study("200 children", np.asarray(data), [6, 10, 15, 20], 0.53)
    grid = {"components": [2, 4, 6, 8, 12, 20]}
    best = ub.run(ub.Locus(2), data, grid=grid, progress=False).spec.components
    yield Row("LOCUS, 200 children: choice of a grid from 2 to 20", best, "sources", 4, 12)


def measure_mice() -> Iterator[Row]:
    data = np.asarray(ub.connectivity(DATA / "mice/edgelists").load().values)
    yield from measure_study("32 mice, raw counts", data, [4])
    shares = []
    for transform in "auto", "none":
        squares = np.sort(fit_locus(data, 4, transform=transform)["sources"] ** 2)
        shares.append(np.max(squares[:, -data.shape[1] // 100 :].sum(1) / squares.sum(1)))
    case = "LOCUS, 32 mice, raw counts, 4 sources: largest share of a source in 1% of the edges"
    yield Row(case, shares[0], "share", detail=f"without the transform {shares[1]:.2f}")


def measure_frontal_lobe() -> Iterator[Row]:
    data = np.asarray(ub.connectivity(DATA / "connectivity/frontal.csv").load().values)
    yield from measure_study("48 frontal lobes", data, [4, 10])


def measure_order_selection() -> Iterator[Row]:
    for noise in 1, 6:
        studies = [ub.locus.simulate(noise=noise, seed=seed) for seed in range(100, 105)]
        grid = {"components": [2, 3, 4, 5]}
        results = [ub.run(ub.Locus(2), study.data, grid=grid, progress=False) for study in studies]
        case = f"LOCUS, the manual's example, noise {noise}: grids that find 3 sources"
        yield Row(case, sum(result.spec.components == 3 for result in results), "of 5", 5)


def measure_simulations() -> Iterator[Row]:
    for noise, (least, theirs) in TARGETS.items():
        studies = [ub.locus.simulate(noise=noise, seed=seed) for seed in range(20)]
        case, default = f"LOCUS, the manual's example, noise {noise}", accuracy(studies)
        yield Row(case, default, "correlation", least, detail=f"20 draws; R {theirs}")
        gain = accuracy(studies, GRID) - default
        yield Row(f"{case}: a grid's choice of phi less the default", gain, "correlation", 0)
    for shape in "blocks", "graded", "dense":
        studies = [
            ub.locus.simulate(ub.locus.random_sources(90, 12, shape=shape, seed=s), noise=4, seed=s)
            for s in range(10, 15)
        ]
        detail = f"5 draws; a grid's choice of phi {accuracy(studies, GRID):.4f}"
        case = f"LOCUS, 12 sources ({shape}) on 90 nodes, noise 4"
        yield Row(case, accuracy(studies), "correlation", detail=detail)


def rows() -> Iterator[Row]:
    yield from agreement()
    yield from measure_simulations()
    yield from measure_order_selection()
    if DATA.is_dir():
        yield from measure_children()
        yield from measure_mice()
        yield from measure_frontal_lobe()
