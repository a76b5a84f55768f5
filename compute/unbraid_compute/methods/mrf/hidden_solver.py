from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from unbraid_compute.data.dataset import Inputs
from unbraid_compute.errors import InvalidInput
from unbraid_compute.methods.mrf.families import contract, describe_parameters
from unbraid_compute.methods.mrf.hidden import Segmentation, Segmenter
from unbraid_compute.methods.mrf.labels import decode
from unbraid_compute.methods.mrf.mixture import FLOOR
from unbraid_compute.methods.mrf.settings import Trend
from unbraid_compute.methods.mrf.simulate import simulate_hidden
from unbraid_compute.methods.mrf.spec import HiddenMRF
from unbraid_compute.methods.mrf.stack import PIXEL_AXES, Outcome, Stack, cells
from unbraid_compute.methods.mrf.stack_solver import Lattices, StackSolver
from unbraid_compute.methods.mrf.trend import Surface
from unbraid_compute.methods.mrf.uncertainty import bic
from unbraid_compute.methods.solver import Seed, Simulation
from unbraid_compute.results.result import Result, Table

if TYPE_CHECKING:
    from unbraid_compute.report.blocks import Block

TILTED = 0.03
"""The `Segmenter.tilt` from which a second fit, with a linear trend, is worth its time."""
LEAST_TREND = 0.25
"""Of its standard deviation over the classes'. With less, a fit that wins has only found another
optimum."""
MIN_SEPARATION = 0.5
"""Of two classes' means, in deviations. Closer classes of similar deviations get a note."""

AXES = {
    **dict.fromkeys(("labels", "trend", "predicted", "image", "agreement"), PIXEL_AXES),
    "probabilities": ["class", *PIXEL_AXES],
    "means": ["class"],
    "deviations": ["class"],
    "theta": ["class", "neighbour_class", "position"],
}


class HiddenSolver(StackSolver[HiddenMRF, Lattices, Segmentation]):
    axes = AXES

    def prepare(self, inputs: Inputs, seed: Seed) -> Lattices:
        return Lattices(Stack.of(inputs.only), inputs.only)

    def fit_lattice(
        self, prepared: Lattices, seed: Seed, random_start: bool, index: int
    ) -> Segmentation | str:
        image = prepared.stack.read(prepared.dataset, index)
        if np.isinf(image).any():
            raise InvalidInput("data: the image holds infinite values. Mark missing ones with NaN.")
        values = image[~np.isnan(image)]
        if len(values) < self.spec.least_pixels:
            return f"The image has fewer than the {self.spec.least_pixels} pixels that it needs."
        for _ in range(self.spec.classes - 1):
            if not len(values := values[values != values[0]]):
                return f"The image has too few distinct values for {self.spec.classes} classes."
        return self._segment(image, seed.child(index).generator(), random_start)

    def _segment(
        self, image: np.ndarray, rng: np.random.Generator, random_start: bool
    ) -> Segmentation:
        """Without a trend, the classes of an unevenly lit image would be bands of brightness."""
        spec = self.spec
        segmenter = Segmenter(spec, image, spec.trend if isinstance(spec.trend, Trend) else None)
        fit = segmenter.fit(rng, random_start)
        if spec.trend != "auto" or segmenter.tilt() < TILTED:
            return fit
        tilted = Segmenter(spec, image, Trend()).fit(rng, random_start)
        plane = Surface(Trend(), segmenter.inside).values(tilted.coefficients)
        if np.std(plane, where=segmenter.inside) < LEAST_TREND * np.median(tilted.classes[:, 1]):
            return fit
        return min(fit, tilted, key=partial(self._bic, segmenter.pixels))

    def _bic(self, pixels: int, fit: Segmentation) -> float:
        spec = self.spec
        size = spec.classes + (1 if spec.equal_variances else spec.classes)
        size += fit.trend.terms - 1 if fit.trend else 0
        size += spec.parameter_count(spec.classes) if spec.theta is None else 0
        return bic(fit.log_pseudo_likelihood, size, pixels)

    def combine(
        self, inputs: Inputs, prepared: Lattices, fits: list[list[Segmentation | str]], seed: Seed
    ) -> Result:
        result = super().combine(inputs, prepared, fits, seed)
        if len(fits) > 1 and prepared.stack.pixels.stack:
            table = result.table_columns["lattices"]
            shares, pixels = np.nan_to_num(np.array([table["stability"], table["pixels"]], float))
            result.summary["stability"] = float(np.average(shares, weights=pixels))
        return result

    def outcome(self, prepared: Lattices, index: int, starts: tuple[Segmentation, ...]) -> Outcome:
        best = max(starts, key=lambda start: (start.converged, start.log_pseudo_likelihood))
        outcome = self._describe(prepared.stack.read(prepared.dataset, index), best)
        return _with_agreement(outcome, best, starts) if len(starts) > 1 else outcome

    def _describe(self, image: np.ndarray, fit: Segmentation) -> Outcome:
        spec, segmenter = self.spec, Segmenter(self.spec, image, fit.trend)
        means = segmenter.centre + segmenter.scale * fit.classes[:, 0]
        deviations = segmenter.scale * fit.classes[:, 1]
        trend = np.where(segmenter.inside, np.float32(0), np.float32("nan"))
        if segmenter.surface:
            trend += segmenter.scale * segmenter.surface.values(fit.coefficients)
        arrays = {
            "labels": decode(fit.codes, range(spec.classes)),
            "probabilities": segmenter.probabilities(fit),
            "means": means,
            "deviations": deviations,
            "trend": trend,
            "predicted": np.append(means, np.nan).astype(np.float32)[fit.codes] + trend,
            "theta": fit.theta,
            "image": image.astype(np.float32),
        }
        counts = [int(np.count_nonzero(fit.codes == label)) for label in range(spec.classes)]
        tables: dict[str, Table] = {
            "classes": {
                "class": list(range(spec.classes)),
                "mean": cells(means),
                "deviation": cells(deviations),
                "pixels": counts,
            }
        }
        if spec.theta is None:
            parameters = contract(fit.theta, spec.family)
            names = describe_parameters(spec.family, spec.neighbourhood, range(spec.classes))
            tables["estimates"] = {**names, "estimate": cells(parameters)}
        figures = {
            "converged": fit.converged,
            "iterations": fit.iterations,
            "pixels": segmenter.pixels,
            "log_pseudo_likelihood": fit.log_pseudo_likelihood,
            "bic": self._bic(segmenter.pixels, fit),
        }
        notes = _notes(fit, counts)
        if fit.trend and spec.trend == "auto":
            notes.append("The image has a linear trend, which was fitted along with the classes.")
        return Outcome(arrays, figures, tables, notes)

    def report(self, result: Result) -> Iterator["Block"]:
        from unbraid_compute.methods.mrf.report import hidden_blocks

        return hidden_blocks(result)

    @classmethod
    def simulate(cls, seed: int) -> Simulation:
        return simulate_hidden(seed)


def _notes(fit: Segmentation, counts: list[int]) -> list[str]:
    notes = []
    if 0 in counts:
        notes.append("A class has no pixels, so its mean says nothing. Ask for fewer classes.")
    if fit.classes[:, 1].min() <= FLOOR:
        notes.append(
            "A class holds a single value, and its deviation is only a lower bound that the fit "
            "sets. If that is the background, mask it."
        )
    means, deviations = fit.classes[np.argsort(fit.classes[:, 0])].T
    smaller, larger = np.sort([deviations[:-1], deviations[1:]], axis=0)
    if np.any((np.diff(means) < MIN_SEPARATION * smaller) & (larger < 1.5 * smaller)):
        notes.append(
            f"Two classes have means less than {MIN_SEPARATION} deviations apart, so they may be "
            "one class that was split. Check their sizes with reruns, or ask for fewer classes."
        )
    if np.any(np.diff(fit.classes[:, 0]) < 0):
        notes.append("The classes keep the order of theta's rows, and their means do not rise.")
    return notes


def _with_agreement(
    outcome: Outcome, best: Segmentation, starts: tuple[Segmentation, ...]
) -> Outcome:
    """Classes of different starts correspond by the order of their means."""
    count, classes, pixels = len(starts), len(best.classes), outcome.figures["pixels"]
    agreement, pairs = np.full(best.codes.shape, np.nan, np.float32), 0
    for label in range(classes):
        votes = sum((start.codes == label).astype(np.int32) for start in starts)
        pairs += int(np.sum(votes * (votes - 1), dtype=np.int64))
        np.copyto(agreement, votes / count, where=best.codes == label)
    missing = best.codes.size - pixels
    table: Table = {
        "start": list(range(count)),
        "chosen": [start is best for start in starts],
        "log_pseudo_likelihood": [start.log_pseudo_likelihood for start in starts],
        "agreement": [(int(np.sum(own.codes == best.codes)) - missing) / pixels for own in starts],
    }
    return replace(
        outcome,
        arrays=outcome.arrays | {"agreement": agreement},
        figures=outcome.figures | {"stability": pairs / (count * (count - 1) * pixels)},
        tables=outcome.tables | {"starts": table},
    )
