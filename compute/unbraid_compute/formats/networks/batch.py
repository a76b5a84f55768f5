"""The networks of some subjects, and how several such batches come to share their nodes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from unbraid_compute import limits, tasks
from unbraid_compute.data import triangle
from unbraid_compute.data.columns.edges import Edges
from unbraid_compute.data.listing import listed
from unbraid_compute.data.matrix import Stacked
from unbraid_compute.errors import InvalidInput
from unbraid_compute.sources.connectivity import Content, NetworkOptions


@dataclass(frozen=True)
class Batch:
    name: str
    """Its file, or the first of its files, for messages."""
    content: Content
    values: Stacked
    """(subjects x edges)"""
    nodes: list[str] | None = None
    ids: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    order_assumed: bool = False

    @property
    def size(self) -> int:
        return triangle.require_nodes(self.values.shape[1], self.name)


def as_floats(values: np.ndarray) -> Stacked:
    dtype = np.result_type(values.dtype, np.float32)
    return Stacked([np.ascontiguousarray(np.atleast_2d(values), dtype)])


def mended(batch: Batch, options: NetworkOptions) -> Batch:
    """With the transform applied, and with NaN for what is missing, unless that is refused."""
    values = np.asarray(batch.values)
    if options.transform and batch.content != "time_series":
        fisher = options.transform == "fisher"
        if (outside := np.abs(values) > 1 + 1e-6 if fisher else values < 0).any():
            takes = "correlations" if fisher else "weights that are not negative"
            raise InvalidInput(
                f"transform: it takes {takes}, but {_first(batch, values, outside)}."
            )
        with np.errstate(all="ignore"):
            values = np.arctanh(values) if fisher else np.log1p(values)
    if not (gaps := ~np.isfinite(values)).any():
        return replace(batch, values=Stacked([values]))
    if options.missing == "refuse":
        cause = " A region is constant, has gaps or repeats another." * (
            batch.content == "time_series"
        )
        raise InvalidInput(
            f"{_first(batch, values, gaps)}.{cause} Leave the subject out, or set `missing` to "
            "mean or zero."
        )
    filled = np.where(gaps, 0 if options.missing == "zero" else np.nan, values)
    counts = batch.counts + Counter(missing_values=int(gaps.sum()))
    return replace(batch, values=Stacked([filled]), counts=counts)


def _first(batch: Batch, values: np.ndarray, where: np.ndarray) -> str:
    row, edge = divmod(int(where.argmax()), values.shape[1])
    nodes = batch.nodes or [str(node + 1) for node in range(batch.size)]
    ends = Edges(count=values.shape[1], names=nodes).labels_of(np.array([edge]))
    whose = f" of subject {batch.ids[row] if batch.ids else row + 1}" * (len(values) > 1)
    return (
        f"{batch.name} has {values[row, edge]:.6g} between nodes {ends['node_a'][0]} and "
        f"{ends['node_b'][0]}{whose}"
    )


def combine(batches: Sequence[Batch]) -> Batch:
    """A driver. Named nodes are matched by name."""
    first = batches[0]
    for other in batches:
        _check_alike(first, other)
    nodes = _all_nodes(batches) if first.content == "edge_lists" else first.nodes
    parts = [batch.values for batch in batches]
    if nodes and any(batch.nodes != nodes for batch in batches):
        parts = tasks.map("align", partial(_onto, nodes), batches)
    ids = [own for batch in batches for own in batch.ids or []]
    return replace(
        first,
        values=Stacked(parts),
        nodes=nodes,
        ids=ids if all(batch.ids for batch in batches) else None,
        counts=sum((batch.counts for batch in batches), Counter[str]()),
    )


def _check_alike(first: Batch, other: Batch) -> None:
    if other.content != first.content:
        raise InvalidInput(
            f"{first.name} looks like {first.content} and {other.name} like {other.content}. Give "
            "files of one kind, or say which they are with `content`."
        )
    if first.content == "edge_lists":
        return
    if other.size != first.size:
        hint = " If rows are regions, set `transpose`." * (first.content == "time_series")
        raise InvalidInput(
            f"{other.name} has {other.size} nodes, but {first.name} has {first.size}. All "
            f"subjects must have the same nodes.{hint}"
        )
    if odd := sorted(set(first.nodes or []) ^ set(other.nodes or [])):
        raise InvalidInput(
            f"{first.name} and {other.name} name their nodes differently: only one has "
            f"{listed(odd)}. All subjects must have the same nodes."
        )


def _all_nodes(batches: Sequence[Batch]) -> list[str]:
    nodes = list(dict.fromkeys(node for batch in batches for node in batch.nodes or []))
    triangle.check_size(len(nodes), "Together, the input")
    return sorted(nodes, key=int) if all(map(str.isdecimal, nodes)) else nodes


def with_lone_nodes(batch: Batch, stated: int | None) -> Batch:
    """A driver. Edge lists leave out a node without edges, but a count from 0 or 1 shows it.

    `stated` is the number of nodes, where a list of their names or an atlas gives it.
    """
    seen = batch.nodes or []
    if batch.content != "edge_lists" or stated == len(seen) or not all(map(str.isdecimal, seen)):
        return batch
    first, last = int(seen[0]), int(seen[-1])
    if stated and ((first == 0 and last < stated) or (first > 0 and last == stated)):
        counted = range(bool(first), stated + bool(first))
    elif not stated and first < 2 and len(seen) <= last - first < 1.25 * len(seen):
        counted = range(first, last + 1)
    else:
        return batch
    triangle.check_size(len(counted), batch.name)
    nodes = [str(number) for number in counted]
    parts = [replace(batch, values=Stacked([part])) for part in batch.values.parts]
    note = (
        f"These nodes have no edge in any subject: {listed(sorted({*nodes} - {*seen}, key=int))}."
    )
    values = Stacked(tasks.map("align", partial(_onto, nodes), parts))
    return replace(batch, values=values, nodes=nodes, notes=[*batch.notes, note])


def _onto(nodes: list[str], batch: Batch) -> Stacked:
    values, count = np.asarray(batch.values), triangle.edge_count(len(nodes))
    limits.check_decoded_size(batch.name, len(values) * count * values.itemsize)
    own = Edges(count=values.shape[1], names=batch.nodes)
    aligned = np.zeros((len(values), count), values.dtype)
    aligned[:, own.locate(Edges(count=count, names=nodes))] = values
    return Stacked([aligned])
