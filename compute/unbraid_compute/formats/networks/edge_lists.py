"""Lines of node, node and weight, perhaps after a subject. An edge that is not listed is 0."""

import io
import re
import unicodedata
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from unbraid_compute import limits
from unbraid_compute.data import triangle
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.headers import simplified
from unbraid_compute.formats.networks.batch import Batch, as_floats
from unbraid_compute.formats.networks.symmetric import first_difference
from unbraid_compute.formats.numerals import Numbers
from unbraid_compute.formats.records import read_text
from unbraid_compute.formats.tables import TEXT, Table

ENDS = (
    *(("source", "target"), ("from", "to"), ("nodea", "nodeb"), ("i", "j")),
    *((f"{word}1", f"{word}2") for word in ("node", "roi", "region")),
)
"""Headers of the two columns of nodes, as `simplified` gives them."""


@dataclass(frozen=True)
class ListColumns:
    ends: list[int]
    weight: int | None
    subject: int | None


def plain_list(path: Path) -> Table | None:
    """A long list with nothing in it but numbers, as programs write them, parsed in one go."""
    text = read_text(path).strip()
    first = re.match(r"\d+([ \t,])\d+\1[-+.\deE]+\r?\n", text)
    if not first:
        return None
    try:
        values = np.loadtxt(io.StringIO(text), delimiter=first[1], comments=None, ndmin=2)
    except ValueError:
        return None
    if len(values) != text.count("\n") + 1 or len(values) < 100:
        return None
    given = Numbers(values, np.zeros(values.shape, bool), {})
    cells = np.zeros(values.shape, TEXT)
    return Table(path.name, None, cells, range(1, len(values) + 1), [], given)


def list_columns(table: Table, subject: int | None) -> ListColumns | None:
    """Which column is which, if the table looks like an edge list."""
    header = [simplified(name) for name in table.names or []]
    ends = [header.index(name) for pair in ENDS if {*pair} <= {*header} for name in pair][:2]
    labelling = [c for c in table.labelling_columns() if c not in ends]
    if subject is None:
        subject = next((c for c in labelling if header[c] and _repeats(table, [c])), None)
    columns = table.others(subject, *labelling)
    if not ends and len(columns) > 4:
        return None
    columns = [
        c for c in columns if table.is_text[c] or not np.isnan(table.parsed.values[:, c]).all()
    ]
    labels = [column for column in columns if _is_label(table, column)]
    if not ends and len(labels) > 2 and len(columns) == 4:
        # The two ends of edges are drawn from the same names.
        ends = next(
            ([a, b] for a, b in combinations(labels, 2) if {*table.text(a)} & {*table.text(b)}), []
        )
    if len(ends := ends or labels[:2]) < 2:
        return None
    if (
        subject is None
        and columns[0] in labels
        and columns[0] < min(ends)
        and _repeats(table, ends)
    ):
        subject = columns[0]
    numeric = [c for c in columns if c not in (*ends, subject) and not table.is_text[c]]
    if "weight" in header:
        numeric = [header.index("weight")]
    elif len(numeric) > 1 or (not numeric and not header and len(columns) > 2 and subject is None):
        return None
    return ListColumns(ends, numeric[0] if numeric else None, subject)


def _repeats(table: Table, columns: list[int]) -> bool:
    return len(set(zip(*map(table.text, columns), strict=True))) < table.shape[0]


def _is_label(table: Table, column: int) -> bool:
    values = table.parsed.values[:, column]
    return bool(table.is_text[column] or np.all((values >= 0) & (values == np.round(values))))


def _labels(table: Table, columns: list[int]) -> tuple[np.ndarray, list[str]]:
    """The distinct labels of these columns, and each cell's place among them."""
    cells = table.cells[:, columns]
    if table.is_text[columns].any():
        for row, index in np.argwhere(cells == "")[:1]:
            table.refuse(row, columns[index], "is empty, where a name is needed")
        codes, names = pd.factorize(cells.astype(object).ravel())
        merged, names = pd.factorize(
            np.array([unicodedata.normalize("NFKC", n) for n in names], object)
        )
        _refuse_misspelling(list(names), np.bincount(merged[codes]), table.name)
        return merged[codes].reshape(cells.shape), list(names)
    numbers, codes = np.unique(table.numbers(columns, missing=False), return_inverse=True)
    return codes.reshape(cells.shape), [f"{number:.0f}" for number in numbers]


def _refuse_misspelling(nodes: list[str], uses: np.ndarray, name: str) -> None:
    """An atlas may have both MO and mo, but a spelling that is used only once is a slip."""
    first: dict[str, int] = {}
    for index, node in enumerate(nodes):
        other = first.setdefault(node.casefold().rstrip("."), index)
        if other != index and min(uses[index], uses[other]) == 1:
            raise InvalidInput(
                f"{name} has the nodes {nodes[other]!r} and {node!r}. Spell them alike if they "
                "are one, and otherwise rename one."
            )


def of_edge_list(table: Table, columns: ListColumns) -> Batch:
    ends, nodes = _labels(table, columns.ends)
    triangle.check_size(len(nodes), table.name)
    weights = (
        np.ones(len(ends)) if columns.weight is None else table.numbers([columns.weight])[:, 0]
    )
    rows, ids = np.zeros(len(ends), int), None
    if columns.subject is not None:
        rows, found = pd.factorize(np.array(table.text(columns.subject), object))
        ids = list(found)
    shape = len(ids or [0]), triangle.edge_count(len(nodes))
    limits.check_decoded_size(table.name, 8 * shape[0] * shape[1])

    lines = np.flatnonzero(ends[:, 0] != ends[:, 1])
    places, weights = (rows[lines], triangle.position(*ends[lines].T)), weights[lines]
    edges = np.zeros(shape)
    edges[places] = weights
    if (odd := first_difference(weights, edges[places])) is not None:
        one, other = (nodes[end] for end in ends[lines[odd]])
        raise InvalidInput(
            f"{table.name}, line {table.lines[lines[odd]]}: the edge between {one} and {other} "
            f"has weight {weights[odd]:g} here and {edges[places][odd]:g} further down. Networks "
            "must be undirected, with one weight for each edge."
        )
    return Batch(table.name, "edge_lists", as_floats(edges), nodes, ids, table.notes)
