from collections import Counter
from collections.abc import Iterator

from unbraid_compute.report.blocks import Block, Listing
from unbraid_compute.report.components import component_blocks
from unbraid_compute.results.result import Result

LISTED = 10
"""Edges per source on the page. The saved table has more."""


def blocks(result: Result) -> Iterator[Block]:
    yield from (block for block in component_blocks(result) if block.title != "Peaks")
    table, seen, rows = result.table_columns["strongest_edges"], Counter[int](), []
    for row, component in enumerate(table["component"]):
        seen[component] += 1
        if seen[component] <= LISTED:
            rows.append(row)
    yield Listing(
        "Strongest edges",
        "The edges of largest magnitude in each source. sources.csv has all edges.",
        {name: [column[row] for row in rows] for name, column in table.items()},
    )
    if "associations" in result:
        yield Listing(
            "Loadings and covariates",
            "An F test of each covariate given the others, in one linear model per source. q "
            "is p adjusted over the whole table by the Benjamini-Hochberg method.",
            result.table_columns["associations"],
        )
