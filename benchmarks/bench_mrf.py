"""Markov random fields against the times of the R package mrf2d, and at scale.

Where mrf2d is not installed, its stated one-thread times stand in.
"""

import subprocess
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import unbraid as ub
from benchmarks.harness import DATA, Row, has_r_package, in_new_process, resident, seconds, speedup

TEXTURE: dict[str, Any] = {"positions": [(1, 0), (0, 1), (4, 4)], "family": "oneeach"}
FITTED = [-0.9927, -1.0213, 0.1832]
APPROXIMATED = [-0.976, -0.997, 0.176]
BRAIN_MEANS = [7.2, 128.3, 206.7, 294.2]
R_SETTING = """
suppressMessages(library(mrf2d))
texture <- mrfi(1) + c(4, 4)
fitted <- expand_array(c(-0.9927, -1.0213, 0.1832), "oneeach", texture, 1)
potts <- function(theta, norm, labels) expand_array(theta, "onepar", mrfi(norm), labels - 1)
for (data in list(Z_potts, field1, hfield1, bold5000)) NULL
"""

run = partial(ub.run, threads=1, progress=False)


def rows() -> Iterator[Row]:
    yield from _sampling()
    if (DATA / "mrf").is_dir():
        yield from _published()
    yield from _scaling()


def _mrf2d(call: str, stated: float) -> tuple[str, float]:
    if not has_r_package("mrf2d"):
        return "mrf2d, stated", stated
    script = f"{R_SETTING}cat(system.time({call})[['elapsed']])"
    return "mrf2d", float(subprocess.check_output(["Rscript", "-e", script]).split()[-1])


def _timed(spec: Any, data: Any = None) -> tuple[ub.Result, float]:
    return run(spec, data), seconds(lambda: run(spec, data), repeats=10, budget=2)


def _sampling() -> Iterator[Row]:
    for shape, norm, labels, bound in [
        ((256, 256), 1, 3, 5),
        ((256, 256), 3, 3, 20),
        ((32, 32), 1, 3, None),
        ((37, 1999), 2, 7, None),
    ]:
        spec = ub.MRFSample(shape=shape, positions=norm, theta=-1 / norm**2, labels=labels)
        took = _timed(spec)[1]
        case = f"Gibbs, {shape[0]} x {shape[1]}, {labels} labels, {len(spec.positions)} positions"
        yield Row(case, 1e9 * took / np.prod(shape) / spec.sweeps, "ns a site", at_most=bound)
        if bound:
            call = f"rmrf2d(c(256, 256), mrfi({norm}), potts({-1 / norm**2}, {norm}, 3), 60)"
            yield speedup(case, took, *_mrf2d(call, 4.8))


def _published() -> Iterator[Row]:
    potts, field, hidden, brain = (
        np.loadtxt(DATA / "mrf" / f"{name}.csv", delimiter=",")
        for name in ("Z_potts", "field1", "hfield1", "bold5000")
    )
    simulated = ub.MRFFit(estimator="stochastic_approximation", **TEXTURE)
    tissues = ub.HiddenMRF(classes=4, theta=-1, equal_variances=True)
    tilted = ub.HiddenMRF(classes=2, theta=FITTED, trend=1, **TEXTURE)
    results = []
    calls = iter(
        [
            "fit_pl(Z_potts, mrfi(1), 'onepar')",
            "fit_pl(Z_potts, mrfi(1), 'free')",
            "fit_pl(field1, texture, 'oneeach')",
            "fit_sa(field1, texture, 'oneeach', seq(1, 0, length.out = 300))",
            "fit_ghm(bold5000, mrfi(1), potts(-1, 1, 4), equal_vars = TRUE)",
            "fit_ghm(hfield1, texture, fitted, polynomial_2d(c(1, 1), dim(hfield1)))",
        ]
    )
    for case, spec, data, stated, estimates in [
        ("Pseudo-likelihood, Z_potts, onepar", ub.MRFFit(), potts, 0.34, [-0.99067]),
        ("Pseudo-likelihood, Z_potts, free", ub.MRFFit(family="free"), potts, 5.1, None),
        ("Pseudo-likelihood, field1, oneeach", ub.MRFFit(**TEXTURE), field, 0.71, FITTED),
        ("Stochastic approximation, field1", simulated, field, 28, APPROXIMATED),
        ("Hidden field, bold5000", tissues, brain, 69, None),
        ("Hidden field, hfield1", tilted, hidden, 6.8, None),
    ]:
        result, took = _timed(spec, data)
        results.append(result)
        yield speedup(case, took, *_mrf2d(next(calls), stated), 30 if stated < 1 else 100)
        if estimates:
            gap = np.max(np.abs(result["parameters"] - estimates) / result["standard_errors"])
            detail = str(result["parameters"].round(4))
            yield Row(f"{case}: gap to mrf2d", gap, "standard errors", at_most=2, detail=detail)
    means, deviation = results[4]["means"], results[4]["deviations"][0]
    yield Row(
        "Hidden field, bold5000: gap to mrf2d's means",
        np.max(np.abs(means - BRAIN_MEANS)) / deviation,
        "class deviations",
        at_most=0.05,
        detail=f"{means.round(1)}, deviation {deviation:.1f}; mrf2d {BRAIN_MEANS}, 28.8",
    )
    right = 100 * np.mean(results[5]["labels"] == field)
    yield Row("Hidden field, hfield1: labels right", right, "%", at_least=83, detail="mrf2d 83.3")


def _scaling() -> Iterator[Row]:
    for positions, family in [(1, "onepar"), (3, "oneeach")]:
        small, large, peak = in_new_process(_sample_and_fit, positions, family)
        case = f"Sample and fit 4,096 x 4,096, {len(ub.mrf.neighbourhood(positions))} positions"
        yield Row(f"{case}: peak memory of the process", peak / 1e9, "GB", at_most=1)
        detail = f"{large:.3g} s; {small:.3g} s"
        ratio = large / small / 16
        yield Row(f"{case}: time a pixel, to 1,024 x 1,024", ratio, "x", at_most=1.5, detail=detail)
    candidates = ub.MRFFit(positions=ub.mrf.neighbourhood(6, "m"), family="oneeach", select=True)
    field = run(ub.MRFSample(shape=(131, 257), theta=FITTED, labels=2, **TEXTURE))["field"]
    result, took = _timed(candidates, field)
    yield Row(
        "Search 84 positions, 131 x 257", took, "s", detail=result.summary["selected_positions"]
    )


def _sample_and_fit(positions: int, family: str) -> tuple[float, float, int]:
    def work(side: int) -> None:
        theta = -0.8 / positions**2
        sample = ub.MRFSample(shape=(side, side), positions=positions, theta=theta, labels=3)
        fit = run(ub.MRFFit(positions=positions, family=family), run(sample)["field"])
        assert np.all(np.abs(fit["parameters"] - theta) < 5 * fit["standard_errors"])

    work(64)
    return seconds(partial(work, 1024), 2), seconds(partial(work, 4096), 1), resident()
