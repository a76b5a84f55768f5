"""A fit and its loadings as a result."""

from dataclasses import replace
from typing import Any

import numpy as np

from unbraid_compute.data.columns.edges import Edges
from unbraid_compute.data.dataset import Layout
from unbraid_compute.data.triangle import require_nodes
from unbraid_compute.methods.locus.associations import Design
from unbraid_compute.methods.locus.iteration import Fit
from unbraid_compute.methods.locus.loadings import Products
from unbraid_compute.methods.locus.noise import choose_phi
from unbraid_compute.methods.locus.reduction import Reduced
from unbraid_compute.methods.locus.spec import Locus
from unbraid_compute.numerics.matching import correlations
from unbraid_compute.results.result import DATA, Result, Table

NON_ZERO = 0.1
"""The magnitude above which the BIC counts an edge."""
WEAK = 1.7
"""Sources fitted to pure noise reach up to about this strength."""
DUPLICATE = 0.8
"""Two sources that correlate above this get a note."""
EMPTY = "edges, loadings and rank are 0"
STRONGEST = 50
"""Edges that are listed for each source."""


def figures(
    spec: Locus, reduced: Reduced, fit: Fit, sources: np.ndarray, sums: Products
) -> dict[str, Any]:
    """What a grid's table shows of a fit, and the summary too."""
    subjects, edges = len(sums.cross), sources.shape[1]
    total = reduced.white.total * edges
    residual = max(total - np.sum(sums.loadings() * sums.cross), 1e-7 * total)
    deviance = subjects * edges * (np.log(2 * np.pi * residual / (subjects * edges)) + 1)
    deviance -= 2 * reduced.log_jacobian
    counted = int(np.count_nonzero(np.abs(sources) > NON_ZERO))
    ranks, nodes = np.array([s.network.rank for s in fit.sources]), require_nodes(edges, "data")
    free = np.sum(ranks * (nodes - (ranks - 1) / 2) + (subjects - 1) * (ranks > 0))
    order, phi = _order(sums), choose_phi(spec, reduced.structure)
    similarity = np.abs(correlations(sources, sources))[np.ix_(order, order)]
    np.fill_diagonal(similarity, 0)
    notes = _notes(phi, fit, order, similarity.max(axis=1))
    if fit.is_constrained and not notes and reduced.structure == 1:
        notes.append(
            f"max_correlation={spec.max_correlation:g} kept the sources apart. Raise it if the "
            "true networks overlap more than that."
        )
    return {
        "converged": fit.converged,
        "iterations": fit.iterations,
        "bic": float(deviance + np.log(subjects) * counted),
        "rank_bic": float(deviance + np.log(subjects) * free),
        "variance_explained": float(1 - residual / total),
        "mean_rank": float(ranks.mean()),
        "lost_sources": sum(source.state != "found" for source in fit.sources),
        "largest_correlation": float(similarity.max()),
        "phi": phi,
        "notes": notes,
    }


def _order(sums: Products) -> np.ndarray:
    return np.argsort(-_explained(sums), kind="stable")


def _explained(sums: Products) -> np.ndarray:
    return np.sum(sums.loadings() ** 2, axis=0) * np.diag(sums.gram)


def _notes(phi: float, fit: Fit, order: np.ndarray, closest: np.ndarray) -> list[str]:
    sources = [fit.sources[index] for index in order]
    causes = {
        f"The threshold phi={phi:g} wiped out {{}}: {EMPTY}. Lower phi.": [
            source.state == "wiped_out" for source in sources
        ],
        f"Nothing set {{}} apart from the others: {EMPTY}. Ask for fewer.": [
            source.state == "merged" for source in sources
        ],
        "Noise alone could have given {}. Ask for fewer components.": [
            (source.strength or WEAK) < WEAK for source in sources
        ],
        f"Each of {{}} correlates above {DUPLICATE} with another source. Ask for fewer.": list(
            closest > DUPLICATE
        ),
    }
    return [
        note.format(f"component{'s' * (sum(hit) > 1)} {', '.join(map(str, np.flatnonzero(hit)))}")
        for note, hit in causes.items()
        if any(hit)
    ]


def signed(fit: Fit) -> Fit:
    """Each source with its largest eigenvalue positive."""
    sources = [
        replace(source, network=source.network.times(-1))
        if source.network.rank and source.network.values[0] < 0
        else source
        for source in fit.sources
    ]
    return replace(fit, sources=sources)


def assemble(
    spec: Locus,
    layout: Layout,
    reduced: Reduced,
    design: Design | None,
    fit: Fit,
    sources: np.ndarray,
    sums: Products,
) -> Result:
    edges, order = layout.columns, _order(sums)
    assert isinstance(edges, Edges)
    summary = figures(spec, reduced, fit, sources, sums)
    found, sources = [fit.sources[index] for index in order], sources[order]
    loadings, ranks = sums.loadings()[:, order], [source.network.rank for source in found]
    eigenvalues = np.zeros((len(found), max(*ranks, 1)))
    coordinates = np.zeros((len(found), edges.nodes, max(*ranks, 1)), np.float32)
    for index, network in enumerate(source.network for source in found):
        largest = np.abs(network.vectors).argmax(axis=1)
        signs = np.sign(network.vectors[np.arange(network.rank), largest])
        eigenvalues[index, : network.rank] = network.values
        coordinates[index, :, : network.rank] = network.vectors.T * signs
    tables: dict[str, Table] = {
        "components": {
            "component": list(range(len(found))),
            "rank": ranks,
            "variance_explained": (
                _explained(sums)[order] / reduced.white.total / edges.count
            ).tolist(),
            "strength": [source.strength for source in found],
            "state": [source.state for source in found],
        },
        "strongest_edges": _strongest(sources, edges),
        "nodes": edges.node_labels() | _node_strengths(eigenvalues, coordinates),
    }
    if design:
        tables["associations"] = design.test(loadings)
        summary["notes"] += design.notes
    return Result(
        arrays={
            "sources": sources,
            "loadings": loadings,
            "ranks": np.array(ranks),
            "eigenvalues": eigenvalues,
            "coordinates": coordinates,
            "column_means": reduced.white.column_means,
        },
        dimensions={
            "sources": ["component", "column"],
            "loadings": ["row", "component"],
            "ranks": ["component"],
            "eigenvalues": ["component", "axis"],
            "coordinates": ["component", "node", "axis"],
            "column_means": ["column"],
        },
        layouts={DATA: layout},
        summary={"components": len(found), "nodes": edges.nodes, "ranks": ranks}
        | {"mixing_change": fit.mixing_change, "source_change": fit.source_change}
        | {"noise": float(np.sqrt(reduced.noise_variance)), "noise_structure": reduced.structure}
        | summary,
        table_columns=tables,
    )


def _strongest(sources: np.ndarray, edges: Edges) -> Table:
    most = min(STRONGEST, edges.count)
    top = np.array([np.argpartition(np.abs(source), -most)[-most:] for source in sources])
    weights = np.take_along_axis(sources, top, axis=1).ravel()
    components = np.repeat(np.arange(len(sources)), most)
    order = np.lexsort([top.ravel(), -np.abs(weights), components])
    order = order[weights[order] != 0]
    labels = edges.labels_of(top.ravel()[order])
    return {"component": components[order].tolist(), **labels, "weight": weights[order].tolist()}


def _node_strengths(eigenvalues: np.ndarray, coordinates: np.ndarray) -> Table:
    """The norm of each node's edges in each source."""
    table = {}
    for index, (values, places) in enumerate(zip(eigenvalues, coordinates, strict=True)):
        squares = places**2 @ values**2 - (places**2 @ values) ** 2
        table[f"component_{index}"] = np.sqrt(np.maximum(squares, 0)).tolist()
    return table
