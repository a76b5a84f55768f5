from collections.abc import Iterator
from functools import partial

from matplotlib.figure import Figure

from unbraid_compute.plots.style import new_figure
from unbraid_compute.report.blocks import Block, Picture
from unbraid_compute.report.components import component_blocks
from unbraid_compute.results.result import Result


def blocks(result: Result) -> Iterator[Block]:
    yield from component_blocks(result)
    if "order" in result:
        caption = "The spectrum and both criteria. The dashed line is the order that was chosen."
        if "runs" in result:
            caption = (
                "The spectrum. The dashed line is the number of eigenvalues that stand out of the "
                "noise, once its autocorrelation and any earlier filtering are allowed for."
            )
        yield Picture("order", "Number of components", caption, partial(_draw_order, result))


def _draw_order(result: Result) -> Figure:
    table = result.table_columns["order"]
    labels = {"eigenvalue": "Eigenvalue", "mdl": "Description length", "evidence": "Log evidence"}
    if "runs" in result:  # The order of a time series does not come from the criteria.
        labels = {"eigenvalue": "Eigenvalue"}
    figure = new_figure(1 + 3 * len(labels), 2.8)
    panels = figure.subplots(1, len(labels), squeeze=False)[0]
    for axes, (name, label) in zip(panels, labels.items(), strict=True):
        axes.plot(table["components"], table[name])
        axes.axvline(result.summary["components"], color="grey", linestyle="--")
        positive = name != "evidence" and min(table[name], default=0) > 0
        axes.set(xlabel="Components", ylabel=label, yscale="log" if positive else "linear")
    return figure
