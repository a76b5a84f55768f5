"""The part of a report that every method with components has."""

from collections.abc import Iterator
from functools import partial
from itertools import compress

import numpy as np
from matplotlib.figure import Figure

from unbraid_compute.data.columns.snps import Snps
from unbraid_compute.data.matrix import spans
from unbraid_compute.plots.pen import Area, Pen, paint
from unbraid_compute.plots.series import draw_loadings
from unbraid_compute.plots.style import new_figure
from unbraid_compute.report.blocks import Block, Listing, Picture
from unbraid_compute.results.links import list_significant_links
from unbraid_compute.results.maps import columns_of, peak_table
from unbraid_compute.results.result import Result

PER_FIGURE = 6
SHOWN = 60
LABEL_INCHES, LOADINGS_INCHES = 0.25, 3.0
PEAK_Z, PEAKS = 2.0, 3


def component_blocks(result: Result, prefix: str = "") -> Iterator[Block]:
    """Each of the first maps beside its loadings. `prefix` is a modality's, such as "snp/"."""
    sources = f"{prefix}sources"
    count = result.arrays[sources].shape[0]

    def titled(title: str) -> str:
        return f"{prefix[:-1]}: {title}" if prefix else title

    beside = ", and beside it its loadings" if f"{prefix}loadings" in result else ""
    caption = f"Each source{beside}. Components are counted from 0. "
    caption += columns_of(result, sources).source_caption()
    for span in spans(min(count, SHOWN), PER_FIGURE):
        first, last = span.start, span.stop - 1
        which = f"Components {first} to {last}" if last > first else f"Component {first}"
        rest = " The rest are in the saved maps." if span.stop == SHOWN < count else ""
        yield Picture(
            f"{prefix}components_{first}".replace("/", "_"),
            titled(f"{which} of {count}" if count > PER_FIGURE else which),
            caption.strip() + rest,
            partial(draw_components, result, list(range(first, last + 1)), prefix),
        )
    if f"{prefix}components" in result.table_columns:
        yield Listing(titled("Components"), "", result.table_columns[f"{prefix}components"])
    peaks = peak_table(result, sources, PEAK_Z, PEAKS)
    is_kept = [is_labelled(result, prefix, index) for index in peaks["component"]]
    peaks = {name: list(compress(column, is_kept)) for name, column in peaks.items()}
    if peaks["component"]:
        caption = f"Up to {PEAKS} of the strongest places in each source, where |z| > {PEAK_Z:g}."
        yield Listing(titled("Peaks"), caption, peaks)


def is_labelled(result: Result, prefix: str, component: int) -> bool:
    """Whether a source's peaks are named. Where links are tested, SNPs need a significant one."""
    columns = columns_of(result, f"{prefix}sources")
    if "links" not in result.summary or not isinstance(columns, Snps):
        return True
    links = list_significant_links(result)
    return any(link["components"][prefix[:-1]] == component for _, link in links)


def draw_components(result: Result, components: list[int], prefix: str = "") -> Figure:
    columns = columns_of(result, f"{prefix}sources")
    means = _means(result, prefix)
    loadings = result.get(f"{prefix}loadings")
    width, height = columns.panel_inches
    widths = [LABEL_INCHES, width] + [LOADINGS_INCHES] * (loadings is not None)
    figure = new_figure(sum(widths), height * len(components))
    panels = figure.subfigures(len(components), len(widths), False, width_ratios=widths)
    for index, row in zip(components, panels, strict=True):
        draw_label(row[0], f"Component {index}")
        values = np.asarray(result.arrays[f"{prefix}sources"][index])
        if isinstance(columns, Snps):
            columns.draw(row[1], values, is_labelled(result, prefix, index))
        else:
            columns.draw_source(row[1], values, means)
        if loadings is not None:
            rows = result.layout_of(result.dimensions[f"{prefix}loadings"][0]).rows
            draw_loadings(row[2], loadings[:, index], rows)
    if not figure.axes:
        figure.set_layout_engine("none")
    return figure


def _means(result: Result, prefix: str) -> np.ndarray | None:
    name, column = f"{prefix}column_means", result.dimensions[f"{prefix}sources"][-1]
    return result[name] if result.dimensions.get(name) == [column] else None


def draw_label(area: Area, text: str) -> None:
    """The name of a row of panels, in a strip that is `LABEL_INCHES` wide."""
    paint(area, partial(_label, text))


def _label(text: str, pen: Pen) -> None:
    pen.text(pen.width / 2, pen.height / 2 + 5, text, upward=True, bold=True)
