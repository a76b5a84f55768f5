"""Is a link real, and how firm is it?

A link is the best of many candidates and is then optimised, so its correlations mean nothing by the
usual tables. Every shuffle and resample here therefore repeats the search. None reads the data
again: it leaves the whitened rows and the separate fit as they are.

A shuffle flips the signs of random subjects. Reordering the subjects would also break the
dependence between the modalities' variances, which poor scans and noisy sites cause, and would
report that dependence as a link.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.matrix import spans
from unbraid_compute.methods.parallel_ica.estimation import Fit, linker
from unbraid_compute.methods.parallel_ica.joint import blocks_of, edges_of
from unbraid_compute.methods.parallel_ica.links import among, correlation_of, pick, statistics
from unbraid_compute.methods.parallel_ica.preparation import Prepared
from unbraid_compute.methods.parallel_ica.spec import ParallelICA
from unbraid_compute.methods.solver import Seed
from unbraid_compute.numerics.resampling import draw

REFITS_PER_TASK = 50
RELATED = 0.3
"""A separately fitted source that correlates this much with a linked one may stand for it."""
SAME = 0.7
"""Sources that correlate by more share about half of their variance or more."""


@dataclass(frozen=True)
class Shuffles:
    strongest: np.ndarray
    """(permutations,): the largest T of a refit to unrelated modalities."""
    split: np.ndarray
    """(permutations x splits x links): the separate fit's largest T, with one side shuffled."""


@dataclass(frozen=True)
class Resamples:
    """For each resample and fitted link, the resample's link that is most like it."""

    same: np.ndarray
    """(bootstraps x links): whether all its sources are the fitted ones."""
    held_out: np.ndarray
    """(bootstraps x links x modalities x modalities): its correlations among the subjects that were
    not drawn, positive where they have the sign of those drawn. NaN if too few were left."""


def permute(spec: ParallelICA, prepared: Prepared, fit: Fit, seed: Seed) -> list[Shuffles]:
    """A driver."""
    batches = spans(spec.permutations, REFITS_PER_TASK)
    return tasks.map("permute", partial(_permute, spec, prepared, fit, seed), batches)


def bootstrap(spec: ParallelICA, prepared: Prepared, fit: Fit, seed: Seed) -> list[Resamples]:
    """A driver."""
    batches = spans(spec.resamples, REFITS_PER_TASK)
    return tasks.map("bootstrap", partial(_bootstrap, spec, prepared, fit, seed), batches)


def p_values(null: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """`null` has one row per permutation. A tie, as far as rounding lets it be seen, counts."""
    return (1 + np.sum(null >= observed * (1 - 1e-9), axis=0)) / (1 + len(null))


def all_modality_p_values(prepared: Prepared, fit: Fit, split: np.ndarray) -> np.ndarray:
    """Per link, the largest p-value over the splits, and no smaller than a stronger link's."""
    correlation = fit.start.separate.correlation(prepared.loadings)
    observed = statistics(correlation, _counterparts(prepared, fit), prepared.subjects)
    return np.maximum.accumulate(p_values(split, observed).max(axis=0))


def _counterparts(prepared: Prepared, fit: Fit) -> np.ndarray:
    """Each link as the separate fit has it: the strongest among the sources related to its own."""
    edges, solution = edges_of(prepared.whites), fit.solution
    correlation = fit.start.separate.correlation(prepared.loadings)
    likeness = np.abs(_unit_rows(solution.unmixing) @ fit.start.separate.unmixing.T)
    found = np.empty_like(solution.links)
    for index, link in enumerate(solution.links):
        likeness[:, found[:index].ravel()] = -1
        own = [
            likeness[source, block] for source, block in zip(link, blocks_of(edges), strict=True)
        ]
        allowed = np.concatenate([each >= min(each.max(), RELATED) for each in own])
        found[index] = pick(correlation, edges, allowed=allowed)[0]
    return found


def _permute(spec: ParallelICA, prepared: Prepared, fit: Fit, seed: Seed, batch: slice) -> Shuffles:
    refit, loadings, subjects = (
        linker(spec, prepared, fit.start),
        prepared.loadings,
        prepared.subjects,
    )
    edges = edges_of(prepared.whites)
    owner = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    # The first modality stays, and each non-empty set of the others is the far side of a split.
    sides = [(2 * bits >> owner) % 2 == 1 for bits in range(1, 2 ** (len(edges) - 2))]
    separate, counterparts = loadings @ fit.start.separate.unmixing.T, _counterparts(prepared, fit)
    free = [~np.isin(np.arange(edges[-1]), counterparts[:index]) for index in range(spec.links)]
    nuisance, fit_loadings = prepared.nuisance, _get_fit_loadings(spec, prepared)
    strongest = np.empty(batch.stop - batch.start)
    split = np.empty((len(strongest), len(sides), spec.links))
    for row in range(len(strongest)):
        tasks.checkpoint()
        rng = seed.child(batch.start + row).generator()
        signs = rng.choice([-1.0, 1.0], (len(loadings), len(edges) - 1))
        # Column 0 is kept for the splits, since the first modality stays as it is.
        flips = np.where(owner == 0, 1.0, signs[:, owner])
        shuffled = _flip_signs(loadings, flips, nuisance)
        solution = refit(_flip_signs(fit_loadings, flips, nuisance))
        strongest[row] = statistics(solution.correlation(shuffled), solution.links, subjects).max()
        moved = _flip_signs(separate, signs[:, :1], nuisance)
        for column, side in enumerate(sides):
            correlation = correlation_of(np.where(side, moved, separate))
            links = np.vstack([pick(correlation, edges, allowed=allowed) for allowed in free])
            split[row, column] = statistics(correlation, links, subjects)
    return Shuffles(strongest, split)


def _get_fit_loadings(spec: ParallelICA, prepared: Prepared) -> np.ndarray:
    """What a refit sees. The published estimator does not weight subjects."""
    return prepared.unweighted_loadings if spec.estimator == "published" else prepared.loadings


def _flip_signs(residuals: np.ndarray, signs: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
    """Flipped residuals lose the covariates again (Freedman and Lane 1983).

    Otherwise they would spread over more dimensions than the real ones, and correlate less.
    """
    shuffled = residuals * signs
    return shuffled - nuisance @ (nuisance.T @ shuffled)


def _bootstrap(
    spec: ParallelICA, prepared: Prepared, fit: Fit, seed: Seed, batch: slice
) -> Resamples:
    refit, loadings, nuisance = (
        linker(spec, prepared, fit.start),
        prepared.loadings,
        prepared.nuisance,
    )
    fitted = _unit_rows(fit.solution.unmixing)[fit.solution.links]
    fit_loadings = _get_fit_loadings(spec, prepared)
    same, held_out = [], []
    for number in range(batch.start, batch.stop):
        tasks.checkpoint()
        drawn = draw(len(loadings), seed.child(number).generator())
        sample, _ = _residuals(loadings, nuisance, drawn)
        solution = refit(_residuals(fit_loadings, nuisance, drawn)[0])
        # Sources are unit rows times whitened data, so they correlate as those rows do.
        likeness = np.einsum("amk,bmk->abm", fitted, _unit_rows(solution.unmixing)[solution.links])
        nearest = np.abs(likeness).sum(axis=2).argmax(axis=1)
        likeness, links = likeness[np.arange(len(fitted)), nearest], solution.links[nearest]
        inside = among(solution.correlation(sample), links)
        rest, freedom = _residuals(loadings, nuisance, np.setdiff1d(range(len(loadings)), drawn))
        outside = among(solution.correlation(rest), links) if freedom > 1 else np.nan
        same.append((np.abs(likeness) > SAME).all(axis=1))
        held_out.append(outside * np.sign(inside))
    return Resamples(np.array(same), np.array(held_out))


def _residuals(
    loadings: np.ndarray, nuisance: np.ndarray, subjects: np.ndarray
) -> tuple[np.ndarray, int]:
    """Some subjects' loadings without their own fit of the covariates, and the dimensions left."""
    weights, _, rank, _ = np.linalg.lstsq(nuisance[subjects], loadings[subjects], rcond=1e-7)
    return loadings[subjects] - nuisance[subjects] @ weights, len(subjects) - int(rank)


def _unit_rows(unmixing: np.ndarray) -> np.ndarray:
    return unmixing / np.linalg.norm(unmixing, axis=1, keepdims=True)
