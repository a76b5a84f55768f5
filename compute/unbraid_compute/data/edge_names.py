"""Finding a network in the names of a table's columns, such as `FAG.FAD` or `L_V1--R_V1`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_letters

import numpy as np

from unbraid_compute.data.triangle import edge_count, position

SEPARATORS = ("<->", "->", "--", "__", "_to_", " to ", " - ", *"-._~:|/,;x ")
BRACKETS = str.maketrans("", "", "()[]'")


@dataclass(frozen=True)
class NamedEdges:
    nodes: list[str]
    columns: np.ndarray
    """The columns that name a pair of nodes."""
    ends: np.ndarray
    """(2 x columns): those nodes. A pair may come in both directions, or be a node with itself."""

    def edge_columns(self) -> np.ndarray:
        """For each edge in order its first column, or -1 if it has none."""
        found = np.full(edge_count(len(self.nodes)), -1)
        proper = self.ends[0] != self.ends[1]
        edges, first = np.unique(position(*self.ends[:, proper]), return_index=True)
        found[edges] = self.columns[proper][first]
        return found


def find_edges(names: Sequence[str]) -> NamedEdges | None:
    """The network that most columns belong to, if they name most of its edges."""
    readings = [_read(names, separator) for separator in SEPARATORS]
    for prefix in sorted(
        {name.removesuffix(name.lstrip(ascii_letters)) for name in _probes(names)}
    ):
        # As in edge_1_2, or the X1.2 that R makes of 1.2.
        bare = [
            name[len(prefix) :].lstrip("_.- ").translate(BRACKETS)
            if name.startswith(prefix)
            else ""
            for name in names
        ]
        readings += [_read(bare, separator) for separator in SEPARATORS]
    dense = [found for found in readings if found and _is_dense(found)]
    return max(dense, key=lambda found: (len(found.columns), -len(found.nodes)), default=None)


def _probes(names: Sequence[str]) -> Sequence[str]:
    """Names of which one is an edge's, whichever side the covariates are on."""
    return [*names[:1], *names[len(names) // 2 :][:1], *names[-1:]]


def _is_dense(found: NamedEdges) -> bool:
    """Regions called L_V1, R_V1, L_V2, ... split too, but into two thirds of all pairs at most."""
    return len(found.nodes) > 2 and bool(np.mean(found.edge_columns() >= 0) > 0.7)


def _splits(name: str, separator: str) -> list[tuple[str, str]]:
    parts = name.split(separator)
    halves = (
        (separator.join(parts[:cut]).strip(), separator.join(parts[cut:]).strip())
        for cut in range(1, min(len(parts), 24))
    )
    return [pair for pair in halves if all(pair)]


def _read(names: Sequence[str], separator: str) -> NamedEdges | None:
    """Node names may hold the separator too, so a name is cut where both halves are commonest."""
    if not any(separator in name for name in _probes(names)):
        return None
    options = [_splits(name, separator) for name in names]
    seen = Counter(half for splits in options for pair in splits for half in pair)
    pairs = {
        column: max(splits, key=lambda pair: min(seen[pair[0]], seen[pair[1]]))
        for column, splits in enumerate(options)
        if splits
    }
    # A covariate such as mean_fd splits too, but its halves are in few other names.
    degree = Counter(half for pair in pairs.values() for half in pair)
    least = max(2, max(degree.values(), default=0) / 4)
    pairs = {
        column: pair
        for column, pair in pairs.items()
        if min(map(degree.__getitem__, pair)) >= least
    }
    nodes = list(dict.fromkeys(half for pair in pairs.values() for half in pair))
    if not pairs or edge_count(len(nodes)) > 2 * len(pairs):
        return None
    if all(node.isdecimal() for node in nodes):
        nodes.sort(key=int)
    elif len(pairs) > 1 and next(iter(pairs.values()))[0] not in [
        p[0] for p in [*pairs.values()][1:]
    ]:
        nodes[:2] = nodes[1::-1]  # The later node comes first in each name: B.A, C.A, C.B, ...
    index = {node: place for place, node in enumerate(nodes)}
    ends = np.array([[index[half] for half in pair] for pair in pairs.values()]).T
    return NamedEdges(nodes, np.array(list(pairs)), ends)
