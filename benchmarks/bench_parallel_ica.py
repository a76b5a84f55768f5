"""Parallel ICA against separate FastICA fits, and its tests at the size of the paper's study."""

import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from bed_reader import open_bed, to_bed
from scipy.ndimage import gaussian_filter
from sklearn.decomposition import FastICA

import unbraid as ub
from benchmarks.harness import DATA, Row, added_memory, in_new_process, seconds, speedup
from unbraid_compute.methods.parallel_ica.simulate import SOURCES, Scenario, simulate_paper

SHAPES = {
    "paper's simulation": (200, 10_000),
    "small": (40, 1500),
    "large": (400, 60_000),
    "odd": (137, 23_457),
}


def fit(data: dict, threads: int = 1, **settings: object) -> ub.Result:
    return ub.run(ub.ParallelICA(**settings), data, threads=threads, progress=False)


def fastica(data: dict[str, np.ndarray], solver: str) -> None:
    """In float32, as ours is. With "gram", numpy whitens and FastICA only rotates."""
    for values in data.values():
        centred = values - values.mean(axis=0)
        if solver == "gram":
            centred -= centred.mean(axis=1, keepdims=True)
            variances, vectors = np.linalg.eigh(centred @ centred.T / values.shape[1])
            white = (vectors[:, -SOURCES:] / np.sqrt(variances[-SOURCES:])).T @ centred
            FastICA(whiten=False, random_state=0).fit_transform(white.T)
        else:
            peer = FastICA(SOURCES, whiten_solver=solver, random_state=0)
            peer.fit_transform(centred.T)


def real_size(subjects: int = 112) -> dict[str, np.ndarray]:
    """Two smooth images of 100,000 voxels and 65,000 SNPs, each with 20 ever weaker sources."""
    rng, data = np.random.default_rng(0), {}

    def smooth(count: int, width: float) -> np.ndarray:
        fields = gaussian_filter(
            rng.standard_normal((count, 50, 50, 40), "f"), width, axes=(1, 2, 3)
        )
        return fields.reshape(count, -1) / fields.std()

    shared = rng.standard_normal(subjects)
    for name in ("smri", "fmri", "snp"):
        loadings = rng.standard_normal((subjects, 20))
        loadings[:, 0] = 0.4**0.5 * shared + 0.6**0.5 * loadings[:, 0]
        loadings *= 0.9 ** np.arange(20)
        if name == "snp":
            shifts = loadings @ rng.laplace(0, 0.15, (20, 65_000)) + rng.uniform(-2, 0, 65_000)
            data[name] = rng.binomial(2, 1 / (1 + np.exp(-shifts))).astype(np.float32)
        else:
            sources = np.maximum(smooth(20, 3) - 1, 0)
            data[name] = 3 * loadings.astype(np.float32) @ sources + smooth(subjects, 1)
    return data


def mice() -> tuple[dict, object]:
    features = DATA / "mice" / "features" / "*.csv"
    data = {
        "connectome": ub.connectivity(DATA / "mice" / "edgelists" / "*.gz"),
        "volume": ub.table(features, columns="volume_mm3", exclude="0"),
        "diffusion": ub.table(features, columns="fa", exclude="0"),
    }
    return data, ub.table(DATA / "mice" / "participants.csv", columns="genotype")


def peak_memory() -> float:
    data = real_size()
    work = partial(fit, components=6, permutations=50)
    work({name: values[:, :2000].copy() for name, values in data.items()})
    return added_memory(partial(work, data)) / sum(values.nbytes for values in data.values())


def _fits() -> Iterator[Row]:
    warnings.filterwarnings("ignore", module="sklearn")
    for case, (subjects, variables) in SHAPES.items():
        scenario = Scenario(subjects=subjects, variables=variables)
        data = simulate_paper(scenario, np.random.default_rng(0)).data
        ours = seconds(partial(fit, data, components=SOURCES, permutations=0), budget=30)
        theirs = min(
            seconds(partial(fastica, data, solver), budget=2) for solver in ("eigh", "gram")
        )
        yield speedup(f"{case}, 3 x {subjects} x {variables:,}", ours, "3 FastICA fits", theirs)


def _reading() -> Row:
    calls = np.random.default_rng(0).choice(
        np.int8([0, 1, 2, -127]), (500, 65_000), p=[0.5, 0.3, 0.19, 0.01]
    )

    def plainly(path: Path) -> np.ndarray:
        with open_bed(path, num_threads=2) as file:
            values, _ = file.read(), (file.iid, file.sid)
        means = np.nanmean(values, axis=0)
        kept = (np.isnan(values).mean(axis=0) <= 0.05) & (np.minimum(means, 2 - means) >= 0.02)
        return np.where(np.isnan(values), means, values)[:, kept]

    with tempfile.TemporaryDirectory() as folder:
        to_bed(path := Path(folder, "study.bed"), calls)
        ours, theirs = seconds(ub.genotypes(path).load), seconds(partial(plainly, path))
    return speedup("read, filter, impute 500 x 65,000", ours, "bed-reader with numpy", theirs, None)


def rows() -> Iterator[Row]:
    yield from _fits()
    data = real_size()
    for components in (6, 20, "auto"):
        work = partial(fit, data, 2, components=components)
        case = f"paper's real size, 999 permutations, 200 bootstraps, 3 x {components} components"
        yield Row(case, seconds(work, 1), "s", at_most=60, detail="two cores")
    yield Row("peak memory at that size", in_new_process(peak_memory), "x the data")
    yield _reading()
    if (DATA / "mice").is_dir():
        data, strain = mice()
        for case, covariates in {"mice": None, "mice without strain": strain}.items():
            spec = ub.ParallelICA(components=4)
            result = ub.run(spec, data, covariates=covariates, progress=False)
            detail = f"among all modalities {result.summary['p_value_all']:.3g}"
            yield Row(case, result.summary["p_value"], "p", detail=detail)
