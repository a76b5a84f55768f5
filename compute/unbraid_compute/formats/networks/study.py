"""Batches of networks as one dataset."""

from functools import partial
from pathlib import Path

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.columns.edges import Edges
from unbraid_compute.data.dataset import Dataset, Layout
from unbraid_compute.data.matrix import Stacked
from unbraid_compute.data.rows import Rows
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.networks.atlas import Nodes, atlas_length, read_atlas
from unbraid_compute.formats.networks.batch import Batch, combine, with_lone_nodes
from unbraid_compute.sources.connectivity import NetworkOptions


def as_dataset(batches: list[Batch], options: NetworkOptions, atlas: Path | None) -> Dataset:
    """A driver."""
    whole, stated = combine(batches), len(options.nodes or options.networks or []) or None
    if atlas and whole.content == "edge_lists":
        stated = tasks.call("read", atlas_length, atlas, whole.size)
    whole = with_lone_nodes(whole, stated)
    values, notes = whole.values, list(whole.notes)
    if censored := whole.counts["censored_volumes"]:
        notes.append(f"{censored:,} time points without any value were left out.")
    if missing := whole.counts["missing_values"]:
        filling = "0" if options.missing == "zero" else "their edge's mean"
        notes.append(f"{missing:,} values that are not finite were set to {filling}.")
        values = _fill_with_means(values) if options.missing == "mean" else values

    ids = options.ids or whole.ids
    if ids and len(ids) != values.shape[0]:
        raise InvalidInput(f"ids: there are {len(ids)} IDs for {values.shape[0]} subjects.")
    if atlas:
        nodes = tasks.call("read", read_atlas, atlas, options, whole.nodes, whole.size)
    else:
        nodes = Nodes(whole.nodes, None)
    names, networks = options.nodes or nodes.names, options.networks or nodes.networks
    if options.nodes and whole.nodes and set(options.nodes) == set(whole.nodes):
        # The same names in another order label the networks; they do not rename the nodes.
        names = whole.nodes
        if options.networks and len(options.networks) == len(options.nodes):
            own = dict(zip(options.nodes, options.networks, strict=True))
            networks = [own[name] for name in names]
    edges = Edges(
        count=values.shape[1], names=names, networks=networks, order_assumed=whole.order_assumed
    )
    rows = Rows(kind="subjects", count=values.shape[0], ids=ids)
    return Dataset(values, Layout(rows=rows, columns=edges, notes=notes, counts=dict(whole.counts)))


def _fill_with_means(values: Stacked) -> Stacked:
    parts = [Stacked([part]) for part in values.parts]
    means = tasks.call("fill", _means, values)
    return Stacked(tasks.map("fill", partial(_fill, means), parts))


def _means(values: Stacked) -> np.ndarray:
    """0 for an edge that no subject has."""
    sums, counts = np.zeros((2, values.shape[1]))
    for part in values.parts:
        tasks.checkpoint()
        own = np.asarray(part)
        sums += np.nansum(own, axis=0, dtype=float)
        counts += np.sum(~np.isnan(own), axis=0)
    return sums / np.maximum(counts, 1)


def _fill(means: np.ndarray, part: Stacked) -> Stacked:
    values = np.asarray(part)
    return Stacked([np.where(np.isnan(values), means.astype(values.dtype), values)])
