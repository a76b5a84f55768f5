"""What the layouts of a job's inputs say of its network and its covariates."""

import re
from dataclasses import dataclass

import numpy as np

from unbraid_compute.data.columns.edges import Edges
from unbraid_compute.data.columns.variables import Variables
from unbraid_compute.data.dataset import Dataset, Inputs
from unbraid_compute.data.edge_names import find_edges
from unbraid_compute.data.join import Join, join_rows
from unbraid_compute.data.triangle import require_nodes
from unbraid_compute.errors import InvalidInput

_NUMBERED = re.compile(r"(v|x|e|edge|col|column)?[_. ]?\d+", re.IGNORECASE)
"""What R, pandas and people call columns that have no names."""


@dataclass(frozen=True)
class NetworkColumns:
    edges: Edges
    columns: np.ndarray | None = None
    """Where each edge is in a plain table whose header names them."""


def network_of(dataset: Dataset) -> NetworkColumns:
    columns = dataset.columns
    if isinstance(columns, Edges):
        return NetworkColumns(columns)
    if not isinstance(columns, Variables) or dataset.rows.kind == "time":
        raise InvalidInput(
            f"data: LOCUS takes subjects x edges, not {dataset.rows.kind} x {columns.kind}. "
            "Read the networks with connectivity()."
        )
    if named := find_edges(columns.names or []):
        found = named.edge_columns()
        if found.min() < 0 or len(found) != len(named.columns):
            raise InvalidInput("data: some edges are absent or repeated. Use connectivity().")
        return NetworkColumns(Edges(count=len(found), names=named.nodes), found)
    columns.require_numbers()
    require_nodes(columns.count, "data")
    if other := [name for name in columns.names or [] if not _NUMBERED.fullmatch(name)]:
        raise InvalidInput(
            f"data: it is a table of variables such as {other[0]}, which name no pairs of nodes. "
            "If they are edges, read them with connectivity()."
        )
    return NetworkColumns(Edges(count=columns.count, order_assumed=True))


@dataclass(frozen=True)
class Covariates:
    join: Join
    columns: dict[str, int]
    """The position of each covariate, by name."""
    levels: dict[str, list[str]]
    removed: list[str]
    """The covariates that are also confounds, and so not in `columns`."""


def covariates_of(inputs: Inputs) -> Covariates | None:
    """The columns to test loadings against. The table may be the one that holds the edges."""
    if (dataset := inputs.extras.get("covariates")) is None:
        return None
    variables = dataset.columns
    if not isinstance(variables, Variables):
        raise InvalidInput(f"covariates: a table was expected, not {variables.kind}.")
    names = variables.names or [f"covariate_{index}" for index in range(variables.count)]
    named = find_edges(names)
    same = named and set(named.nodes) == set(network_of(inputs.only).edges.names or [])
    edges = set(named.columns.tolist()) if named and same else set()
    columns = {name: index for index, name in enumerate(names) if index not in edges}
    if not columns:
        raise InvalidInput("covariates: the table has no columns but the edges.")
    confounds = inputs.extras.get("confounds")
    removed = [
        name
        for name in columns
        if confounds and name in (getattr(confounds.columns, "names", None) or [])
    ]
    columns = {name: index for name, index in columns.items() if name not in removed}
    if not columns:
        raise InvalidInput(
            "covariates: every column is also among the confounds, so none is left to test. "
            "Choose the confounds with table(..., columns=[...])."
        )
    join = join_rows({"data": inputs.only.rows, "covariates": dataset.rows})
    terms = sum(len(variables.levels.get(name, "..")) - 1 for name in columns)
    if terms + 2 > join.rows.count:
        raise InvalidInput(
            f"covariates: {len(columns)} columns make {terms} terms, which {join.rows.count} "
            "subjects cannot test. Choose fewer with table(..., columns=[...])."
        )
    return Covariates(join, columns, variables.levels, removed)
