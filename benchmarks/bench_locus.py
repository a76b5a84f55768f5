"""LOCUS: time against the R package, and memory."""

import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import unbraid as ub
from benchmarks.harness import DATA, Row, has_r_package, in_new_process, resident, seconds, speedup
from tests.truth import recovery

R_BASELINE = 7.1
"""Seconds that the R package took on one thread at the main shape, for machines without it."""
R_FIT = """
suppressMessages(library(LOCUS))
a <- commandArgs(TRUE); n <- as.integer(a[-1])
y <- matrix(readBin(a[1], "double", n[1] * choose(n[2], 2)), n[1], byrow = TRUE)
took <- system.time(capture.output(fit <- LOCUS(y, n[3], n[2], silent = TRUE)))
writeBin(c(took[["elapsed"]], t(fit$S)), a[1])
"""
SHAPES = [(300, 264, 30, 10), (100, 50, 3, 2), (37, 151, 7, 2), (900, 83, 11, 2)]
"""Subjects, nodes, sources, and the least speedup."""


def fit(data: object, components: int, **settings: float) -> ub.Result:
    return ub.run(ub.Locus(components, **settings), data, threads=1, progress=False)


def fit_in_r(data: np.ndarray, nodes: int, components: int) -> tuple[float, np.ndarray] | None:
    """The seconds and the sources of the package's default fit; None if it is absent or crashes."""
    if not has_r_package("LOCUS"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        data.astype(float).tofile(path := Path(folder, "data"))
        command = ["Rscript", "-e", R_FIT, path, *map(str, (len(data), nodes, components))]
        if subprocess.run(command, capture_output=True).returncode:
            return None
        output = np.fromfile(path)
    return float(output[0]), output[1:].reshape(components, -1)


def against_r(subjects: int, nodes: int, components: int, least: float) -> Iterator[Row]:
    study = ub.locus.simulate(ub.locus.random_sources(nodes, components), subjects=subjects)
    case = f"LOCUS, {subjects} subjects, {nodes} nodes, {components} sources"
    found = recovery(study.sources, fit(study.data, components)["sources"])
    ours = seconds(partial(fit, study.data, components))
    detail = f"lowest {found.min():.4f}"
    if peer := fit_in_r(study.data, nodes, components):
        detail += f"; R's mean {recovery(study.sources, peer[1]).mean():.4f}"
        yield speedup(case, ours, "R", peer[0], least)
        published = seconds(partial(fit, study.data, components, phi=0.9, rho=0.95), 2)
        yield speedup(f"{case}, rho=0.95", published, "R", peer[0], least)
    elif (subjects, nodes, components, least) == SHAPES[0]:
        yield speedup(case, ours, "R, stated", R_BASELINE, least)
    yield Row(f"{case}: with the truth", found.mean(), "correlation", 0.995, detail=detail)


def large_fit() -> tuple[int, float, float]:
    study = ub.locus.simulate(ub.locus.random_sources(1000, 30), subjects=500)
    results: list[ub.Result] = []
    took = seconds(lambda: results.append(fit(study.data, 30)), 1)
    peak = resident()
    return peak, took, recovery(study.sources, results[0]["sources"]).mean()


def rows() -> Iterator[Row]:
    for shape in SHAPES:
        yield from against_r(*shape)
    peak, took, accuracy = in_new_process(large_fit)
    case = "LOCUS, 500 subjects, 1,000 nodes, 30 sources"
    yield Row(f"{case}: peak memory, with 1 GB of data", peak / 1e9, "GB", at_most=4)
    yield Row(f"{case}: with the truth", accuracy, "correlation", 0.995, detail=f"{took:.3g} s")
    if (DATA / "mice").is_dir():
        mice = ub.connectivity(DATA / "mice/edgelists")
        yield Row("LOCUS, 32 mice: edge lists to 4 sources", seconds(partial(fit, mice, 4), 2), "s")
