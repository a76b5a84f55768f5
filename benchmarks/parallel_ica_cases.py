"""Real modalities for parallel ICA with a known answer: unrelated but flawed, or with a link."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

import unbraid as ub
from benchmarks.harness import DATA
from unbraid_compute.data.rows import Rows

ANATOMY = DATA / "anatomy" / "anatomy.csv"
HAPMAP = DATA / "genetics" / "HM3_thinned_autosomal_overlap.bed"
POPULATION_STARTS = (0, 49, 156, 237, 318, 405, 491, 577, 625, 765, 849)
"""The .fam file has no population column, but lists HapMap 3's eleven populations one after
another. These are the rows at which the series of sample or family IDs changes."""
SUBJECT_COUNT = 200
PLANTED_SNP_COUNT = 150


@dataclass(frozen=True)
class Case:
    data: dict
    covariates: pd.DataFrame | None = None


@cache
def load_anatomy(measure: str) -> pd.DataFrame:
    table = pd.read_csv(ANATOMY, index_col=0).filter(like=measure)
    return (table - table.mean()) / table.std()


@cache
def load_hapmap() -> ub.Dataset:
    return ub.genotypes(HAPMAP).load()


def sample_anatomy(measure: str, rng: np.random.Generator) -> pd.DataFrame:
    return load_anatomy(measure).sample(SUBJECT_COUNT, random_state=rng).reset_index(drop=True)


def build_flawed_anatomy(flaw: str, seed: int) -> Case:
    """Cortical thickness beside other people's areas, with the same subjects flawed in both."""
    rng = np.random.default_rng([seed, 2])
    index = np.arange(SUBJECT_COUNT)[:, None]
    is_noisy = index < SUBJECT_COUNT // 5
    scales, noise_levels = {
        "no flaw": (1, 0),
        "an outlier": (np.where(index == 0, 10, 1), np.where(index == 0, 10, 0)),
        "a noisy site": (np.where(is_noisy, 2, 1), np.where(is_noisy, 2, 0)),
        "heavy tails": (np.sqrt(4 / rng.chisquare(4, index.shape)), 0),
    }[flaw]
    data = {}
    for measure in ("thickness", "_area"):
        table = sample_anatomy(measure, rng)
        data[measure.strip("_")] = table * scales + noise_levels * rng.standard_normal(table.shape)
    sites = pd.DataFrame({"site": np.where(is_noisy[:, 0], "noisy", "other")})
    return Case(data, sites if flaw == "a noisy site" else None)


def build_stratified_study(seed: int, effect: float = 0, use_populations: bool = False) -> Case:
    """HapMap genotypes beside real thickness, to which each population adds its own pattern.

    With an `effect`, a latent trait shifts the allele frequencies of random SNPs and adds a
    pattern to the thickness. `use_populations` gives the true populations as covariates.
    """
    rng, hapmap = np.random.default_rng([seed, 3]), load_hapmap()
    rows = np.sort(rng.choice(hapmap.rows.count, SUBJECT_COUNT, replace=False))
    populations = np.searchsorted(POPULATION_STARTS, rows, side="right") - 1
    thickness, genotypes = sample_anatomy("thickness", rng), np.asarray(hapmap.values)[rows]
    width = thickness.shape[1]
    thickness += rng.normal(0, 0.5, (len(POPULATION_STARTS), width))[populations]
    if effect:
        trait = rng.standard_normal((SUBJECT_COUNT, 1))
        snps = rng.choice(genotypes.shape[1], PLANTED_SNP_COUNT, replace=False)
        is_replaced = rng.random((SUBJECT_COUNT, len(snps))) < effect * np.abs(trait)
        genotypes[:, snps] = np.where(is_replaced, 2 * (trait > 0), genotypes[:, snps])
        loadings = 0.35 * trait + (1 - 0.35**2) ** 0.5 * rng.standard_normal(trait.shape)
        thickness += loadings * rng.laplace(0, 0.4, width)
    layout = hapmap.layout.model_copy(update={"rows": Rows(kind="plain", count=SUBJECT_COUNT)})
    data = {"thickness": thickness, "snp": replace(hapmap, values=genotypes, layout=layout)}
    labels = pd.DataFrame({"population": [f"population {index}" for index in populations]})
    return Case(data, labels if use_populations else None)
