"""A grid search: fit every point, share what preparations can be shared, and finish the best."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

from unbraid_compute import tasks
from unbraid_compute.data.dataset import Inputs
from unbraid_compute.data.matrix import spans
from unbraid_compute.methods.solver import Seed
from unbraid_compute.methods.spec import Spec
from unbraid_compute.plans.ensemble import EnsembleJob
from unbraid_compute.plans.failure import Failure, attempt
from unbraid_compute.plans.jobs import create_job
from unbraid_compute.plans.ranking import Ranking, Score
from unbraid_compute.plans.recipe import Recipe, component_counts, criterion_of
from unbraid_compute.plans.single import PREPARE, SingleJob, require_finite
from unbraid_compute.results.result import DATA, Result

WAVE_BYTES = 2**31
"""Preparations are held together while their specs' estimates of memory sum to less."""
WAVE_POINTS = 64
"""Fits are held this many at a time. Only the best outlasts its wave."""


@dataclass(frozen=True)
class _Point:
    score: Score
    fit: Any
    """Left out once there is a result."""
    result: Result | None


def search(recipe: Recipe, inputs: Inputs) -> tuple[Result, Spec]:
    """The result of the best point, with the table of all, and that point's spec."""
    assert recipe.grid
    specs = recipe.specs(inputs)
    components = [fmean(component_counts(spec)) for spec in specs]
    ranking = Ranking(recipe.grid, criterion_of(recipe.grid, specs), components)
    scores: dict[int, Score | Failure] = {}
    kept: dict[int, Result] = {}
    best: tuple[int, SingleJob | EnsembleJob, _Point] | None = None
    for index, job, point in _evaluate_all(recipe, specs, inputs):
        scores[index] = point if isinstance(point, Failure) else point.score
        if job and isinstance(point, _Point):
            if point.result is not None:
                kept[index] = point.result
            if not best or ranking.key(index, point.score) > ranking.key(best[0], best[2].score):
                best = index, job, point
    ordered = [scores[index] for index in range(len(specs))]
    if best is None:
        assert isinstance(ordered[0], Failure)
        raise ordered[0].error(f"grid: all {len(specs)} points failed. The first")
    index, job, point = best
    result = job.finish(point.fit) if point.result is None else point.result
    _keep(result, kept)
    ranking.add_to(result, ordered, index)
    return result, specs[index]


def _evaluate_all(
    recipe: Recipe, specs: list[Spec], inputs: Inputs
) -> Iterator[tuple[int, SingleJob | EnsembleJob | None, _Point | Failure]]:
    assert recipe.grid
    seed, reruns = Seed(recipe.seed), recipe.reruns
    prepare = partial(attempt, _prepare, inputs, seed.child(PREPARE))
    evaluate = partial(attempt, _evaluate, recipe.grid.keep_fits)
    for groups in _waves(specs, inputs):
        # The preparation of large data has tasks of its own, and must not be squeezed into one.
        apart = len(groups) > 1 and inputs.size <= tasks.FUSE_BYTES
        preparations = _each("prepare", prepare, [specs[group[0]] for group in groups], apart)
        jobs: list[tuple[int, SingleJob | EnsembleJob]] = []
        for group, prepared in zip(groups, preparations, strict=True):
            for index in group:
                if isinstance(prepared, Failure):
                    yield index, None, prepared
                else:
                    jobs.append((index, create_job(specs[index], reruns, inputs, prepared, seed)))
        # Tasks go to the points or to their reruns, whichever are more.
        apart = len(jobs) > (reruns.count if reruns else 1)
        for span in spans(len(jobs), WAVE_POINTS if apart else 1):
            points = _each("grid", evaluate, [job for _, job in jobs[span]], apart)
            for (index, job), point in zip(jobs[span], points, strict=True):
                yield index, job, point


def _waves(specs: list[Spec], inputs: Inputs) -> Iterator[list[list[int]]]:
    """The points by preparation, as many preparations at a time as may be held together."""
    groups: dict[str, list[int]] = {}
    for index, spec in enumerate(specs):
        groups.setdefault(spec.preparation_key(), []).append(index)
    largest = max(specs[group[0]].memory(inputs) for group in groups.values())
    for span in spans(len(groups), min(max(WAVE_BYTES // max(largest, 1), 1), WAVE_POINTS)):
        yield list(groups.values())[span]


def _each(stage: str, driver: Callable[[Any], Any], items: list[Any], apart: bool) -> list[Any]:
    """Run a driver as one task per item, or else for one item after another."""
    return tasks.map(stage, driver, items) if apart else [driver(item) for item in items]


def _prepare(inputs: Inputs, seed: Seed, spec: Spec) -> Any:
    return spec.solver().prepare(inputs, seed)


def _evaluate(keep: bool, job: SingleJob | EnsembleJob) -> _Point:
    fit: Any = job.fit()
    score = job.score(fit)
    if not keep:
        return _Point(score, fit, None)
    result = job.finish(fit)
    require_finite(result)
    return _Point(score, None, result)


def _keep(result: Result, kept: dict[int, Result]) -> None:
    # The best point's result is among the kept, so they are all read before it grows.
    added = Result({}, {})
    for index, own in sorted(kept.items()):
        prefix = f"point_{index}/"
        other = {name for name in own.layouts if own.layouts[name] != result.layouts.get(name)}
        added.layouts |= {prefix + name: own.layouts[name] for name in sorted(other)}
        added.arrays |= {prefix + name: array for name, array in own.arrays.items()}
        added.table_columns |= {prefix + name: table for name, table in own.table_columns.items()}
        for name, axes in own.dimensions.items():
            added.dimensions[prefix + name] = [_kept_axis(axis, prefix, other) for axis in axes]
    result.layouts = result.layouts | added.layouts
    result.arrays |= added.arrays
    result.dimensions |= added.dimensions
    result.table_columns |= added.table_columns


def _kept_axis(axis: str, prefix: str, other_layouts: set[str]) -> str:
    """Points share only the rows and columns of equal layouts. Other axes may differ in length."""
    layout, _, kind = axis.rpartition("/")
    if kind not in ("row", "column"):
        return prefix + axis
    return f"{prefix}{layout or DATA}/{kind}" if (layout or DATA) in other_layouts else axis
