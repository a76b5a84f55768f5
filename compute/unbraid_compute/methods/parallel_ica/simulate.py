"""Modalities with a known link: the paper's simulation, and a small imaging genetics study."""

from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np

from unbraid_compute.data.columns.snps import Snps
from unbraid_compute.data.columns.voxels import VoxelGrid, Voxels
from unbraid_compute.data.dataset import Dataset, Layout
from unbraid_compute.data.rows import Rows

SOURCES = 6
NAMES = ("smri", "fmri", "snp")


@dataclass(frozen=True)
class Scenario:
    """The defaults are the paper's."""

    effect_size: float = 2
    link_strength: float = 0.4
    snr: float = 10
    subjects: int = 200
    variables: int = 10_000
    shapes: Literal["laplace", "mixed"] = "laplace"
    linked: int = 3
    """How many of the three modalities take part in the link."""


@dataclass(frozen=True)
class Score:
    accuracy: float
    """The absolute correlation of the linked source with its match, averaged over modalities."""
    link_error: float
    """The mean absolute difference between the estimated and the realised correlations."""


@dataclass(frozen=True)
class Simulated:
    """Matrices by modality. Component 0 of each is the linked one."""

    data: dict[str, np.ndarray]
    sources: dict[str, np.ndarray]
    loadings: dict[str, np.ndarray]

    def score(self, sources: list[np.ndarray], loadings: list[np.ndarray]) -> Score:
        """Compare with estimates, which come in the order of the modalities."""
        accuracies, columns = [], []
        for truth, found, found_loadings in zip(
            self.sources.values(), sources, loadings, strict=True
        ):
            match = np.corrcoef(truth[0], found)[0, 1:]
            best = np.abs(match).argmax()
            accuracies.append(abs(match[best]))
            columns.append(found_loadings[:, best] * np.sign(match[best]))
        errors = np.corrcoef(columns) - np.corrcoef([a[:, 0] for a in self.loadings.values()])
        pairs = [abs(errors[pair]) for pair in combinations(range(len(columns)), 2)]
        return Score(float(np.mean(accuracies)), float(np.mean(pairs)))


def simulate_paper(scenario: Scenario, rng: np.random.Generator) -> Simulated:
    """Three modalities of six sources: the linked one, a Gaussian one and four others."""
    shared = rng.standard_normal(scenario.subjects)
    found = Simulated({}, {}, {})
    for index, name in enumerate(NAMES):
        strength = scenario.link_strength if index < scenario.linked else 0
        sources, loadings = _sources(scenario, rng), _loadings(shared, strength, SOURCES, rng)
        values = _mix(loadings, sources, scenario.snr, rng)
        found.data[name], found.sources[name], found.loadings[name] = values, sources, loadings
    return found


def _sources(scenario: Scenario, rng: np.random.Generator) -> np.ndarray:
    size = scenario.variables
    sources = np.vstack([rng.standard_normal((2, size)), rng.laplace(size=(SOURCES - 2, size))])
    sources[0, rng.choice(size, size // 100, replace=False)] += scenario.effect_size
    if scenario.shapes == "mixed":
        sources[3:] = rng.uniform(size=size), rng.exponential(size=size), rng.logistic(size=size)
    return (sources - sources.mean(axis=1, keepdims=True)) / sources.std(axis=1, keepdims=True)


def _loadings(shared: np.ndarray, r: float, count: int, rng: np.random.Generator) -> np.ndarray:
    """Standard normal, with a first column that correlates by `r` with others made like it."""
    loadings = rng.standard_normal((len(shared), count))
    loadings[:, 0] = np.sqrt(r) * shared + np.sqrt(1 - r) * loadings[:, 0]
    return loadings


def _mix(
    loadings: np.ndarray, sources: np.ndarray, snr: float, rng: np.random.Generator
) -> np.ndarray:
    signal = loadings.astype(np.float32) @ sources.astype(np.float32)
    noise = rng.standard_normal(signal.shape, np.float32)
    noise *= signal.std() * 10 ** (-snr / 20)
    return np.add(signal, noise, out=signal)


def simulate_study(seed: int, subjects: int = 150) -> tuple[dict[str, Dataset], Simulated]:
    """Two images and genotypes per subject, each of three sources, with a link of 0.5."""
    rng = np.random.default_rng(seed)
    shared, truth = rng.standard_normal(subjects), Simulated({}, {}, {})
    rows = Rows.of_subjects([f"sub-{number:03}" for number in range(1, subjects + 1)])
    datasets = {}
    for name in NAMES:
        loadings = _loadings(shared, 0.5, 3, rng)
        values, sources, columns = (_genotypes if name == "snp" else _images)(loadings, rng)
        truth.data[name], truth.sources[name], truth.loadings[name] = values, sources, loadings
        datasets[name] = Dataset(values, Layout(rows=rows, columns=columns))
    return datasets, truth


def _images(
    loadings: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, Voxels]:
    """One blob per source, at evenly spaced angles round the centre of a ball."""
    size, count = 20, loadings.shape[1]
    affine = np.diag([7.0, 7, 7, 1])
    affine[:3, 3] = -7 * (size - 1) / 2
    offsets = np.moveaxis(np.indices((size,) * 3), 0, -1) - (size - 1) / 2
    mask = np.linalg.norm(offsets, axis=-1) < size / 2
    angles = 2 * np.pi * (rng.uniform() + np.arange(count) / count)
    centres = np.column_stack([5 * np.cos(angles), 5 * np.sin(angles), rng.uniform(-3, 3, count)])
    sources = np.exp(-np.sum((offsets[mask] - centres[:, None]) ** 2, axis=-1) / 8)
    voxels = Voxels.of_mask(mask, VoxelGrid(shape=[size] * 3, affine=affine.tolist()))
    return _mix(loadings, sources, 0, rng) + 1, sources, voxels


def _genotypes(
    loadings: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, Snps]:
    """Each source shifts the allele frequencies of a few runs of neighbouring SNPs."""
    per_chromosome, run, count = 100, 20, loadings.shape[1]
    size = 22 * per_chromosome
    by_run = np.zeros((count, size // run, run))
    for source, runs in zip(by_run, rng.choice(size // run, (count, 16), False), strict=True):
        source[runs] = rng.uniform(1, 2.2, (len(runs), 1)) * np.hanning(run + 2)[1:-1]
    sources = by_run.reshape(count, size)
    log_odds = rng.uniform(-1.2, 0, size) + loadings @ sources
    snps = Snps(
        count=size,
        names=[f"snp{number}" for number in range(1, size + 1)],
        counted_alleles=["A"] * size,
        other_alleles=["G"] * size,
        chromosomes=[str(1 + index // per_chromosome) for index in range(size)],
        positions=[1_000_000 * (1 + index % per_chromosome) for index in range(size)],
    )
    return rng.binomial(2, 1 / (1 + np.exp(-log_odds))).astype(np.float32), sources, snps
