"""Clusters of the components of many runs (Himberg, Hyvarinen and Esposito 2004).

Maps are seen only through *points*: short vectors whose inner products are the maps' covariances.
"""

from dataclasses import dataclass

import numpy as np

from unbraid_compute.data.matrix import spans
from unbraid_compute.numerics.ensemble_sizes import LINKED_MAPS, SKETCH_COLUMNS
from unbraid_compute.numerics.matching import assign
from unbraid_compute.tasks import checkpoint

ROUNDS = 30
SAME = 0.99
"""Two runs found the same optimum if all their maps correlate this well."""


@dataclass(frozen=True)
class Clusters:
    """Cluster k stands for component k of the typical run. If that is empty, so is the cluster."""

    typical: int
    """The run that is closest to all others."""
    mixture: np.ndarray
    """(clusters x runs x components): the weights of the maps in each consensus map."""
    partners: np.ndarray
    """(runs x clusters): each run's components, paired one to one with the clusters."""
    correlations: np.ndarray
    """(runs x clusters): of those partners with the consensus, with its sign."""
    quality: np.ndarray
    """The mean absolute correlation inside a cluster, minus that with the maps outside it."""
    share: np.ndarray
    """Of the runs, those with a member in the cluster."""
    size: np.ndarray


def covariance_root(basis: np.ndarray) -> np.ndarray:
    """R such that the points of the maps W @ basis are W @ R."""
    means, covariance = basis.mean(axis=1, dtype=np.float64), np.zeros((len(basis),) * 2)
    for span in spans(basis.shape[1], 4096):
        block = basis[:, span] - means[:, None]
        covariance += block @ block.T
    values, vectors = np.linalg.eigh(covariance / basis.shape[1])
    return vectors * np.sqrt(np.maximum(values, 0))


def sketch(maps: np.ndarray) -> np.ndarray:
    """The points of `maps` (maps x columns), exact up to `SKETCH_COLUMNS` columns.

    Longer maps are folded onto that many with fixed random signs. Lengths are kept, and a
    correlation r has a standard error near (1 - r^2) / 90.
    """
    columns = maps.shape[1]
    width = min(columns, SKETCH_COLUMNS)
    flips = np.random.default_rng(0).choice([-1.0, 1.0], columns)
    points, padded = np.empty((len(maps), width), np.float32), np.zeros(columns + -columns % width)
    for row, point in zip(maps, points, strict=True):
        padded[:columns] = (row - row.mean(dtype=np.float64)) * flips
        folded = padded.reshape(-1, width).sum(axis=0)
        point[:] = folded * np.sqrt(padded @ padded / columns / (folded @ folded or 1.0))
    return points


def closeness(points: np.ndarray) -> np.ndarray:
    """For each run, how well the maps of all runs are matched in it. `points` as in `cluster`."""
    unit, totals = _normalised(points)[0], np.empty(len(points))
    for run, own in enumerate(unit.reshape(points.shape)):
        checkpoint()
        totals[run] = np.abs(own @ unit.T).max(axis=0).sum()
    return totals


def run_weights(points: np.ndarray, merits: np.ndarray) -> np.ndarray:
    """What each run counts for in the consensus, by the objective that it reached. The sum is 1.

    How often an optimum is hit tells of the optimiser and of chance, so runs that found the same
    one share a vote. That vote falls by a factor e for each median gap to the best objective.
    """
    unit, votes = _normalised(points)[0], np.empty(len(points))
    for run, own in enumerate(unit.reshape(points.shape)):
        checkpoint()
        worst = np.abs(own @ unit.T).reshape(len(own), len(points), -1).max(axis=2).min(axis=0)
        votes[run] = 1 / max(np.sum(worst > SAME), 1)
    gaps = merits.max() - merits
    median = np.quantile(gaps, 0.501, weights=votes, method="inverted_cdf")
    weights = votes * np.exp(-np.minimum(gaps / (median or 1.0), 20))
    return weights / weights.sum()


def cluster(points: np.ndarray, typical: int, votes: np.ndarray | None = None) -> Clusters:
    """Cluster `points` (runs x components x dimensions), in the order of the run `typical`.

    `votes` (runs,) weigh the consensus maps. The clusters' figures count all runs equally.
    """
    runs, count, _ = points.shape
    unit, lengths = _normalised(points)
    alive = lengths > 0
    own = typical * count + np.flatnonzero(alive.reshape(runs, count)[typical])

    mixture = np.zeros((count, len(unit)), unit.dtype)
    if own.size:
        votes = np.ones(runs) if votes is None else votes / votes.max()
        found = _refine(_link(unit, own, count), unit, votes.repeat(count).astype(unit.dtype))
        with_own = unit[own] @ (found @ unit).T
        order = assign(np.abs(with_own))
        flips = np.where(with_own[np.arange(len(own)), order] < 0, -1, 1)
        mixture[own % count] = found[order] * flips[:, None]
    weights = mixture / np.where(alive, lengths, 1) * lengths.reshape(runs, count)[typical, :, None]
    return _build_clusters(mixture @ unit, unit, typical, weights.reshape(count, runs, count))


def assign_to_reference(points: list[np.ndarray], reference: np.ndarray) -> Clusters:
    """One cluster around each map of `reference`, which is no mixture of the runs' maps."""
    unit, centres = _normalised(np.stack(points))[0], _normalised(reference[None])[0]
    return _build_clusters(centres, unit, 0, np.empty(0))


def _build_clusters(
    centres: np.ndarray, unit: np.ndarray, typical: int, mixture: np.ndarray
) -> Clusters:
    count, alive = len(centres), unit.any(axis=1)
    similarity = (centres @ unit.T).astype(np.float64)
    by_run = similarity.reshape(count, -1, count).transpose(1, 0, 2)
    partners = np.array([assign(np.abs(run)) for run in by_run])
    members = (np.abs(similarity).argmax(axis=0) == np.arange(count)[:, None]) & alive
    return Clusters(
        typical=typical,
        mixture=mixture,
        partners=partners,
        correlations=np.take_along_axis(by_run, partners[..., None], 2)[..., 0].clip(-1, 1),
        quality=_quality(unit, members, int(alive.sum())),
        share=members.reshape(count, -1, count).any(axis=2).mean(axis=1),
        size=members.sum(axis=1),
    )


def _normalised(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All points as rows of length 1 or 0, and the lengths that they had."""
    flat = points.reshape(-1, points.shape[2])
    lengths = np.sqrt(np.einsum("ij,ij->i", flat, flat, dtype=np.float64))
    return flat / np.where(lengths > 0, lengths, 1).astype(flat.dtype)[:, None], lengths


def _link(unit: np.ndarray, own: np.ndarray, count: int) -> np.ndarray:
    """Average linkage of the first runs and the typical one, as weights (clusters x maps)."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    first = np.flatnonzero(unit[: max(LINKED_MAPS // count, 1) * count].any(axis=1))
    chosen = np.union1d(first, own)
    correlation = unit[chosen] @ unit[chosen].T
    labels = np.arange(len(chosen))
    if len(chosen) > len(own):
        distance = np.maximum(1 - np.abs(squareform(correlation, checks=False)), 0)
        tree = linkage(distance, "average")
        tree[:, 2] = np.arange(len(tree))  # Equal heights could not be cut apart.
        labels = fcluster(tree, len(tree) - len(own) + 0.5, "distance") - 1
    weights = np.zeros((len(own), len(unit)), unit.dtype)
    for label, row in enumerate(weights):
        members = np.flatnonzero(labels == label)
        inside = correlation[np.ix_(members, members)]
        row[chosen[members]] = np.sign(inside[np.abs(inside).sum(axis=1).argmax()])
    return weights


def _refine(weights: np.ndarray, unit: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """Fuzzy clustering from that start. The weights that it returns give maps of length 1.

    A map that blends two components jumps between hard clusters from one ensemble to the next.
    Here it is shared by the odds r^2 / (1 - r^2), so that runs which agree are left as they are.
    """
    for _ in range(ROUNDS):
        checkpoint()
        centres = weights @ unit
        correlation = (centres / np.linalg.norm(centres, axis=1, keepdims=True)) @ unit.T
        odds = (correlation**2 / np.maximum(1 - correlation**2, 1e-6)) ** 1.5
        shares = odds / np.maximum(odds.sum(axis=0), 1e-30)
        shares = np.maximum(shares - 0.05 * shares.max(axis=0), 0)
        update = votes * shares * correlation * np.abs(correlation)
        previous, weights = weights, np.where(update.any(axis=1, keepdims=True), update, weights)
        if np.abs(weights - previous).max() < 1e-4:
            break
    return weights / np.linalg.norm(weights @ unit, axis=1, keepdims=True)


def _quality(unit: np.ndarray, members: np.ndarray, total: int) -> np.ndarray:
    """A map's correlation with itself is left out, or a cluster of one would look perfect."""
    quality = np.zeros(len(members))
    for label, inside in enumerate(members):
        checkpoint()
        size = int(inside.sum())
        sums = np.abs(unit[inside] @ unit.T).sum(axis=0, dtype=np.float64)
        within = (sums[inside].sum() - size) / (size * (size - 1)) if size > 1 else 0.0
        quality[label] = within - sums[~inside].sum() / max(size * (total - size), 1)
    return quality.clip(-1, 1)
