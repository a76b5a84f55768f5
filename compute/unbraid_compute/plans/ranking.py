"""The order of a grid's points, their table, and what there is to say about the best."""

import json
import math
from dataclasses import dataclass
from typing import Any, TypeGuard

from unbraid_compute.methods.spec import Criterion
from unbraid_compute.plans.failure import Failure
from unbraid_compute.plans.settings import Grid, describe
from unbraid_compute.results.result import Result, Table

Score = dict[str, Any]
"""The figures of one point."""


@dataclass(frozen=True)
class Ranking:
    grid: Grid
    criterion: Criterion | None
    components: list[float]
    """Of each point, per modality."""

    def key(self, index: int, score: Score) -> tuple[float, ...]:
        """Higher is better: any converged point before any other, and of equal points the first."""
        return _is_converged(score), *self._compute_figures_key(index, score)

    def _compute_figures_key(self, index: int, score: Score) -> tuple[float, ...]:
        """Too few components are often as stable as the right number. So stabilities that round to
        the same hundredth are told apart by the criterion, and then by more components.
        """
        merit = -math.inf
        if self.criterion and is_number(value := score.get(self.criterion.key)):
            merit = value if self.criterion.best == "highest" else -value
        if self.grid.rank_by != "stability" or not is_number(score.get("stability")):
            return -math.inf, merit, 0, 0, -index
        stability = score["stability"]
        return round(stability, 2), merit, self.components[index], stability, -index

    def add_to(self, result: Result, scores: list[Score | Failure], best: int) -> None:
        points, top = self.grid.points(), scores[best]
        assert not isinstance(top, Failure)
        figure = self._figure(top)
        ranked = [
            (self.key(index, score), index)
            for index, score in enumerate(scores)
            if figure and not isinstance(score, Failure) and is_number(score.get(figure))
        ]
        ranks = {index: rank for rank, (_, index) in enumerate(sorted(ranked, reverse=True), 1)}
        failed = sum(isinstance(score, Failure) for score in scores)
        edges = self._edges(points[best]) if figure else {}
        notes = [
            f"The best point lies on the edge of the grid: {describe({name: points[best][name]})} "
            f"is the {end} value tried. A better one may lie beyond it."
            for name, end in edges.items()
        ]
        if not figure and len(points) > 1:
            notes.append(f"Nothing ranks these points. The result is at {describe(points[best])}.")
        valid = {index: s for index, s in enumerate(scores) if not isinstance(s, Failure)}
        leader = max(valid, key=lambda index: self._compute_figures_key(index, valid[index]))
        if figure and leader != best:
            notes.append(
                f"The point at {describe(points[leader])} is ahead by {figure}, but did not "
                "converge, so it ranks below all that did. Allow it more iterations."
            )
        if failed:
            notes.append(f"{failed} of {len(points)} points failed. The grid's table says why.")
        result.table_columns["grid"] = _table(points, scores, ranks, figure)
        result.summary |= {
            "grid_points": len(points),
            "grid_points_failed": failed,
            "ranked_by": figure,
            "best_point": best,
            "best": points[best],
            "best_on_edge": list(edges),
            "notes": [*notes, *result.summary.get("notes", [])],
        }

    def _figure(self, best: Score) -> str | None:
        """The name of what ranks the points."""
        names = ["stability"] if self.grid.rank_by == "stability" else []
        names += [self.criterion.key] if self.criterion else []
        return next((name for name in names if is_number(best.get(name))), None)

    def _edges(self, best: dict[str, Any]) -> dict[str, str]:
        edges: dict[str, str] = {}
        for name, values in self.grid.values.items():
            numbers = [value for value in values if is_number(value)]
            if len(numbers) > 1 and is_number(best[name]):
                ends = {min(numbers): "smallest", max(numbers): "largest"}
                edges |= {name: ends[best[name]]} if best[name] in ends else {}
        return edges


def _is_converged(score: Score) -> bool:
    return bool(score.get("converged", True))


def is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _table(
    points: list[dict[str, Any]],
    scores: list[Score | Failure],
    ranks: dict[int, int],
    figure: str | None,
) -> Table:
    figures = [{} if isinstance(score, Failure) else score for score in scores]
    table: Table = {"point": list(range(len(points)))}
    table |= {name: [_cell(point[name]) for point in points] for name in points[0]}
    table["rank"] = [ranks.get(index) for index in range(len(points))]
    names = [name for row in figures for name in row if isinstance(row[name], int | float | str)]
    for name in dict.fromkeys([figure, *names] if figure else names):
        column = [_cell(row.get(name)) for row in figures]
        if name not in table:
            table[name] = column
        elif any(a is not None and a != b for a, b in zip(column, table[name], strict=True)):
            table[f"fitted_{name}"] = column
    table["notes"] = [" ".join(row.get("notes", [])) or None for row in figures]
    table["error"] = [score.cause if isinstance(score, Failure) else None for score in scores]
    return table


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return json.dumps(value) if isinstance(value, list | dict) else value
