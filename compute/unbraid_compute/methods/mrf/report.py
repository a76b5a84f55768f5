from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from unbraid_compute.methods.mrf.gibbs import draw_codes
from unbraid_compute.methods.mrf.labels import decode
from unbraid_compute.plots.lattice import (
    draw_field,
    draw_image,
    draw_parameters,
    draw_positions,
    label_colours,
)
from unbraid_compute.plots.style import DIVERGING, literal, new_figure
from unbraid_compute.report.blocks import Block, Listing, Picture
from unbraid_compute.results.result import Result, Table

LATTICES = 4
"""The most lattices of a stack that are drawn."""
WINDOW = 256
SWEEPS = 200
TRACES = 6

_TITLES = {
    "lattices": "Lattices",
    "mixing": "Sufficient statistics",
    "estimates": "Parameters",
    "contrast_estimates": "Contrasts",
    "classes": "Classes",
    "starts": "Starts",
}
_CAPTIONS = {
    "mixing": "Chains have mixed when each split R-hat is near 1.",
    "contrast_estimates": "theta[a, b] - theta[a, 0] - theta[0, b] + theta[0, 0]. Unlike the "
    "parameters of this family, these do not hinge on the border of the lattice.",
    "starts": "Agreement is the share of pixels that have the label of the chosen start.",
}


class _View:
    """One lattice of a result."""

    def __init__(self, result: Result, index: int | None, name: str = "") -> None:
        self.result, self._index, self._name = result, index, name
        self.suffix = "" if index is None else f", lattice {literal(name)}"

    @classmethod
    def some(cls, result: Result) -> list["_View"]:
        """The only lattice, or a few from across the stack that were fitted."""
        if (names := result.table_columns.get("lattices", {}).get("lattice")) is None:
            return [cls(result, None)]
        converged = result.table_columns["lattices"]["converged"]
        fitted = [index for index, flag in enumerate(converged) if flag is not None]
        places = sorted({int((step + 0.5) * len(fitted) / LATTICES) for step in range(LATTICES)})
        return [cls(result, fitted[place], names[fitted[place]]) for place in places]

    def __getitem__(self, name: str) -> np.ndarray:
        array = self.result.arrays[name]
        return np.asarray(array if self._index is None else array[self._index])

    def table(self, name: str) -> Table:
        table = self.result.table_columns[name]
        if self._index is None:
            return table
        rows = [row for row, own in enumerate(table["lattice"]) if own == self._name]
        return {key: [column[row] for row in rows] for key, column in table.items()}


def sample_blocks(result: Result) -> Iterator[Block]:
    views = _View.some(result)
    caption = "The field after the last sweep" + " of the first chain" * ("chains" in result)
    yield Picture("field", "Field", f"{caption}.", partial(_draw_samples, views))
    if "statistics" in result:
        chains = views[0]["chains"] if "chains" in result else views[0]["statistics"][None]
        caption = f"The first sufficient statistics after the burn-in{views[0].suffix}."
        draw = partial(_draw_traces, chains, views[0].table("mixing"), "Draw")
        yield Picture("chains", "Chains", caption, draw)
    yield from _listings(result)


def fit_blocks(result: Result) -> Iterator[Block]:
    views = _View.some(result)
    caption = (
        f"The simulation is {SWEEPS} sweeps from a random start. Of a large field the central "
        f"{WINDOW} pixels each way are shown."
    )
    yield Picture("fields", "Observed and simulated", caption, partial(_draw_comparison, views))
    caption = (
        "Left: for each position, the mean potential of unequal pairs less that of equal pairs; "
        "blue makes labels alike. Right: estimates with their 95% intervals."
    )
    yield Picture("potentials", "Potentials by position", caption, partial(_draw_potentials, views))
    if "paths" in result:
        caption = f"The first parameters over the steps that were averaged{views[0].suffix}."
        draw = partial(_draw_traces, views[0]["paths"], views[0].table("estimates"), "Point")
        yield Picture("paths", "Stochastic approximation", caption, draw)
    yield from _listings(result)


def hidden_blocks(result: Result) -> Iterator[Block]:
    views = _View.some(result)
    caption = "Each image beside its labels."
    yield Picture("segmentation", "Segmentation", caption, partial(_draw_segmentations, views))
    caption = (
        "The probability of each pixel's label is conditional on its neighbours' labels. The "
        "curves are the classes' densities, scaled by their shares of the pixels."
    )
    yield Picture("fit", "Fit", caption, partial(_draw_hidden_fit, views))
    yield from _listings(result)


def _listings(result: Result) -> Iterator[Listing]:
    for name, title in _TITLES.items():
        if name in result.table_columns:
            yield Listing(title, _CAPTIONS.get(name, ""), result.table_columns[name])


def _panels(rows: int, columns: int, height: float = 3.9) -> tuple[Figure, Any]:
    figure = new_figure(min(10, 5 * columns), height * rows)
    return figure, figure.subplots(rows, columns, squeeze=False)


def _draw_samples(views: list[_View]) -> Figure:
    figure, panels = _panels(1, len(views), 4.5 if len(views) < 3 else 3)
    for view, axes in zip(views, panels[0], strict=True):
        draw_field(axes, view["field"], view.result.summary["labels"], view is views[-1])
        axes.set_title(f"Field{view.suffix}")
    return figure


def _draw_comparison(views: list[_View]) -> Figure:
    result = views[0].result
    labels, positions = result.summary["labels"], result.provenance["spec"]["positions"]
    rng = np.random.default_rng(result.provenance["seed"])
    figure, panels = _panels(len(views), 2)
    for view, (left, right) in zip(views, panels, strict=True):
        field = view["field"]
        top, side = (max(0, (length - WINDOW) // 2) for length in field.shape)
        field = field[top : top + WINDOW, side : side + WINDOW]
        codes = draw_codes(field.shape, positions, view["theta"], SWEEPS, rng, ~np.isnan(field))
        draw_field(left, field, labels, legend=False)
        draw_field(right, decode(codes, labels), labels)
        left.set_title(f"Observed{view.suffix}")
        right.set_title("Simulated from the fit")
    return figure


def _draw_potentials(views: list[_View]) -> Figure:
    result = views[0].result
    figure = new_figure(10, 3.4 * len(views))
    panels = figure.subplots(len(views), 2, squeeze=False, width_ratios=[1, 1.6])
    name = "contrast_estimates" if "contrast_estimates" in result else "estimates"
    for view, (left, right) in zip(views, panels, strict=True):
        theta, table = view["theta"], view.table(name)
        equal = np.eye(len(theta), dtype=bool)
        strengths = theta[~equal].mean(axis=0) - theta[equal].mean(axis=0)
        draw_positions(left, result.provenance["spec"]["positions"], strengths)
        estimates, errors = np.array([table["estimate"], table["standard_error"]], float)
        rows = np.flatnonzero(~np.isnan(errors) | np.isnan(errors).all())
        positions, kinds = (
            [table[key][row] for row in rows] for key in ("position", "interaction")
        )
        draw_parameters(right, positions, kinds, estimates[rows], errors[rows])
        right.set_ylabel(("Potential" if name == "estimates" else "Contrast") + view.suffix)
    return figure


def _draw_traces(chains: np.ndarray, table: Table, step: str) -> Figure:
    moving = np.flatnonzero(np.ptp(chains, axis=(0, 1)) > 0).tolist()[:TRACES] or [0]
    figure = new_figure(10, 0.6 + 1.3 * len(moving))
    panels = figure.subplots(len(moving), sharex=True, squeeze=False)[:, 0]
    draws = np.arange(0, chains.shape[1], -(-chains.shape[1] // 2000))
    for column, axes in zip(moving, panels, strict=True):
        axes.plot(draws, chains[:10, draws, column].T, linewidth=0.8)
        axes.set_ylabel(f"{table['position'][column]}\n{table['interaction'][column]}")
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel(step)
    return figure


def _draw_segmentations(views: list[_View]) -> Figure:
    several = "agreement" in views[0].result
    figure, panels = _panels(len(views), 2 + several, 2.8 if several else 3.9)
    for view, row in zip(views, panels, strict=True):
        draw_image(row[0], view["image"])
        draw_field(row[1], view["labels"], range(len(view["means"])))
        row[0].set_title(f"Image{view.suffix}")
        row[1].set_title("Labels")
        if several:
            draw_image(row[2], view["agreement"], label="Share", cmap="magma", vmin=0, vmax=1)
            row[2].set_title("Share of starts that agree")
    return figure


def _draw_hidden_fit(views: list[_View]) -> Figure:
    tilted = any(np.nan_to_num(view["trend"]).any() for view in views)
    figure, panels = _panels(len(views), 2 + tilted, 2.8 if tilted else 3.6)
    for view, row in zip(views, panels, strict=True):
        trend, probabilities = view["trend"], view["probabilities"]
        draw_image(
            row[0], probabilities.max(axis=0), label="Probability", cmap="magma", vmin=0, vmax=1
        )
        row[0].set_title(f"Probability of the label{view.suffix}", fontsize="medium")
        if tilted:
            bound = np.nanmax(np.abs(trend)) or 1
            draw_image(row[1], trend, cmap=DIVERGING, vmin=-bound, vmax=bound)
            row[1].set_title("Trend", fontsize="medium")
        values = (view["image"] - trend)[~np.isnan(trend)]
        heights, edges, _ = row[-1].hist(values, 80, density=True, color="0.8")
        grid, shares = np.linspace(edges[0], edges[-1], 400), np.nanmean(probabilities, axis=(1, 2))
        colours = label_colours(len(shares))
        for label, (mean, sd) in enumerate(zip(view["means"], view["deviations"], strict=True)):
            density = np.exp(-0.5 * ((grid - mean) / sd) ** 2) / (sd * np.sqrt(2 * np.pi))
            row[-1].plot(grid, shares[label] * density, color=colours(label))
        # One spike, such as a background of zeros, would flatten all else.
        ceiling = min(heights.max(), 3 * np.sort(heights)[-4]) or heights.max()
        row[-1].set(xlabel="Value" + " less trend" * tilted, ylim=(0, 1.1 * ceiling), yticks=[])
        row[-1].spines[["top", "right", "left"]].set_visible(False)
    return figure
