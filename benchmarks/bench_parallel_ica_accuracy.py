"""Parallel ICA on the paper's simulation, and the level and power of its tests."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import unbraid as ub
from benchmarks.harness import Row
from benchmarks.parallel_ica_cases import (
    ANATOMY,
    HAPMAP,
    Case,
    build_flawed_anatomy,
    build_stratified_study,
)
from unbraid_compute import tasks
from unbraid_compute.methods.parallel_ica.simulate import SOURCES, Scenario, simulate_paper
from unbraid_compute.threads import on_threads

TESTED = ub.ParallelICA(components=SOURCES, permutations=39, bootstraps=0)
POINTS = {
    "default point": ({}, 0.98),
    "effect size 0": ({"effect_size": 0}, 0.97),
    "link 0.2": ({"link_strength": 0.2}, 0.96),
    "mixed source shapes": ({"shapes": "mixed"}, 0.98),
}


def accuracy_rows() -> Iterator[Row]:
    for case, (changes, target) in POINTS.items():
        only = {"effect_sizes": [], "link_strengths": [], "snrs": [10], "log_ratios": []}
        result = ub.run(ub.ParallelICAStudy(**only, **changes), progress=False)
        table = result["sweeps"].set_index("estimator")
        for measure, bounds in {
            "accuracy": {"at_least": target},
            "link_error": {} if changes else {"at_most": 0.012},
        }.items():
            others = ", ".join(f"{n} {table[measure][n]:.3f}" for n in ("infomax", "published"))
            yield Row(
                f"{case}, 40 seeds", table[measure]["joint"], measure, detail=others, **bounds
            )
        if not changes:
            yield Row(f"{case}, published", table["accuracy"]["published"], "accuracy", 0.97)


def simulated(seed: int, **changes: float) -> dict:
    return simulate_paper(Scenario(**changes), np.random.default_rng(seed)).data


def with_genotypes(genotypes: np.ndarray, seed: int) -> dict:
    """112 of HapMap's subjects, in the order of the file, with images that are unrelated."""
    chosen = np.sort(np.random.default_rng([seed, 1]).choice(len(genotypes), 112, replace=False))
    return simulated(seed, link_strength=0, subjects=112) | {"snp": genotypes[chosen]}


def flagged(make: Callable[[int], dict], count: int, first: int = 0) -> dict[str, int]:
    """How many of `count` data sets each test flags at 5%."""

    def test(seed: int) -> dict:
        return ub.run(TESTED, make(seed), seed=seed, threads=1, progress=False).summary

    with on_threads():
        summaries = tasks.map("test", test, range(first, first + count))
    return {key: sum(s[key] <= 0.05 for s in summaries) for key in ("p_value", "p_value_all")}


def level_rows() -> Iterator[Row]:
    found = flagged(partial(simulated, link_strength=0), 400)
    yield Row("400 data sets with no link", found["p_value"], "flagged", 10, 31)
    found = flagged(partial(simulated, link_strength=0, variables=2000), 2000, first=10_000)
    yield Row("2,000 more, of 2,000 variables", found["p_value"], "flagged", 75, 125)


def power_rows() -> Iterator[Row]:
    found = flagged(simulated, 100)
    yield Row("100 with a link of 0.4", found["p_value"], "flagged", 97)
    yield Row("the same, test among all modalities", found["p_value_all"], "flagged", 97)
    found = flagged(partial(simulated, linked=2), 100)
    case, detail = "100 with one pair linked, test among all", f"any link: {found['p_value']}"
    yield Row(case, found["p_value_all"], "flagged", at_most=10, detail=detail)


def hapmap_row() -> Row:
    found = flagged(partial(with_genotypes, ub.genotypes(HAPMAP).load().values), 200)
    return Row("200 of HapMap genotypes and unrelated images", found["p_value"], "flagged", 3, 18)


def compute_flagged_percentage(
    build_case: Callable[[int], Case], count: int, **settings: object
) -> float:
    """The share of `count` data sets with `p_value` at most 0.05."""
    spec = TESTED.replace(components=5, **settings)

    def is_flagged(seed: int) -> bool:
        case = build_case(seed)
        result = ub.run(
            spec, case.data, covariates=case.covariates, seed=seed, threads=1, progress=False
        )
        return result.summary["p_value"] <= 0.05

    with on_threads():
        return 100 * float(np.mean(tasks.map("test", is_flagged, range(count))))


def measure_flaws() -> Iterator[Row]:
    for flaw in ("no flaw", "an outlier", "a noisy site", "heavy tails"):
        percentage = compute_flagged_percentage(partial(build_flawed_anatomy, flaw), 1000)
        yield Row(f"1,000 of unrelated anatomy with {flaw}", percentage, "% flagged", 3, 7)


def measure_ancestry() -> Iterator[Row]:
    percentage = compute_flagged_percentage(build_stratified_study, 500)
    unadjusted = compute_flagged_percentage(build_stratified_study, 40, ancestry=0)
    case, detail = "500 of HapMap and anatomy that share only ancestry", "of 40 with ancestry=0"
    yield Row(case, percentage, "% flagged", 3, 7, f"{unadjusted:.0f}% {detail}")


def measure_planted_links() -> Iterator[Row]:
    for strength, effect in {"weak": 0.25, "strong": 0.5}.items():
        build_case = partial(build_stratified_study, effect=effect)
        percentage = compute_flagged_percentage(build_case, 100)
        reference = compute_flagged_percentage(
            partial(build_case, use_populations=True), 100, ancestry=0
        )
        detail = f"{reference:.0f}% with the true populations as covariates"
        case = f"100 with a link on 150 HapMap SNPs, {strength} effect"
        yield Row(case, percentage, "% flagged", reference - 10, detail=detail)


def rows() -> Iterator[Row]:
    yield from accuracy_rows()
    yield from level_rows()
    yield from power_rows()
    if HAPMAP.exists():
        yield hapmap_row()
    if ANATOMY.exists():
        yield from measure_flaws()
    if ANATOMY.exists() and HAPMAP.exists():
        yield from measure_ancestry()
        yield from measure_planted_links()
