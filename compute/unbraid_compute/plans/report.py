"""The blocks of any result's report: its plan's, and its method's."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from unbraid_compute.data.matrix import spans
from unbraid_compute.numerics.matching import unpack
from unbraid_compute.plans.overlap import Runs
from unbraid_compute.plans.settings import Reruns, describe
from unbraid_compute.plots.search import draw_grid
from unbraid_compute.plots.stability import draw_side_by_side, draw_stability
from unbraid_compute.report.blocks import Block, Listing, Picture, Text
from unbraid_compute.report.components import PER_FIGURE, SHOWN
from unbraid_compute.results.maps import columns_of
from unbraid_compute.results.result import Result

VARIED = {
    "start": "their random start",
    "bootstrap": "a bootstrap of the samples",
    "both": "their random start and a bootstrap of the samples",
    "subjects": "the random half of the subjects that each was fitted to",
    "split_half": "their subjects, with each pair fitted to two disjoint halves",
}
LIMITATIONS = {
    "start": "The stability shows whether the optimiser finds one answer in this data, not whether "
    "another scan or sample would give it.",
    "bootstrap": "The stability shows how far this data determines the answer, not whether another "
    "scan or sample would give it.",
    "subjects": "The stability estimates the agreement with a new sample of this size, not with "
    "another population, scanner or preprocessing.",
    "split_half": "The stability is the agreement of two samples of half this size, not that with "
    "another population, scanner or preprocessing.",
}
LIMITATIONS["both"] = LIMITATIONS["bootstrap"]


def blocks(result: Result) -> list[Block]:
    """All blocks, in order. The first picture is the main one."""
    prefixes = ["", *(f"{name}/" for name in result.layouts if "/" not in name)]
    clustered = [prefix for prefix in prefixes if f"{prefix}rerun_components" in result]
    return [
        *(_grid(result) if result.provenance.get("grid") else ()),
        *(_reruns(result, bool(clustered)) if result.provenance.get("reruns") else ()),
        *(block for prefix in clustered for block in _stability(result, prefix)),
        *result.spec.solver().report(result),
        *(block for prefix in clustered for block in _side_by_side(result, prefix)),
    ]


def _grid(result: Result) -> Iterator[Block]:
    summary, table = result.summary, result.table_columns["grid"]
    figure, best = summary["ranked_by"], summary["best_point"]
    fields = [name for name in summary["best"] if len(set(table[name])) > 1]
    outcome = f"The rest of this report is of point {best}: {describe(summary['best'])}."
    if figure and fields:
        caption = f"Points are ranked by {figure.replace('_', ' ')}, and the best is circled."
        draw = partial(draw_grid, table, fields, figure, best)
        yield Picture("grid", "Grid search", f"{caption} {outcome}", draw)
    order = sorted(table["point"], key=lambda point: table["rank"][point] or np.inf)
    shown = {
        name: [cells[point] for point in order]
        for name, cells in table.items()
        if any(cell is not None for cell in cells)
    }
    yield Listing("Points of the grid", f"The best first. {outcome}" if figure else outcome, shown)


def _reruns(result: Result, clustered: bool) -> Iterator[Block]:
    summary = result.summary
    stopped, failed = summary["reruns_not_converged"], summary["reruns_failed"]
    plan = Reruns.model_validate(result.provenance["reruns"])
    sentences = [
        f"{summary['reruns']} reruns differ in {VARIED[plan.vary]}.",
        LIMITATIONS[plan.vary],
        f"{stopped} did not converge and {failed} failed."
        if stopped + failed
        else "All converged.",
    ]
    if plan.varies_subjects:
        sentences.append("The components below are those of the fit to all subjects.")
    elif clustered:
        sentences.append(
            "The components below are their consensus, with loadings refitted to it. Figures that "
            "describe one fit, such as its iterations, are those of the most typical rerun."
        )
    yield Text("Reruns", " ".join(sentences))
    if stopped + failed:
        table = result.table_columns["reruns"]
        rows = [row for row, converged in enumerate(table["converged"]) if not converged]
        shown = {name: [cells[row] for row in rows] for name, cells in table.items()}
        yield Listing("Reruns that did not converge", "", shown)


def _stability(result: Result, prefix: str) -> Iterator[Block]:
    table = result.table_columns[f"{prefix}clusters"]
    yield Picture(
        f"{prefix}stability",
        _titled(prefix, "Stability"),
        "Left: signed Dice of the top 5% of matched maps, between pairs of reruns; 1 is full "
        "overlap. Right: for each component, its cluster's quality index, the median "
        "Dice between the reruns' versions of it, and the share of reruns that found it.",
        lambda: draw_stability(result[f"{prefix}dice"], table),
    )
    caption = "Quality is the mean absolute correlation inside a cluster minus that outside it."
    yield Listing(_titled(prefix, "Stability of each component"), caption, table)


def _side_by_side(result: Result, prefix: str) -> Iterator[Block]:
    count = result.arrays[f"{prefix}sources"].shape[0]
    for span in spans(min(count, SHOWN), PER_FIGURE):
        first, last = span.start, span.stop - 1
        which = f"components {first} to {last}" if last > first else f"component {first}"
        yield Picture(
            f"{prefix}reruns_{first}",
            _titled(prefix, f"Reruns side by side: {which}"),
            "Each component as found by the rerun closest to the result, a middling one and "
            "the farthest; r is the correlation with the result. Maps are the signs of the top "
            "5% of values, which is what Dice compares. An image shows its own fullest slices.",
            partial(_draw_reruns, result, prefix, range(first, last + 1)),
        )


def _draw_reruns(result: Result, prefix: str, components: range) -> Figure:
    runs = Runs.of_result(result, prefix)
    partners, correlations = (result[f"{prefix}rerun_{n}"] for n in ("components", "correlations"))
    table = result.table_columns["reruns"]
    numbers = [run for run in table["rerun"] if table["converged"][run] is not None]
    rows = []
    for component in components:
        ranked, row = np.argsort(-np.abs(correlations[:, component]), kind="stable"), []
        for run in ranked[sorted({0, len(ranked) // 2, len(ranked) - 1})]:
            r, own = correlations[run, component], partners[run, component]
            signs = unpack(runs.signs(run, slice(own, own + 1)), runs.columns)[0]
            title = f"Component {component}, rerun {numbers[run]}: r = {abs(r):.2f}"
            row.append((title, signs * (-1.0 if r < 0 else 1.0)))
        rows.append(row)
    return draw_side_by_side(columns_of(result, f"{prefix}sources"), rows)


def _titled(prefix: str, title: str) -> str:
    return f"{prefix[:-1]}: {title}" if prefix else title
