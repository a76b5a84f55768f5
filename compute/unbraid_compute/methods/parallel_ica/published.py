"""The estimator of Ulloa et al. (2014): Infomax epochs that alternate with steps on the link."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from unbraid_compute.methods.parallel_ica.joint import blocks_of, edges_of, random_rotation
from unbraid_compute.methods.parallel_ica.links import Solution, correlation_of, pick
from unbraid_compute.methods.parallel_ica.negentropy import project
from unbraid_compute.numerics.kernels import exp_negative, f32, kernel, log_one_plus
from unbraid_compute.numerics.products import add_products, new_block
from unbraid_compute.tasks import checkpoint

ANNEALING = 0.9
LARGEST_WEIGHT = 1e8
SETTLED = 1e-6
"""The squared change of an unmixing matrix over one epoch at which it stops."""
LONGEST_STEP = 0.1
"""Of a loading column, as a share of its length."""


@dataclass(frozen=True)
class Settings:
    threshold: float
    rates: Sequence[float]
    """Per modality, before the division by ln k."""
    link_steps: Sequence[float]
    max_epochs: int


class Published:
    """The estimator on some modalities. Every fit draws the same blocks of columns."""

    def __init__(
        self,
        whites: Sequence[np.ndarray],
        settings: Settings,
        rng: np.random.Generator,
        random_start: bool = False,
    ) -> None:
        # Once the columns are shuffled, any run of them is a random block.
        self._whites = [white.take(rng.permutation(white.shape[1]), axis=1) for white in whites]
        self._starts = [
            random_rotation(len(white), rng) if random_start else np.eye(len(white))
            for white in whites
        ]
        self._seed = int(rng.integers(2**63))
        self._settings = settings

    def fit(self, loadings: np.ndarray, count: int) -> Solution:
        """`loadings` are those of the whitened data (subjects x components)."""
        settings, edges = self._settings, edges_of(self._whites)
        blocks, rng = blocks_of(edges), np.random.default_rng(self._seed)
        learners = [
            _Learner(*each) for each in zip(self._whites, self._starts, settings.rates, strict=True)
        ]
        back = np.vstack([np.linalg.pinv(loadings[:, block]) for block in blocks])
        unmixing, epochs = np.zeros((edges[-1], edges[-1])), 0
        while epochs < settings.max_epochs and not all(each.settled for each in learners):
            checkpoint()
            epochs += 1
            for learner, block in zip(learners, blocks, strict=True):
                unmixing[block, block] = learner.unmixing if learner.settled else learner.epoch(rng)
            mixing = np.linalg.inv(unmixing)
            columns = loadings @ mixing
            steps = np.multiply(settings.link_steps, [learner.cooling for learner in learners])
            for link in pick(correlation_of(columns), edges, count, pairwise=True):
                moves = back @ _link_moves(columns[:, link], steps, settings.threshold)
                for modality, block in enumerate(blocks):
                    mixing[block, link[modality]] += moves[block, modality]
            unmixing = np.linalg.inv(mixing)
            for learner, block in zip(learners, blocks, strict=True):
                if not learner.settled:
                    learner.accept(unmixing[block, block].copy())
        unmixing = block_diag(*(learner.unmixing for learner in learners))
        links = pick(
            correlation_of(loadings @ np.linalg.inv(unmixing)), edges, count, pairwise=True
        )
        return Solution(unmixing, links, all(learner.settled for learner in learners), epochs)


def _link_moves(columns: np.ndarray, steps: np.ndarray, threshold: float) -> np.ndarray:
    """For each column a, step x |a|^2 x the sum of d(r^2)/da = 2 r (v - r u) / |a| over pairs."""
    lengths = np.linalg.norm(columns, axis=0)
    units = columns / (lengths + 1e-150)
    r = units.T @ units
    r *= np.abs(r) > threshold
    moves = 2 * steps * (units @ r - units * np.sum(r * r, axis=0))
    return moves * lengths / np.maximum(np.linalg.norm(moves, axis=0) / LONGEST_STEP, 1)


class _Learner:
    """Natural-gradient Infomax with the logistic density, for one modality."""

    def __init__(self, white: np.ndarray, start: np.ndarray, rate: float) -> None:
        self._white, self._start = white, start
        self._rate = rate / np.log(max(len(white), 2))
        self._size = max(int(np.sqrt(white.shape[1] / 3)), 1)
        self._likelihood = -np.inf
        self.unmixing, self.cooling, self.settled = start, 1.0, False

    def epoch(self, rng: np.random.Generator) -> np.ndarray:
        columns = self._white.shape[1]
        while True:
            starts = np.arange(-rng.integers(self._size), columns, self._size)
            rng.shuffle(starts)
            unmixing = self.unmixing.copy()
            _learn(self._white, unmixing, starts, self._size, self._rate * self.cooling)
            if np.abs(unmixing).max() < LARGEST_WEIGHT and np.linalg.cond(unmixing) < 1e8:
                return unmixing
            checkpoint()
            self.unmixing, self._likelihood = self._start, -np.inf
            self.cooling *= ANNEALING

    def accept(self, unmixing: np.ndarray) -> None:
        misfit = _misfit(self._white, unmixing.astype(np.float32))
        likelihood = np.linalg.slogdet(unmixing)[1] - misfit
        if likelihood < self._likelihood:
            self.cooling *= ANNEALING
        self.settled = bool(np.sum((unmixing - self.unmixing) ** 2) < SETTLED)
        self.unmixing, self._likelihood = unmixing, likelihood


@kernel
def _learn(
    white: np.ndarray, unmixing: np.ndarray, starts: np.ndarray, size: int, rate: float
) -> None:
    """W += rate x (n I - tanh(y / 2) y') W for each block of n columns."""
    count = len(white)
    block, y, tanh = [new_block(count, size, np.float32) for _ in range(3)]
    weights, cross = np.empty((count, count), np.float32), np.empty((count, count))
    for start in starts:
        for i in range(count):
            for j in range(count):
                weights[i, j], cross[i, j] = unmixing[i, j], 0
        first = max(start, 0)
        used = min(start + size, white.shape[1]) - first
        width = project(white, weights, first, used, block, y)
        for i in range(count):
            row, out = y[i], tanh[i]
            for j in range(width):
                e = exp_negative(-abs(row[j]))
                out[j] = np.copysign((f32(1) - e) / (f32(1) + e), row[j])
        add_products(tanh, y, width, False, cross)
        for i in range(count):
            cross[i, i] -= used
            for t in range(count):
                for j in range(count):
                    unmixing[i, j] -= rate * cross[i, t] * weights[t, j]


@kernel
def _misfit(white: np.ndarray, unmixing: np.ndarray) -> float:
    """The mean over the columns of -log p(y)."""
    count, columns = white.shape
    block, y = new_block(count, 512, np.float32), new_block(count, 512, np.float32)
    total = 0.0
    for start in range(0, columns, 512):
        used = min(512, columns - start)
        project(white, unmixing, start, used, block, y)
        for i in range(count):
            row, part = y[i, :used], f32(0)
            for j in range(used):
                part += abs(row[j]) + f32(2) * log_one_plus(exp_negative(-abs(row[j])))
            total += np.float64(part)
    return total / columns
