"""DICA's speed and memory. `bench_dica_accuracy` has its stability."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

import unbraid as ub
from benchmarks.harness import DATA, Row, added_memory, in_new_process, resident, seconds, speedup
from unbraid_compute.data.dataset import Inputs
from unbraid_compute.methods.dica.features import features_of
from unbraid_compute.numerics.mixtures import families
from unbraid_compute.numerics.mixtures.em import fit_mixture

R_SECONDS = 330e-6
"""The stated time of the R package's Wishart mixture, per voxel and iteration."""
ITERATIONS = 30

run = partial(ub.run, threads=1, progress=False)


def real_tensors() -> ub.Dataset:
    values, vectors = (DATA / "dti" / f"dti_{kind}?.nii.gz" for kind in "lv")
    return ub.tensors(eigenvalues=values, eigenvectors=vectors).load()


def rows() -> Iterator[Row]:
    yield _gaussians("shared diagonal, 20,000 x 40, 20 classes", 20_000, 40, 20, at_least=5)
    yield _gaussians("shared diagonal, small: 2,000 x 10, 5 classes", 2_000, 10, 5)
    yield _gaussians("shared diagonal, large: 271,633 x 40, 20 classes", 271_633, 40, 20)
    yield _gaussians("shared diagonal, odd: 7,001 x 333, 7 classes", 7_001, 333, 7)
    yield _gaussians("full covariance, 20,000 x 4, 20 classes", 20_000, 4, 20, "full")
    if (DATA / "dti").is_dir():
        yield from _tensor_rows(real_tensors())
    if (DATA / "lesions").is_dir():
        peak = in_new_process(_lesion_peak) / 1e9
        yield Row("131 real lesion masks, from files: peak memory", peak, "GB", at_most=2)


def _gaussians(
    case: str, columns: int, size: int, classes: int, kind: str = "diag", at_least: float = 2
) -> Row:
    """Both sides start from their own k-means, and then take the same number of EM steps."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((classes, size))[rng.integers(classes, size=columns)]
    points = (centres * 2 / np.sqrt(size) + rng.standard_normal(centres.shape)).astype(np.float32)

    def ours() -> None:
        statistics, family = np.ascontiguousarray(points.T), families.SharedDiagonal(size)
        if kind == "full":
            statistics = families.with_products(statistics)
            family = families.FullCovariance(size, np.full(size, 1e-6))
        fit_mixture(family, [statistics], classes, rng, tolerance=0, max_iterations=ITERATIONS)

    peer = GaussianMixture(
        classes, covariance_type=kind, tol=0, max_iter=ITERATIONS, random_state=0
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        theirs = seconds(partial(peer.fit, points))
    ours()
    return speedup(f"Gaussian mixture, {case}", seconds(ours), "scikit-learn", theirs, at_least)


def _tensor_rows(tensors: ub.Dataset) -> Iterator[Row]:
    inputs, fits = Inputs({"data": tensors}), []
    spec = ub.DICA(components=14).resolve(inputs)

    def one_mixture() -> None:
        features, rng = features_of(spec, inputs), np.random.default_rng(0)
        limits: dict[str, Any] = {"tolerance": spec.mixture_tolerance, "max_iterations": 1000}
        fits.append(fit_mixture(features.family, list(features.statistics), 20, rng, **limits))

    ours = seconds(one_mixture)
    theirs = R_SECONDS * tensors.shape[1] * fits[0].iterations
    case = f"One Wishart mixture of the real tensors: repair, k-means, {fits[0].iterations} steps"
    yield speedup(case, ours, "R at its stated rate", theirs, 1000)

    run(spec.replace(mixtures=2), tensors)
    default = partial(run, spec, tensors)
    case = "Default DICA of the real tensors, 14 components"
    yield Row(f"{case}: one thread", seconds(default, repeats=2, budget=10), "s", at_most=10)
    estimate = spec.memory(inputs) / 1e6
    yield Row(f"{case}: added memory", added_memory(default) / 1e6, "MB", at_most=estimate)


def _lesion_peak() -> int:
    run(ub.DICA(components=10), ub.images(DATA / "lesions" / "*.nii.gz"))
    return resident()
