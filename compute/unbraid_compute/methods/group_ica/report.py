from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from unbraid_compute.data.rows import Rows
from unbraid_compute.methods.group_ica.spec import UNITS
from unbraid_compute.plots.style import literal, new_figure
from unbraid_compute.report.blocks import Block, Listing, Picture
from unbraid_compute.report.components import component_blocks
from unbraid_compute.results.result import DATA, Result

NAMED = 40
"""The most subjects that are named along an axis."""


def blocks(result: Result) -> Iterator[Block]:
    first = result.layouts[DATA].rows.runs[0]
    units = UNITS[result.summary.get("intensity_scale", "none")]
    for block in component_blocks(_with_first_run(result)):
        if isinstance(block, Picture):
            caption = f"{block.caption} The loadings are of {first.name}, in {units}."
            block = replace(block, caption=caption)
        yield block
    yield Picture(
        "subjects",
        "Subjects and the group",
        "The correlation of each subject's maps with the group's. A dark column is a subject who "
        "may be noisy or badly aligned, and a dark row a component that few subjects have.",
        partial(_draw_similarity, result),
    )
    table = result.table_columns["subjects"]
    order = np.argsort(table["similarity"], kind="stable")
    ranked = {name: [column[i] for i in order] for name, column in table.items()}
    yield Listing("Subjects", "Those least like the group come first.", ranked)
    if "runs" in result:
        caption = "Each run was divided by its intensity unit."
        yield Listing("Runs", caption, result.table_columns["runs"])


def _with_first_run(result: Result) -> Result:
    """The time courses of a whole study would be a blur."""
    layout = result.layouts[DATA]
    run = layout.rows.runs[0]
    return replace(
        result,
        arrays=result.arrays | {"loadings": result.arrays["loadings"][: run.length]},
        layouts=result.layouts | {DATA: layout.model_copy(update={"rows": Rows.of_runs([run])})},
    )


def _draw_similarity(result: Result) -> Figure:
    names = result.table_columns["subjects"]["subject"]
    figure = new_figure(min(10, 4 + 0.2 * len(names)), 4)
    axes = figure.subplots()
    image = axes.imshow(result["similarity"].T, aspect="auto", vmin=0, vmax=1)
    axes.set(xlabel="Subject", ylabel="Component")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if len(names) <= NAMED:
        axes.set_xticks(range(len(names)), [literal(name[:24]) for name in names], rotation=90)
    figure.colorbar(image, label="Correlation")
    return figure
