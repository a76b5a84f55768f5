"""What an array of numbers holds, told by its shape and its labels."""

from collections import Counter
from dataclasses import dataclass, field, replace
from math import isqrt

import numpy as np

from unbraid_compute.data import triangle
from unbraid_compute.data.edge_names import NamedEdges, find_edges
from unbraid_compute.data.listing import listed
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.networks.batch import Batch, as_floats
from unbraid_compute.formats.networks.symmetric import first_difference, symmetric_edges
from unbraid_compute.sources.connectivity import NetworkOptions
from unbraid_compute.tasks import checkpoint

FEWEST_VOLUMES = 5


@dataclass(frozen=True)
class Labelled:
    name: str
    values: np.ndarray
    rows: list[str] | None = None
    columns: list[str] | None = None
    notes: list[str] = field(default_factory=list)


def interpret(given: Labelled, options: NetworkOptions, alone: bool) -> Batch:
    """`alone` says that there are no other inputs, so that a rectangle is subjects x edges."""
    values, content = given.values, options.content
    if values.ndim > 2:
        values = values.squeeze()
    if values.ndim > 3 or not values.size or not values.ndim:
        raise InvalidInput(f"{given.name} has shape {values.shape}, which holds no networks.")
    if values.ndim == 3:
        return _of_cube(replace(given, values=values), options)
    if values.ndim == 1 or values.shape[1] == 1:
        return _of_edges(Labelled(given.name, values.reshape(1, -1), notes=given.notes), options)
    given = replace(given, values=values)
    if options.transpose:
        given = replace(given, values=values.T, rows=given.columns, columns=given.rows)
    if content in (None, "edges") and (named := find_edges(given.columns or [])):
        return of_named_edges(given, named)
    square = values.shape[0] == values.shape[1]
    if content == "matrices" or (content is None and square and not _is_table(given, alone)):
        return _of_matrix(given)
    if content == "edges" or (content is None and (alone or len(given.values) == 1)):
        return _of_edges(given, options)
    if content == "edge_lists":
        raise InvalidInput(f"{given.name} is no edge list: give lines of node, node and weight.")
    return _of_series(given)


def _is_table(given: Labelled, alone: bool) -> bool:
    """A study may happen to have as many subjects as edges."""
    return alone and bool(triangle.node_count(len(given.values))) and not _symmetric(given.values)


def _symmetric(matrix: np.ndarray) -> bool:
    try:
        symmetric_edges(matrix, "")
    except InvalidInput:
        return False
    return True


def _names(labels: list[str] | None, name: str) -> list[str] | None:
    if repeated := [label for label, times in Counter(labels).items() if times > 1]:
        raise InvalidInput(f"{name} has several nodes named {listed(repeated)}. Rename them.")
    return labels


def _of_matrix(given: Labelled) -> Batch:
    matrix, nodes = given.values, _names(given.columns or given.rows, given.name)
    if matrix.shape[0] != matrix.shape[1]:
        raise InvalidInput(f"{given.name} has shape {matrix.shape}, so it is no square matrix.")
    triangle.check_size(len(matrix), given.name)
    if given.rows and nodes and set(given.rows) == set(nodes):
        place = {node: row for row, node in enumerate(given.rows)}
        matrix = matrix[[place[node] for node in nodes]]
    edges = as_floats(symmetric_edges(matrix, given.name))
    return Batch(given.name, "matrices", edges, nodes, notes=given.notes)


def subject_axis(shape: tuple[int, ...], name: str) -> int | None:
    """Of a stack of matrices; None for a cube, which only its values can tell."""
    odd = [axis for axis in range(3) if shape[axis - 1] == shape[axis - 2]]
    if not odd:
        raise InvalidInput(
            f"{name} has shape {shape}, but a stack of matrices has two axes of equal length. For "
            "subjects x time x regions, set `content` to time_series."
        )
    return odd[0] if len(odd) == 1 else None


def _of_cube(given: Labelled, options: NetworkOptions) -> Batch:
    values, name = given.values, given.name
    if options.content != "time_series":
        axis = subject_axis(values.shape, name)
        if axis is None:
            axis = next(
                (a for a in (0, 2, 1) if all(map(_symmetric, np.moveaxis(values, a, 0)))), 0
            )
        return replace(of_stack(np.moveaxis(values, axis, 0), name), notes=given.notes)
    runs = [
        _of_series(Labelled(f"Subject {index + 1} of {name}", run.T if options.transpose else run))
        for index, run in enumerate(values)
    ]
    edges = as_floats(np.vstack([np.asarray(run.values) for run in runs]))
    counts = sum((run.counts for run in runs), Counter[str]())
    return Batch(name, "time_series", edges, notes=[*given.notes, *runs[0].notes], counts=counts)


def of_stack(stack: np.ndarray, name: str, skipped: int = 0) -> Batch:
    """Subjects x nodes x nodes, which follow `skipped` other subjects."""
    triangle.check_size(stack.shape[1], name)
    shape = len(stack), triangle.edge_count(stack.shape[1])
    edges = np.empty(shape, np.result_type(stack.dtype, np.float32))
    for index, matrix in enumerate(stack):
        checkpoint()
        edges[index] = symmetric_edges(matrix, f"Matrix {skipped + index + 1} of {name}")
    return Batch(name, "matrices", as_floats(edges))


def _of_series(given: Labelled) -> Batch:
    kept = ~np.isnan(given.values).all(axis=1)
    series, regions = given.values[kept].astype(float), given.values.shape[1]
    triangle.check_size(regions, given.name)
    if len(series) < FEWEST_VOLUMES:
        raise InvalidInput(f"{given.name} has {len(series)} time points, too few to correlate.")
    with np.errstate(all="ignore"):
        series -= series[0].copy()  # A constant region becomes exactly 0.
        correlations = triangle.to_edges(np.corrcoef(series, rowvar=False))
        edges = np.where(np.abs(correlations) < 1 - 1e-12, np.arctanh(correlations), np.nan)
    note = (
        f"{given.name} was read as {len(kept)} time points x {regions} regions. Edges are "
        "Fisher's z of the correlations between regions."
    )
    return Batch(
        given.name,
        "time_series",
        as_floats(edges),
        _names(given.columns, given.name),
        notes=[*given.notes, note],
        counts=Counter(censored_volumes=int(np.sum(~kept))),
    )


def of_named_edges(given: Labelled, named: NamedEdges) -> Batch:
    triangle.check_size(len(named.nodes), given.name)
    values, columns, found = given.values, given.columns or [], named.edge_columns()
    proper = named.ends[0] != named.ends[1]
    twins = np.array([named.columns[proper], found[triangle.position(*named.ends[:, proper])]])
    for twin, first in twins[:, twins[0] != twins[1]].T:
        if first_difference(values[:, twin], values[:, first]) is not None:
            raise InvalidInput(
                f"{given.name}: {columns[first]} and {columns[twin]} are the same edge, but their "
                "values differ. Networks must be undirected, with one kind of weight."
            )
    notes = list(given.notes)
    if others := np.delete(np.array(columns, object), named.columns).tolist():
        notes.append(left_out(others))
    if absent := int(np.sum(found < 0)):
        notes.append(f"{absent:,} edges have no column in {given.name}, and were set to 0.")
    edges = as_floats(np.where(found < 0, 0, values[:, found]))
    return Batch(given.name, "edges", edges, named.nodes, given.rows, notes)


def left_out(columns: list[str]) -> str:
    return f"These columns are not part of the network, and were left out: {listed(columns)}."


def _of_edges(given: Labelled, options: NetworkOptions) -> Batch:
    values, name, notes = given.values, given.name, list(given.notes)
    side, nodes = isqrt(values.shape[1]), triangle.node_count(values.shape[1])
    if side**2 == values.shape[1] and (not nodes or _symmetric(values[0].reshape(side, side))):
        whole = of_stack(values.reshape(-1, side, side), name)
        return replace(whole, content="edges", ids=given.rows, notes=notes)
    if not nodes and len(values) > values.shape[1] and triangle.node_count(len(values)):
        raise InvalidInput(f"{name} has shape {values.shape}. If rows are edges, set `transpose`.")
    nodes = triangle.require_nodes(values.shape[1], name)
    if options.order == "triu":
        diagonal = np.cumsum([0, *range(nodes - 1, 1, -1)])
    else:
        diagonal = np.cumsum(range(1, nodes)) - 1
    if _is_diagonal(values, diagonal):
        values, nodes = np.delete(values, diagonal, axis=1), nodes - 1
        notes.append(f"The rows of {name} include the diagonal, which was left out.")
    if options.order == "triu":
        values = values[:, triangle.from_upper_rows(nodes)]
    edges = as_floats(values)
    return Batch(name, "edges", edges, None, given.rows, notes, order_assumed=not options.order)


def _is_diagonal(values: np.ndarray, columns: np.ndarray) -> bool:
    """A triangle with its diagonal has the length of one without it that has one more node."""
    own = np.nan_to_num(values[:, columns], posinf=0)
    if len(columns) < 4 or not np.allclose(own, own[0, 0], rtol=1e-5, atol=0):
        return False
    others = np.nan_to_num(np.delete(values[:8], columns, axis=1), posinf=0)
    return bool(np.mean(np.isclose(others, own[0, 0], rtol=1e-5, atol=0)) < 0.1)
