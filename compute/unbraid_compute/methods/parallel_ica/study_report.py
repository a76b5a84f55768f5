from collections.abc import Iterator
from functools import partial

from matplotlib.figure import Figure

from unbraid_compute.plots.style import INK, new_figure
from unbraid_compute.report.blocks import Block, Listing, Picture
from unbraid_compute.results.result import Result

SWEEPS = {
    "effect_size": "Effect size",
    "link_strength": "Link strength",
    "snr": "Signal to noise (dB)",
    "log_ratio": "log10(variables / subjects)",
}
MEASURES = {"accuracy": "Accuracy", "link_error": "Link error"}
LINES = {
    "infomax": ("Separate Infomax", "0.5", "s"),
    "published": ("Published parallel ICA", "#d95f02", "^"),
    "joint": ("Joint estimator", INK, "o"),
}


def blocks(result: Result) -> Iterator[Block]:
    yield Picture(
        "sweeps",
        "Accuracy and link error",
        "Means over the simulated data sets, with one standard error. Accuracy is the correlation "
        "of the linked source with its estimate; about 0.9 is chance, since only its rotation "
        "against the Gaussian source is hard to find. Link error is the mean absolute difference "
        "between the estimated and the realised correlations.",
        partial(_draw, result),
    )
    for sweep, rows in result["sweeps"].groupby("sweep", sort=False):
        wide = rows.pivot(index="value", columns="estimator", values=list(MEASURES))
        columns = {
            f"{name} {what}": wide[what, name].tolist() for what in MEASURES for name in LINES
        }
        yield Listing(SWEEPS[sweep], "", {sweep: wide.index.tolist(), **columns})


def _draw(result: Result) -> Figure:
    sweeps = result["sweeps"].groupby("sweep", sort=False)
    figure = new_figure(max(3 * len(sweeps), 6.5), 5.4)
    grid = figure.subplots(len(MEASURES), len(sweeps), sharex="col", squeeze=False)
    for column, (sweep, rows) in zip(grid.T, sweeps, strict=True):
        for axes, measure in zip(column, MEASURES, strict=True):
            for name, (label, colour, marker) in LINES.items():
                own = rows[rows["estimator"] == name]
                mean, error = own[measure], own[f"{measure}_se"].astype(float)
                axes.plot(own["value"], mean, color=colour, marker=marker, ms=4, label=label)
                axes.fill_between(own["value"], mean - error, mean + error, fc=colour, alpha=0.2)
            axes.spines[["top", "right"]].set_visible(False)
        column[-1].set(xlabel=SWEEPS[sweep], ylim=(0, None))
    for axes, label in zip(grid[:, 0], MEASURES.values(), strict=True):
        axes.set_ylabel(label)
    handles, labels = grid[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=len(LINES), frameon=False)
    return figure
