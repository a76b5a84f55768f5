"""The fit: unmix, shrink and cut each source to its rank, regress, and repeat."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.triangle import require_nodes
from unbraid_compute.methods.locus import lowrank, ranks
from unbraid_compute.methods.locus.lowrank import Network
from unbraid_compute.methods.locus.mixing import Regression
from unbraid_compute.methods.locus.nodewise import refit_nodes
from unbraid_compute.methods.locus.noise import choose_phi
from unbraid_compute.methods.locus.reduction import Reduced
from unbraid_compute.methods.locus.separation import Separation
from unbraid_compute.methods.locus.shrinkage import shrink
from unbraid_compute.methods.locus.spec import Locus


@dataclass(frozen=True)
class Source:
    network: Network
    guess: np.ndarray
    """Vectors from which the next eigenpairs are sought."""
    strength: float | None = None
    """The largest eigenvalue over that of pure noise; None if the data shows no noise."""
    settled: bool = True
    """False while the noise rule still holds back eigenvalues that it will admit later."""
    state: Literal["found", "wiped_out", "merged"] = "found"

    def lost(self, state: Literal["wiped_out", "merged"]) -> "Source":
        return Source(self.network.leading(0), self.guess[:0], state=state)


@dataclass(frozen=True)
class Fit:
    sources: list[Source]
    converged: bool
    iterations: int
    mixing_change: float | None
    source_change: float | None
    is_constrained: bool = False
    """Whether `max_correlation` still acted in the last step."""

    def edges(self, count: int) -> np.ndarray:
        """(components x edges) float32"""
        out = np.empty((len(self.sources), count), np.float32)
        for source, row in zip(self.sources, out, strict=True):
            source.network.edges(row)
        return out


def fit(spec: Locus, reduced: Reduced) -> Fit:
    reduced, start = reduced.seen_by(spec), reduced.start
    white, regress = reduced.white.values, Regression(spec, reduced)
    update = _Update(spec, require_nodes(white.shape[1], "data"), reduced.structure)
    unmixing = np.pad(start, [(0, 0), (0, len(white) - len(start))])
    edges, previous = np.zeros((2, len(start), white.shape[1]), np.float32)
    sources: list[Source] = []
    momentum = _Momentum(spec.mixing_tolerance)
    separation = (
        None if spec.rho or spec.max_correlation == 1 else Separation(spec.max_correlation, white)
    )
    mixing, nodewise = np.zeros_like(unmixing.T), False
    for iteration in range(spec.max_iterations + 1):
        edges, previous, before = previous, edges, sources
        np.matmul(unmixing.astype(np.float32), white, out=edges)
        noise = np.linalg.norm(unmixing @ reduced.noise, axis=1)
        sources = []
        for index, row in enumerate(edges):
            tasks.checkpoint()
            source = update(
                row, noise[index], before[index] if before else None, iteration, nodewise
            )
            source.network.edges(row)
            sources.append(source)

        found = regress(edges)
        edges *= found.scales.astype(np.float32)[:, None]
        sources = [_scaled(*pair) for pair in zip(sources, found.scales, strict=True)]
        if not found.scales.any():
            return Fit(sources, False, iteration, None, None)
        changes = _change(found.matrix, mixing), _change(edges, previous)
        settled = all(source.settled for source in sources)
        mixing, target = found.matrix, found.unmixing
        close = changes[0] < spec.mixing_tolerance and changes[1] < spec.source_tolerance
        if separation:
            if settled and separation.raise_floor(edges, found.gram):
                close = False
            if reduced.structure > 1:
                separation.break_cycle(iteration)
            target = separation.apply_floor(target)
        unmixing = momentum.next(unmixing, target, settled and not spec.rho)
        if converged := close and settled and nodewise == (spec.update == "nodewise"):
            break
        if spec.update == "nodewise" and not nodewise:
            # The nodewise update keeps the ranks that it is given.
            nodewise = bool(spec.rho) or (settled and (close or changes[1] < 0.01))
    return Fit(sources, converged, iteration, *changes, bool(separation and separation.is_active))


def _scaled(source: Source, scale: float) -> Source:
    if scale:
        return replace(source, network=source.network.times(scale))
    return source.lost("merged") if source.state == "found" else source


def _change(new: np.ndarray, old: np.ndarray) -> float:
    """Relative to the size of `new`. It overwrites `old`."""
    old -= new
    return float(np.sqrt(np.vdot(old, old) / np.vdot(new, new)))


class _Momentum:
    """Real data leaves long, flat valleys, along which plain steps creep for hundreds of turns."""

    def __init__(self, tolerance: float) -> None:
        self.tolerance, self.run = tolerance, 0
        self.last: np.ndarray | float = 0.0

    def next(self, used: np.ndarray, found: np.ndarray, allowed: bool) -> np.ndarray:
        """The unmixing matrix to use after `used` led to `found`. No fixed point moves."""
        step, stride, self.last = found - used, found - self.last, found
        far = np.linalg.norm(step) > 0.5 * self.tolerance * np.linalg.norm(found)
        self.run = self.run + 1 if allowed and far and np.vdot(step, stride) > 0 else 0
        return found + min(max(self.run - 1, 0) / (self.run + 2), 0.85) * stride


class _Update:
    """From the unmixed edges of one source, which it overwrites, to its network."""

    def __init__(self, spec: Locus, nodes: int, structure: float) -> None:
        self.spec, self.matrix = spec, np.empty((nodes, nodes), np.float32)
        self.phi = choose_phi(spec, structure)
        # The full factor would cut most real sources to rank 1 or 2, which replicate no better.
        self.noise_gain = 1.0 if spec.rho else structure**0.5

    def __call__(
        self, edges: np.ndarray, noise: float, last: Source | None, iteration: int, nodewise: bool
    ) -> Source:
        spec, edge = self.spec, ranks.noise_edge(self.noise_gain * noise, len(self.matrix))
        if last is None:
            matrix = lowrank.as_matrix(edges, edges.mean(), self.matrix)
            pairs = lowrank.eigenpairs(matrix) if spec.rho else lowrank.leading_pairs(matrix)
        elif last.state != "found":
            return last
        elif not shrink(edges, spec.penalty, self.phi):
            return last.lost("wiped_out")
        elif nodewise:
            pairs = refit_nodes(lowrank.as_matrix(edges, 0, self.matrix), last.network)
        else:
            diagonal = last.network.diagonal()
            if not spec.rho:
                # No data holds the diagonal, so a weak source could grow there without end.
                limit = 1.5 * max(edges.max(), -edges.min())
                diagonal = diagonal.clip(-limit, limit)
            matrix = lowrank.as_matrix(edges, diagonal, self.matrix)
            pairs = lowrank.refine(matrix, last.guess)

        largest, settled = abs(pairs.values[0]), True
        if spec.rho or nodewise:
            rank = last.network.rank if last else ranks.published_rank(pairs, matrix, spec.rho or 0)
            network = pairs.leading(rank)
        else:
            share = ranks.share_at(iteration)
            network = ranks.above(pairs, max(edge, share * largest))
            settled = share == ranks.LAST_SHARE or share * largest <= edge
        guess = pairs.vectors[: network.rank + lowrank.SPARE].copy()
        strength = float(largest / edge) if edge > 1e-4 * largest else None
        return Source(Network(network.values, guess[: network.rank]), guess, strength, settled)


def approximate(edges: np.ndarray, like: Source) -> Source:
    """The network nearest to `edges` that has the rank of `like`, which is near it already."""
    if like.state != "found" or not edges.any():
        return like
    network, guess = like.network, like.guess
    matrix = np.empty((guess.shape[1],) * 2, np.float32)
    for _ in range(10):
        tasks.checkpoint()
        pairs = lowrank.refine(lowrank.as_matrix(edges, network.diagonal(), matrix), guess)
        network, guess = pairs.leading(network.rank), pairs.vectors[: len(guess)]
    return replace(like, network=network, guess=guess)
