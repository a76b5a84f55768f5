"""Gaussian classes over a hidden field, by EM with iterated conditional modes."""

from dataclasses import dataclass, replace

import numpy as np
import xxhash

from unbraid_compute.methods.mrf.families import Tying, contract
from unbraid_compute.methods.mrf.gibbs import Chain
from unbraid_compute.methods.mrf.mixture import FLOOR
from unbraid_compute.methods.mrf.pseudo import PseudoLikelihood
from unbraid_compute.methods.mrf.rare_classes import propose_rare_class
from unbraid_compute.methods.mrf.settings import Trend
from unbraid_compute.methods.mrf.spec import HiddenMRF
from unbraid_compute.methods.mrf.starts import Start, starts
from unbraid_compute.methods.mrf.trend import Surface
from unbraid_compute.methods.mrf.updates import DRAW, KEEP, MODE
from unbraid_compute.numerics.kernels import kernel

WARM_UP = 10
"""Steps of EM that each start gets before the best is chosen."""
VOTES = 30
DRAWS = 30
TREND_EVERY = 3
"""The trend is the dearest part of a step, so early steps refit it only now and then."""
RIDGE = 1.0
"""The precision of a prior that keeps estimated potentials finite where classes never meet."""
SCORE_ERROR = 0.4
"""Times the root of the pixel count: the spread in log pseudo-likelihood of equally good fits.
A fit with a significant rare class is kept unless it loses more."""
ROUND = 20
ROUNDS = 15
SETTLED = 0.03
"""How far the potentials' averages over two rounds of steps may differ, relative to their size."""


@dataclass(frozen=True)
class Segmentation:
    """Classes and coefficients are in the units of the standardised image."""

    codes: np.ndarray
    classes: np.ndarray
    """Classes x [mean, deviation]."""
    coefficients: np.ndarray
    theta: np.ndarray
    trend: Trend | None
    log_pseudo_likelihood: float = -np.inf
    iterations: int = 0
    converged: bool = False


class Segmenter:
    """One image, and the state of its fit."""

    def __init__(self, spec: HiddenMRF, image: np.ndarray, trend: Trend | None) -> None:
        self.spec, self._trend = spec, trend
        self.inside = ~np.isnan(image)
        values = image[self.inside].astype(float)
        self.pixels, self.centre, self.scale = len(values), values.mean(), values.std()
        self._image = np.zeros(image.shape, np.float32)
        self._image[self.inside] = (values - self.centre) / self.scale
        self.surface = Surface(trend, self.inside) if trend else None
        self._coefficients = np.zeros(self.surface.shape if self.surface else (0, 0))
        self._tying = Tying.of(spec.family, spec.classes, len(spec.positions))
        given = spec.potentials()
        self._theta = np.zeros(self._tying.index.shape) if given is None else given
        self.chain = Chain(
            ~self.inside * np.uint8(spec.classes), spec.neighbourhood, np.zeros_like(self._theta)
        )
        self._residual = self.chain.colouring.pack(self._image, 0)
        self._probabilities = np.zeros((spec.classes, len(self._residual)), np.float32)

    def fit(self, rng: np.random.Generator, random_start: bool) -> Segmentation:
        tried = [(self._try(start, rng), start.credit) for start in self._starts(rng, random_start)]
        best, _ = max(tried, key=lambda own: own[0].log_pseudo_likelihood / self.pixels + own[1])
        self._resume(best)
        fit = self._refine(rng)
        for _ in range(self.spec.classes - 1 if self.spec.initial_means is None else 0):
            residual = self.chain.colouring.unpack(self._residual)
            if not (start := propose_rare_class(residual, fit.codes, fit.classes)):
                break
            self._apply_start(start, fit.coefficients)
            proposed = self._refine(rng, keep_start=True)
            loss = fit.log_pseudo_likelihood - proposed.log_pseudo_likelihood
            if loss > SCORE_ERROR * np.sqrt(self.pixels):
                break
            fit = proposed
        return fit

    def _refine(self, rng: np.random.Generator, keep_start: bool = False) -> Segmentation:
        """With `keep_start`, draws only serve to estimate theta: they erode small regions."""
        start_cells = self.chain.cells.copy()
        settled = self.spec.theta is not None or self._estimate_theta(rng, keep_start)
        if keep_start:
            self.chain.cells[:] = start_cells
        else:
            self._take_marginal_modes(rng)
        iterations, still = self._iterate()
        return replace(
            self._in_order(),
            log_pseudo_likelihood=self._log_pseudo_likelihood(DRAWS, rng),
            iterations=iterations,
            converged=still and settled,
        )

    def _iterate(self) -> tuple[int, bool]:
        """EM with conditional modes: the number of steps, and whether it came to rest."""
        action, seen = MODE, set()
        for iteration in range(1, self.spec.max_iterations + 1):
            changed, moved = self._step(action)
            if not changed and moved <= self.spec.tolerance:
                return iteration, True
            # The steps climb no one objective, so a pixel on the verge may flip back and forth.
            if changed:
                state = xxhash.xxh3_128_intdigest(self.chain.cells.data)
                action = KEEP if state in seen else MODE
                seen.add(state)
        return iteration, False

    def _resume(self, fit: Segmentation) -> None:
        self.chain.cells[:] = self.chain.colouring.pack(fit.codes, self.spec.classes)
        self.chain.set_theta(fit.theta)
        self._theta, self._classes = fit.theta, fit.classes
        self._set_trend(fit.coefficients)

    def tilt(self) -> float:
        """The share of the image's variance that a linear trend explains on its own."""
        surface = Surface(Trend(), self.inside)
        plane = surface.values(surface.fit(self.inside, self._image))
        return float(np.var(plane, where=self.inside))

    def probabilities(self, fit: Segmentation) -> np.ndarray:
        """Classes x height x width, given each pixel's value and its neighbours' labels."""
        self._resume(fit)
        self._sweep(KEEP)
        self._probabilities[:, ~self.chain.free] = np.nan
        return np.stack([self.chain.colouring.unpack(row) for row in self._probabilities])

    def _log_pseudo_likelihood(self, draws: int, rng: np.random.Generator) -> float:
        """The sum of the log density of each pixel's value, given all other pixels' values.

        That density is the harmonic mean, over draws of the labels, of the one given the
        neighbours' labels. Their modes would not do: they have seen the pixel, which favours too
        many classes. This moves the labels.
        """
        means, deviations = self._classes.T.astype(np.float32)[..., None]
        densities = self._residual - means
        densities *= densities
        densities *= -0.5 / deviations**2
        top = densities.max(axis=0)
        densities -= top
        np.exp(densities, out=densities)
        densities /= deviations
        inverse = np.zeros_like(top)
        for _ in range(draws):
            self._sweep(DRAW, rng)
            self.chain.sweep(KEEP, probabilities=self._probabilities)
            inverse += 1 / np.einsum("ij,ij->j", self._probabilities, densities).clip(1e-30)
        value = np.sum(top - np.log(inverse / draws), where=self.chain.free, dtype=float)
        return float(value - self.pixels * np.log(self.scale * np.sqrt(2 * np.pi)))

    def _starts(self, rng: np.random.Generator, random_start: bool) -> list[Start]:
        if self.surface:
            self._set_trend(self.surface.fit(self.inside, self._image))
        self._first_trend = self._coefficients
        residual = self.chain.colouring.unpack(self._residual)
        given = self.spec.initial_means
        means = None if given is None else (np.array(given) - self.centre) / self.scale
        return starts(residual, self.inside, self.spec.classes, means, rng, random_start)

    def _apply_start(self, start: Start, coefficients: np.ndarray) -> None:
        if self.spec.theta is None:
            model = PseudoLikelihood(start.codes, self.spec.neighbourhood, self._tying)
            self._theta = self._tying.expand(model.maximise(RIDGE).parameters)
        self._resume(
            Segmentation(start.codes, start.classes, coefficients, self._theta, self._trend)
        )

    def _try(self, start: Start, rng: np.random.Generator) -> Segmentation:
        self._apply_start(start, self._first_trend)
        for step in range(1, WARM_UP + 1):
            self._step(MODE, with_trend=step % TREND_EVERY == 0)
        return replace(
            self._in_order(), log_pseudo_likelihood=self._log_pseudo_likelihood(DRAWS // 5, rng)
        )

    def _estimate_theta(self, rng: np.random.Generator, fixed_classes: bool) -> bool:
        """Stochastic EM, and whether it settled. Modes are too smooth to estimate it from."""
        positions, tying = self.spec.neighbourhood, self._tying
        parameters, averages = contract(self._theta, self.spec.family), []
        for _ in range(ROUNDS):
            visited = []
            for _ in range(ROUND):
                model = PseudoLikelihood(self.chain.codes(), positions, tying)
                parameters = model.improve(parameters, RIDGE).parameters
                visited.append(parameters)
                self.chain.set_theta(tying.expand(parameters))
                self._sweep(DRAW, rng)
                (self._sweep if fixed_classes else self._step)(DRAW, rng)
            averages.append(np.mean(visited, axis=0))
            allowed = np.maximum(SETTLED * np.abs(averages[-1]).max(), 2 * np.std(visited, axis=0))
            if settled := len(averages) > 2 and all(abs(averages[-1] - averages[-3]) < allowed):
                break
        self._theta = tying.expand(np.mean(averages[-2:], axis=0))
        self.chain.set_theta(self._theta)
        return settled

    def _take_marginal_modes(self, rng: np.random.Generator) -> None:
        """Conditional modes stay near their start, so start from each pixel's commonest label."""
        total = np.zeros_like(self._probabilities)
        # Modes pull overlapping classes apart, so their estimates are better made from the draws.
        means, deviations = self._classes[np.argsort(self._classes[:, 0])].T
        overlap = np.any(np.diff(means) < deviations[1:] + deviations[:-1])
        for vote in range(VOTES):
            if overlap:
                self._step(DRAW, rng, with_trend=vote % TREND_EVERY == 0)
            else:
                self._sweep(DRAW, rng)
            total += self._probabilities
        np.copyto(self.chain.cells, total.argmax(axis=0), "unsafe", self.chain.free)

    def _sweep(self, action: int, rng: np.random.Generator | None = None) -> int:
        classes = self._classes.astype(np.float32)
        return self.chain.sweep(action, rng, self._residual, classes, self._probabilities)

    def _step(
        self, action: int, rng: np.random.Generator | None = None, with_trend: bool = True
    ) -> tuple[int, float]:
        """One step of EM: how many labels changed, and how far the estimates moved."""
        changed, before = self._sweep(action, rng), self._classes
        means, deviations = before.T
        sums = np.array(
            [
                _moments(row, self.chain.free, self._residual, mean)
                for row, mean in zip(self._probabilities, means, strict=True)
            ]
        )
        counts, shifts, squares = sums.T
        alive = counts > 1e-3
        shifts = np.where(alive, shifts / np.maximum(counts, 1e-3), 0)
        squares = np.maximum(squares - counts * shifts**2, 0)
        if self.spec.equal_variances:
            variances = np.full(len(means), squares.sum() / self.pixels)
        else:
            variances = np.where(alive, squares / np.maximum(counts, 1e-3), deviations**2)
        self._classes = np.column_stack([means + shifts, np.sqrt(variances).clip(FLOOR)])
        tilted = self._fit_trend(self.surface) if self.surface and with_trend else 0.0
        return changed, max(tilted, float(np.abs(self._classes - before).max()))

    def _fit_trend(self, surface: Surface) -> float:
        means, deviations = self._classes.T
        per_class = np.array([np.ones_like(means), means]) / deviations**2
        precision, pull = per_class.astype(np.float32) @ self._probabilities * self.chain.free
        unpack = self.chain.colouring.unpack
        change = surface.fit(unpack(precision), unpack(precision * self._residual - pull))
        change, level = surface.centred(change)
        self._classes[:, 0] += level
        self._set_trend(self._coefficients + change)
        return float(np.abs(surface.values(change)).max(where=self.inside, initial=0))

    def _set_trend(self, coefficients: np.ndarray) -> None:
        self._coefficients = coefficients
        if self.surface:
            residual = self._image - self.surface.values(coefficients)
            self._residual = self.chain.colouring.pack(residual, 0)

    def _in_order(self) -> Segmentation:
        """Classes by rising mean, unless that would change what the potentials say."""
        order = np.argsort(self._classes[:, 0], kind="stable")
        theta = self._theta[np.ix_(order, order)]
        if self.spec.theta is None and self.spec.family in ("symmetric", "free"):
            theta = theta - theta[:1, :1]
        elif not np.array_equal(theta, self._theta):
            order, theta = np.arange(len(order)), self._theta
        codes = np.append(np.argsort(order), len(order)).astype(np.uint8)[self.chain.codes()]
        return Segmentation(codes, self._classes[order], self._coefficients, theta, self._trend)


@kernel
def _moments(
    weights: np.ndarray, inside: np.ndarray, values: np.ndarray, centre: float
) -> tuple[float, float, float]:
    count = first = second = 0.0
    for site in range(len(values)):
        weight, offset = np.float64(weights[site]) * inside[site], values[site] - centre
        count += weight
        first += weight * offset
        second += weight * offset * offset
    return count, first, second
