from collections.abc import Iterator
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from unbraid_compute.data.columns.snps import Snps
from unbraid_compute.methods.parallel_ica.diagnostics import MAX_INFLUENTIAL_WEIGHT
from unbraid_compute.plots.style import INK, new_figure
from unbraid_compute.report.blocks import Block, Listing, Picture, Text
from unbraid_compute.report.components import (
    LABEL_INCHES,
    component_blocks,
    draw_label,
    is_labelled,
)
from unbraid_compute.results.links import SIGNIFICANCE_LEVEL, list_significant_links
from unbraid_compute.results.result import Result

SHOWN = 5
"""Links that get figures."""


def blocks(result: Result) -> Iterator[Block]:
    links, tables = result.summary["links"], result.table_columns
    yield Text("Is the link real?", _verdict(result))
    yield Listing(
        "Links",
        "p_value tests for a link between any modalities, and p_value_all for one among all of "
        "them. Recurrence is the share of bootstrap resamples that find the same sources linked.",
        tables["links"],
    )
    yield Listing(
        "Correlations of the linked loadings",
        "Search and fitting inflate the correlation. held_out is free of that: each bootstrap "
        "resample finds its own link, which is then measured on the subjects that it left out. 95% "
        "of those values lie between low and high.",
        tables["correlations"],
    )
    for index, link in enumerate(links[:SHOWN]):
        yield Picture(
            f"link_{index}_maps",
            f"Link {index}: sources",
            "The linked source of each modality, by its number, scaled to unit variance.",
            partial(_draw_maps, result, link),
        )
        yield Picture(
            f"link_{index}_loadings",
            f"Link {index}: loadings",
            "One point per subject, with any covariates and ancestry removed. Influential subjects "
            "are crosses. The line and r are those of the weighted loadings.",
            partial(_draw_loadings, result, link),
        )
    if "null" in result:
        yield Picture(
            "null",
            "Null distribution",
            "The strongest link that the same estimator finds once the modalities are made "
            "unrelated by shuffling.",
            partial(_draw_null, result),
        )
    yield from _build_influence_blocks(result)
    yield from _build_ancestry_blocks(result)
    for name in result.summary["components"]:
        if f"{name}/top_snps" in tables:
            yield _build_top_snps_block(result, name)
    for name in result.summary["components"]:
        yield from component_blocks(result, f"{name}/")


def _build_top_snps_block(result: Result, name: str) -> Block:
    title, table = f"{name}: top SNPs", result.table_columns[f"{name}/top_snps"]
    # Results of 0.1.0 list SNPs for every link.
    is_kept = np.isin(table["link"], [index for index, _ in list_significant_links(result)])
    if not is_kept.any():
        return Text(title, "No SNP is named, since no link among all modalities is significant.")
    return Listing(
        title,
        "Where a weight is positive, subjects with higher loadings carry more of the counted "
        "allele. Weights rank the SNPs and are not tests.",
        {column: list(compress(values, is_kept)) for column, values in table.items()},
    )


def _build_influence_blocks(result: Result) -> Iterator[Block]:
    if (table := result.table_columns.get("influential_subjects")) is None:
        return
    if not table["subject"]:
        yield Text("Influential subjects", "No subject has outlying loadings in any modality.")
        return
    yield Listing(
        "Influential subjects",
        f"Subjects whose loadings are so outlying that their weight in the links is below "
        f"{MAX_INFLUENTIAL_WEIGHT:g}, each with the component of whose variance they have the "
        "largest share.",
        table,
    )


def _build_ancestry_blocks(result: Result) -> Iterator[Block]:
    if not (ancestry := result.summary.get("ancestry")):
        return
    outcome = (
        f"The {ancestry['components']} in colour were regressed out of every modality. The scatter "
        "plots show the first of them, with one point per subject."
        if ancestry["components"]
        else "None reflects population structure, so none was regressed out."
    )
    yield Picture(
        "ancestry",
        "Ancestry",
        f"Principal components of {ancestry['snps']:,} standardised SNPs of "
        f"{ancestry['modality']}. {outcome}",
        partial(_draw_ancestry, result),
    )


def _draw_ancestry(result: Result) -> Figure:
    table, count = (
        result.table_columns["ancestry_spectrum"],
        result.summary["ancestry"]["components"],
    )
    first_indices = range(0, min(count, 6), 2)
    figure = new_figure(2.8 * (1 + len(first_indices)), 2.8)
    spectrum, *panels = figure.subplots(1, 1 + len(first_indices), squeeze=False)[0]
    colours = [INK if is_adjusted else "0.7" for is_adjusted in table["adjusted_for"]]
    spectrum.bar(table["component"], table["eigenvalue"], color=colours)
    spectrum.set(xlabel="Principal component", ylabel="Eigenvalue")
    spectrum.locator_params(axis="x", integer=True)
    for axes, index in zip(panels, first_indices, strict=True):
        components = result["ancestry"]
        if index + 1 < count:
            x, label = components[:, index + 1], f"Ancestry {index + 1}"
        else:
            x, label = np.arange(len(components)), "Subject"
        axes.plot(x, components[:, index], "o", color=INK, markersize=2.5, alpha=0.6, mew=0)
        axes.set(xlabel=label, ylabel=f"Ancestry {index}")
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _verdict(result: Result) -> str:
    p_any, p_all = result.summary["p_value"], result.summary["p_value_all"]
    if p_any is None:
        return (
            "It was not tested, since permutations is 0. The search always finds a link, even in "
            "unrelated data, so the correlations below are no evidence of one."
        )
    if p_any > SIGNIFICANCE_LEVEL:
        return (
            f"There is no evidence of it (p = {p_any:.3g}). The search finds links this strong "
            "among shuffled subjects too."
        )
    text = f"The strongest link is stronger than shuffled subjects give (p = {p_any:.3g})."
    if len(result.summary["components"]) > 2:
        verb = "There is also" if p_all <= SIGNIFICANCE_LEVEL else "But there is no"
        text += f" {verb} evidence that all modalities take part in it (p = {p_all:.3g})."
    return (
        f"{text} Whatever acts on several modalities, such as site or age, is a link too unless it "
        "is among the covariates."
    )


def _draw_maps(result: Result, link: dict[str, Any]) -> Figure:
    kinds = [result.layouts[name].columns for name in link["components"]]
    widths, heights = np.transpose([columns.panel_inches for columns in kinds])
    sizes = [LABEL_INCHES, widths.max()]
    figure = new_figure(sum(sizes), heights.sum())
    panels = figure.subfigures(len(kinds), 2, False, width_ratios=sizes, height_ratios=heights)
    for row, columns, (name, number) in zip(panels, kinds, link["components"].items(), strict=True):
        draw_label(row[0], f"{name} {number}")
        values = result[f"{name}/sources"][number]
        if isinstance(columns, Snps):
            columns.draw(row[1], values, is_labelled(result, f"{name}/", number))
        else:
            columns.draw(row[1], values)
    return figure


def _draw_loadings(result: Result, link: dict[str, Any]) -> Figure:
    pairs = link["correlations"]
    across = min(len(pairs), 3)
    down = -(-len(pairs) // across)
    figure = new_figure(3.2 * across, 3 * down)
    for place, pair in enumerate(pairs, 1):
        axes, names = figure.add_subplot(down, across, place), (pair["first"], pair["second"])
        x, y = (result[f"{name}/loadings"][:, link["components"][name]] for name in names)
        weights = [result.get(f"{name}/subject_weights", np.ones(len(x))) for name in names]
        is_marked = np.minimum(*weights) < MAX_INFLUENTIAL_WEIGHT
        axes.plot(x[is_marked], y[is_marked], "x", color="C3", markersize=5)
        x, y = x[~is_marked], y[~is_marked]
        axes.plot(x, y, "o", color=INK, markersize=3.5, alpha=0.6, markeredgewidth=0)
        ends, slope = np.array([x.min(), x.max()]), pair["correlation"] * y.std() / x.std()
        axes.plot(ends, y.mean() + slope * (ends - x.mean()), color="0.4", linewidth=1)
        title = f"r = {pair['correlation']:.2f}"
        if pair["held_out"] is not None:
            title += f", held out {pair['held_out']:.2f}"
        axes.locator_params(nbins=4)
        axes.set_title(title, fontsize="medium")
        axes.set(xlabel=f"{names[0]} loading", ylabel=f"{names[1]} loading")
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _draw_null(result: Result) -> Figure:
    figure = new_figure(7, 2.8)
    axes = figure.subplots()
    axes.hist(result["null"], bins=30, color="0.7", label="Shuffled subjects")
    for index, link in enumerate(result.summary["links"][:SHOWN]):
        label = f"Link {index}, p = {link['p_value']:.3g}"
        axes.axvline(link["statistic"], color=f"C{index}", label=label)
    axes.set(xlabel="Strength of the link, T = -N log det R", ylabel="Permutations")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    return figure
