"""The subspace that the log-odds of many mixtures share.

Each mixture's log-odds are whitened, all are joined, and the leading principal components are
kept. Joining goes ten at a time, and on a weighted sample of the columns, so that no step grows
with the number of mixtures or of voxels. Only `project` visits every column.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, repeat

import numpy as np
import scipy.linalg

from unbraid_compute import tasks
from unbraid_compute.data.matrix import spans
from unbraid_compute.errors import InvalidInput
from unbraid_compute.methods.dica.features import Features
from unbraid_compute.methods.dica.spec import DICA
from unbraid_compute.methods.solver import Seed
from unbraid_compute.numerics.mixtures.em import Chunks, Mixture, fit_mixture
from unbraid_compute.numerics.mixtures.passes import log_odds
from unbraid_compute.numerics.mixtures.statistics import Statistics

GROUP = 10
SPARE = 3
"""Until the last join, this many times the components are kept."""
COLUMNS_PER_CLASS = 200
FEWEST_COLUMNS = 4000
ROUGH = 20
"""Many rough mixtures pool better than a few exact ones: their tolerance is this much wider."""
ANCHORS = 2**15
PIECE = 2048
"""Columns whose log-odds stay in cache."""


@dataclass(frozen=True)
class Pool:
    """Maps that are a linear function of the log-odds of several mixtures."""

    scores: np.ndarray
    """(mixtures x classes x statistics + 1): the coefficients of the log weights."""
    bound: float
    """Of the log-odds; 0 for exact ones."""
    weights: np.ndarray
    """(maps x mixtures * (classes - 1))"""
    shift: np.ndarray
    not_converged: int
    restarts: int

    def mixed(self, matrix: np.ndarray) -> "Pool":
        """The pool whose maps are `matrix` @ these."""
        return replace(self, weights=matrix @ self.weights, shift=matrix @ self.shift)

    def maps(self, chunk: np.ndarray) -> np.ndarray:
        """(maps x columns) float32"""
        weights = np.hsplit(self.weights.astype(np.float32), len(self.scores))
        out = np.empty((len(self.shift), chunk.shape[1]), np.float32)
        for span in spans(chunk.shape[1], PIECE):
            tasks.checkpoint()
            piece = np.ascontiguousarray(chunk[:, span])
            total = np.zeros_like(out[:, span])
            for scores, own in zip(self.scores, weights, strict=True):
                total += own @ log_odds(piece, scores, self.bound)
            out[:, span] = total - self.shift[:, None]
        return out


@dataclass(frozen=True)
class _Anchors:
    """Columns that stand for all, each for a share of them."""

    statistics: np.ndarray
    shares: np.ndarray


@dataclass(frozen=True)
class _Part:
    pool: Pool
    values: np.ndarray
    """The pool's maps at the anchors, times the root of their shares."""


def fit_one(spec: DICA, features: Features, chunks: Chunks, seed: Seed, slack: int = 1) -> Mixture:
    return fit_mixture(
        features.family,
        chunks,
        spec.classes,
        seed.generator(),
        tolerance=slack * spec.mixture_tolerance,
        max_iterations=spec.max_iterations,
    )


def odds_of(spec: DICA, features: Features, mixture: Mixture, chunk: np.ndarray) -> np.ndarray:
    scores = mixture.scores(features.family.priors_in_weights)
    return log_odds(chunk, scores, spec.get_bound())


def single(spec: DICA, features: Features, seed: Seed) -> tuple[Pool, Mixture]:
    """The published method: one mixture of all columns, and its whitened log-odds."""
    statistics = features.statistics
    chunks = list(statistics) if statistics.columns <= statistics.capacity else statistics
    mixture = fit_one(spec, features, chunks, seed)
    weighted = chain(zip(chunks, repeat(1)), [(features.baseline, statistics.columns)])
    pieces = (
        (odds_of(spec, features, mixture, chunk), np.full(chunk.shape[1], weight, float))
        for chunk, weight in weighted
    )
    pool = _sphered(spec, features, mixture, pieces)
    _check_rank(spec, len(pool.shift))
    return pool, mixture


def pooled(spec: DICA, features: Features, seed: Seed) -> Pool:
    """A driver."""
    statistics, seeds = features.statistics, [seed.child(i) for i in range(spec.mixtures + 3)]
    count = max(statistics.capacity, _member_columns(spec))
    sample = tasks.call("sample", statistics.sample, count, seeds.pop().generator())
    anchors = _anchors(spec, features, sample, seeds.pop(), seeds.pop())
    groups = [seeds[span] for span in spans(spec.mixtures, GROUP)]
    parts = tasks.map("mixtures", partial(_fit_group, spec, features, sample, anchors), groups)
    while len(parts) > GROUP:
        joined = [parts[span] for span in spans(len(parts), GROUP)]
        parts = tasks.map("pool", partial(_join, SPARE * spec.components), joined)
    pool = tasks.call("pool", _join, spec.components, parts).pool
    _check_rank(spec, pool.shift.shape[0])
    return pool


def project(statistics: Statistics, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """A driver that applies `function` to every chunk, and joins the outputs along the columns."""
    parts = tasks.map("log-odds", partial(_apply, statistics, function), statistics.shares())
    return tasks.call("log-odds", np.hstack, [piece for part in parts for piece in part])


def _apply(
    statistics: Statistics, function: Callable[[np.ndarray], np.ndarray], share: list[slice]
) -> list[np.ndarray]:
    pieces = [function(chunk) for chunk in statistics.read(share)]
    return [np.hstack(pieces)] if pieces else []


def _member_columns(spec: DICA) -> int:
    return max(FEWEST_COLUMNS, COLUMNS_PER_CLASS * spec.classes)


def _anchors(
    spec: DICA, features: Features, sample: np.ndarray, pilot_seed: Seed, seed: Seed
) -> _Anchors:
    """All columns if they are few, and otherwise a sample that favours the influential ones.

    The weaker components rest on the few voxels where the bound bites, which a uniform sample
    would catch by chance. A pilot pool shows where they are.
    """
    statistics = features.statistics
    count = min(ANCHORS, sample.shape[1])
    if statistics.columns <= count:
        return tasks.call("anchors", _evenly, sample, count)
    pilot = tasks.call("anchors", _pilot, spec, features, sample, pilot_seed)
    leverage = project(statistics, partial(_leverage, pilot))
    return tasks.call("anchors", _by_leverage, statistics, leverage, count, seed)


def _evenly(sample: np.ndarray, count: int) -> _Anchors:
    chosen = sample.take(np.arange(count) * sample.shape[1] // count, axis=1)
    return _Anchors(chosen, np.full(count, 1 / count))


def _pilot(spec: DICA, features: Features, sample: np.ndarray, seed: Seed) -> Pool:
    anchors = _evenly(sample, min(ANCHORS, sample.shape[1]))
    return _fit_group(spec, features, sample, anchors, [seed.child(i) for i in range(GROUP)]).pool


def _leverage(pilot: Pool, chunk: np.ndarray) -> np.ndarray:
    return np.square(pilot.maps(chunk), dtype=np.float64).sum(axis=0)


def _by_leverage(statistics: Statistics, leverage: np.ndarray, count: int, seed: Seed) -> _Anchors:
    """Systematic sampling, with chances that grow with the leverage up to certainty."""
    chances = leverage + (0.1 * np.median(leverage) or 1.0)
    for _ in range(8):
        chances = np.minimum(chances * count / chances.sum(), 1)
    marks = np.floor(np.cumsum(chances) + seed.generator().random())
    chosen = np.flatnonzero(np.diff(marks, prepend=0))
    weights = 1 / chances[chosen]
    return _Anchors(statistics.at(chosen).gather(), weights / weights.sum())


def _fit_group(
    spec: DICA, features: Features, sample: np.ndarray, anchors: _Anchors, seeds: list[Seed]
) -> _Part:
    statistics = np.hstack([anchors.statistics, features.baseline])
    shares = np.append(anchors.shares, np.ones(features.baseline.shape[1]))
    parts, roots = [], np.sqrt(shares).astype(np.float32)
    count = min(_member_columns(spec), sample.shape[1])
    for seed in seeds:
        chosen = np.sort(seed.child(0).generator().choice(sample.shape[1], count, replace=False))
        mixture = fit_one(spec, features, [sample.take(chosen, axis=1)], seed.child(1), ROUGH)
        odds = odds_of(spec, features, mixture, statistics)
        pieces = ((odds[:, span], shares[span]) for span in spans(len(roots), PIECE))
        pool = _sphered(spec, features, mixture, pieces)
        values = pool.weights.astype(np.float32) @ odds
        values -= pool.shift.astype(np.float32)[:, None]
        values *= roots
        parts.append(_Part(pool, values))
    return _join(SPARE * spec.components, parts)


def _sphered(
    spec: DICA,
    features: Features,
    mixture: Mixture,
    pieces: Iterable[tuple[np.ndarray, np.ndarray]],
) -> Pool:
    """One mixture's log-odds, whitened to the components or to their rank if that is lower.

    `pieces` are log-odds, and the weights of their columns. The eigenvalues that are kept span too
    many orders of magnitude for float32 products.
    """
    scores, bound = mixture.scores(features.family.priors_in_weights), spec.get_bound()
    size = spec.classes - 1
    mean, second, total = np.zeros(size), np.zeros((size, size)), 0.0
    for odds, shares in pieces:
        roots = np.sqrt(shares)
        weighted = odds * roots
        mean += weighted @ roots
        second += weighted @ weighted.T
        total += shares.sum()
    mean, second = mean / total, second / total
    values, vectors = np.linalg.eigh(second - np.outer(mean, mean))
    # The statistics are of order 1, so this is about the rounding error of a float32 score.
    rounding = np.finfo(np.float32).eps * (np.abs(scores).sum(axis=1).max() + bound)
    rank = int(np.sum(values > size * rounding**2 + 1e-12 * np.trace(second)))
    kept = size - 1 - np.arange(min(rank, spec.components))
    signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(size)])
    weights = (vectors * signs / np.sqrt(np.maximum(values, 1e-300))).T[kept]
    failed = int(not mixture.converged)
    return Pool(scores[None], bound, weights, weights @ mean, failed, mixture.restarts)


def _join(keep: int, parts: list[_Part]) -> _Part:
    """The leading principal components of several pools' maps, not whitened."""
    pools, values = [part.pool for part in parts], np.vstack([part.values for part in parts])
    variances, vectors = np.linalg.eigh((values @ values.T).astype(np.float64))
    leading = vectors.T[variances > 1e-4 * variances.max(initial=0)][::-1][:keep]
    joined = Pool(
        np.concatenate([pool.scores for pool in pools]),
        pools[0].bound,
        scipy.linalg.block_diag(*(pool.weights for pool in pools)),
        np.concatenate([pool.shift for pool in pools]),
        sum(pool.not_converged for pool in pools),
        sum(pool.restarts for pool in pools),
    )
    return _Part(joined.mixed(leading), leading.astype(np.float32) @ values)


def _check_rank(spec: DICA, rank: int) -> None:
    if not rank:
        raise InvalidInput("data: the columns do not differ, so there are no classes to find.")
    if rank < spec.components:
        raise InvalidInput(
            f"components: {spec.components} were asked for, but the {spec.log_odds} log-odds of "
            f"this data have rank {rank}. Ask for at most {rank}."
        )
