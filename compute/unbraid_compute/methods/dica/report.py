from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from unbraid_compute.plots.style import DIVERGING, INK, new_figure
from unbraid_compute.report.blocks import Block, Listing, Picture, Text
from unbraid_compute.report.components import component_blocks
from unbraid_compute.results.result import Result

FAMILIES = {
    "gaussian": "Gaussians with one shared diagonal covariance",
    "wishart": "Wishart distributions",
    "measures": "Gaussians with full covariances, on normal scores",
    "bernoulli": "products of Bernoulli distributions",
}


def blocks(result: Result) -> Iterator[Block]:
    yield from component_blocks(result)
    yield Text("Mixtures", _describe(result))
    caption = (
        "Left: each class's share of the columns. Right: the regression of its log-odds against "
        "the last class on the sources, with each component scaled to its largest weight."
    )
    yield Picture("classes", "Classes and components", caption, partial(_draw_classes, result))
    yield Listing("Classes", "", result.table_columns["classes"])


def _describe(result: Result) -> str:
    summary = result.summary
    classes = f"{summary['classes']} {FAMILIES[summary['family']]}"
    if summary["mixtures"] == 1:
        return (
            f"The sources come from one mixture of {classes}, as published. They depend on where "
            "that mixture started, so another seed can give other sources."
        )
    return (
        f"The sources are what {summary['mixtures']} mixtures of {classes} have in common. The "
        "classes below are those of one further mixture, the likeliest of several starts."
    )


def _draw_classes(result: Result) -> Figure:
    shares, mixing = result.table_columns["classes"]["share"], result["mixing"]
    figure = new_figure(8, float(np.clip(1 + 0.16 * len(shares), 2.6, 8)))
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=[1, 2])
    left.barh(range(len(shares)), shares, color=INK)
    scaled = np.vstack([mixing, np.zeros(mixing.shape[1])]) / np.abs(mixing).max(axis=0)
    image = right.imshow(scaled, cmap=DIVERGING, vmin=-1, vmax=1, aspect="auto")
    left.set(xlabel="Share", ylabel="Class")
    right.set_xlabel("Component")
    for axis in (left.yaxis, right.xaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.colorbar(image, label="Relative weight")
    return figure
