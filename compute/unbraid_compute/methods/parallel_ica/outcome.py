"""A fit and its tests as a result."""

from itertools import combinations
from typing import Any

import numpy as np

from unbraid_compute.data.columns.snps import Snps
from unbraid_compute.data.dataset import Layout
from unbraid_compute.data.join import Join
from unbraid_compute.methods.parallel_ica import diagnostics, inference
from unbraid_compute.methods.parallel_ica.estimation import Fit, strengths
from unbraid_compute.methods.parallel_ica.inference import Resamples, Shuffles
from unbraid_compute.methods.parallel_ica.joint import blocks_of, edges_of
from unbraid_compute.methods.parallel_ica.preparation import Prepared
from unbraid_compute.numerics.components import components_of
from unbraid_compute.numerics.whitening import Whitened
from unbraid_compute.results.links import list_significant_links
from unbraid_compute.results.result import Result, Table

VARIABLES_PER_SUBJECT = 1000
"""Beyond this the paper found that links no longer help."""
TOP_SNPS = 20
HELD_OUT = ("held_out", "held_out_low", "held_out_high")

Link = dict[str, Any]


def assemble(
    layouts: dict[str, Layout],
    join: Join,
    prepared: Prepared,
    fit: Fit,
    shuffles: list[Shuffles],
    resamples: list[Resamples],
    is_panel_unadjusted: bool,
) -> Result:
    result = Result({}, {"converged": fit.converged, "iterations": fit.solution.iterations})
    names, edges = list(prepared.modalities), edges_of(prepared.whites)
    # Components are reordered and signed for the user. These follow them there.
    numbers, signs = np.empty(edges[-1], int), np.empty(edges[-1])
    for name, block in zip(names, blocks_of(edges), strict=True):
        result.layouts[name] = layouts[name].model_copy(update={"rows": join.rows})
        unmixing = fit.solution.unmixing[block, block]
        numbers[block], signs[block] = _add_modality(
            result, name, prepared.modalities[name], unmixing
        )
    for name in prepared.uncentred:
        result.table_columns[f"{name}/components"] |= _compute_moments(result[f"{name}/sources"])
    for name, scales in prepared.scales.items():
        result.arrays[f"{name}/column_means"] = result[f"{name}/column_means"] * scales
        result.arrays[f"{name}/column_scales"] = scales
        result.dimensions[f"{name}/column_scales"] = [f"{name}/column"]
    correlations = np.outer(signs, signs) * [
        fit.solution.correlation(each) for each in (prepared.loadings, prepared.raw_loadings)
    ]
    links = [
        _describe(names, numbers[link], correlations[:, link[:, None], link], strength)
        for link, strength in zip(
            fit.solution.links, strengths(fit.solution, prepared), strict=True
        )
    ]
    if shuffles:
        _add_tests(result, links, prepared, fit, shuffles)
    if resamples:
        _add_firmness(links, resamples)
    result.summary |= {
        "subjects": join.rows.count,
        "components": {name: white.components for name, white in prepared.modalities.items()},
        "p_value": links[0]["p_value"],
        "p_value_all": links[0]["p_value_all"],
        "links": links,
        "unmatched": join.unmatched,
        "notes": [*join.notes(), *_cautions(prepared)],
    }
    diagnostics.add_ancestry(result, prepared, is_panel_unadjusted)
    diagnostics.add_influential_subjects(result, prepared, join.rows)
    result.table_columns = _link_tables(links) | result.table_columns
    for name in names:
        if isinstance(snps := layouts[name].columns, Snps):
            result.table_columns[f"{name}/top_snps"] = _top_snps(result, name, snps)
    return result


def _add_modality(
    result: Result, name: str, white: Whitened, unmixing: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the number and the sign that each row of `unmixing` has in the result."""
    found = components_of(unmixing, white.values, white.dewhitening)
    component, row, column = (f"{name}/{axis}" for axis in ("component", "row", "column"))
    for array, values, dimensions in [
        ("sources", found.sources, [component, column]),
        ("loadings", found.loadings, [row, component]),
        ("column_means", white.column_means, [column]),
    ]:
        result.arrays[f"{name}/{array}"], result.dimensions[f"{name}/{array}"] = values, dimensions
    result.table_columns[f"{name}/components"] = found.table(white.total)
    numbers = np.argsort(found.order)
    return numbers, np.sign(np.sum(found.unmixing[numbers] * unmixing, axis=1))


def _compute_moments(sources: np.ndarray) -> Table:
    """Skewness and excess kurtosis of sources (components x columns) whose means are not 0."""
    centred = sources - sources.mean(axis=1, keepdims=True, dtype=float)
    scores = centred / np.maximum(centred.std(axis=1, keepdims=True), 1e-12)
    return {
        "skewness": np.mean(scores**3, axis=1).tolist(),
        "kurtosis": (np.mean(scores**4, axis=1) - 3).tolist(),
    }


def _describe(names: list[str], numbers: np.ndarray, correlations: np.ndarray, t: float) -> Link:
    correlation, unweighted = correlations
    pairs = list(combinations(range(len(names)), 2))
    return {
        "components": dict(zip(names, numbers.tolist(), strict=True)),
        "statistic": float(t),
        "mean_correlation": float(np.mean([abs(correlation[pair]) for pair in pairs])),
        "p_value": None,
        "p_value_all": None,
        "recurrence": None,
        "correlations": [
            {"first": names[i], "second": names[j], "correlation": float(correlation[i, j])}
            | dict.fromkeys(HELD_OUT)
            | {"unweighted_correlation": float(unweighted[i, j])}
            for i, j in pairs
        ],
    }


def _add_tests(
    result: Result, links: list[Link], prepared: Prepared, fit: Fit, shuffles: list[Shuffles]
) -> None:
    """Each link stands against the strongest of each shuffle, which corrects for their number."""
    null = np.concatenate([batch.strongest for batch in shuffles])
    result.arrays["null"], result.dimensions["null"] = null, ["permutation"]
    observed = np.minimum([link["statistic"] for link in links], fit.ceiling)
    for_any = for_all = inference.p_values(null[:, None], observed)
    if len(prepared.modalities) > 2:
        split = np.concatenate([batch.split for batch in shuffles])
        for_all = inference.all_modality_p_values(prepared, fit, split)
    for link, p_any, p_all in zip(links, for_any, for_all, strict=True):
        link |= {"p_value": float(p_any), "p_value_all": float(max(p_any, p_all))}


def _add_firmness(links: list[Link], resamples: list[Resamples]) -> None:
    """The range is of held-out correlations: that of fitted ones excludes 0 even with no link."""
    same = np.concatenate([batch.same for batch in resamples])
    held_out = np.concatenate([batch.held_out for batch in resamples])
    held_out = held_out[~np.isnan(held_out).any(axis=(1, 2, 3))]
    for index, link in enumerate(links):
        link["recurrence"] = float(same[:, index].mean())
        pairs = combinations(range(len(link["components"])), 2)
        for pair, (i, j) in zip(link["correlations"], pairs, strict=True):
            if (values := held_out[:, index, i, j] * np.sign(pair["correlation"])).size:
                figures = [float(values.mean()), *np.quantile(values, [0.025, 0.975]).tolist()]
                pair.update(zip(HELD_OUT, figures, strict=True))


def _cautions(prepared: Prepared) -> list[str]:
    subjects, notes = len(prepared.nuisance), []
    for name, white in prepared.modalities.items():
        if (columns := white.values.shape[1]) > VARIABLES_PER_SUBJECT * subjects:
            notes.append(
                f"{name} has fewer than one subject per {VARIABLES_PER_SUBJECT:,} variables "
                f"({subjects:,} for {columns:,}). The p-values hold, but a link is hard to find "
                "and its correlations are likely to be overestimated."
            )
    if (total := edges_of(prepared.whites)[-1]) >= prepared.subjects:
        notes.append(
            f"There are {total} components in all, and the subjects span {prepared.subjects - 1} "
            "dimensions, so strong links arise by chance. Use fewer components."
        )
    return notes


def _link_tables(links: list[Link]) -> dict[str, Table]:
    overall = [
        {"link": index}
        | {f"{name}_component": number for name, number in link["components"].items()}
        | {key: value for key, value in link.items() if not isinstance(value, dict | list)}
        for index, link in enumerate(links)
    ]
    pairs = [{"link": i} | pair for i, link in enumerate(links) for pair in link["correlations"]]
    return {"links": _table(overall), "correlations": _table(pairs)}


def _top_snps(result: Result, name: str, snps: Snps) -> Table:
    rows, labels = [], snps.labels()
    for index, link in list_significant_links(result):
        weights = result[f"{name}/sources"][link["components"][name]]
        rows += [
            {"link": index}
            | {label: values[top] for label, values in labels.items()}
            | {"weight": float(weights[top])}
            for top in np.argsort(-np.abs(weights), kind="stable")[:TOP_SNPS]
        ]
    return {column: [row[column] for row in rows] for column in ("link", *labels, "weight")}


def _table(rows: list[dict[str, Any]]) -> Table:
    return {name: [row[name] for row in rows] for name in rows[0]}
