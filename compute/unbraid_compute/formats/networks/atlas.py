"""A table of nodes: their names, and the networks that they belong to."""

from dataclasses import dataclass
from pathlib import Path

from unbraid_compute.data.listing import listed
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.headers import simplified
from unbraid_compute.formats.tables import Table, read_table
from unbraid_compute.sources.connectivity import NetworkOptions

NAMES = ("name", "nodename", "roiname", "regionname", "label", "abbreviation", "node", "region")
NETWORKS = ("network", "networklabel", "networkname", "system", "community", "module", "lobe")
"""Headers of those columns, as `simplified` gives them. The earlier wins."""


@dataclass(frozen=True)
class Nodes:
    names: list[str] | None
    networks: list[str] | None


def read_atlas(path: Path, options: NetworkOptions, known: list[str] | None, count: int) -> Nodes:
    """The `count` nodes of the data, which calls them `known` or has no names for them."""
    table = _open(path, count)
    rows = _rows(table, known, count)
    text = [column for column in table.others() if table.is_text[column]]
    distinct = [c for c in text if len(set(table.text(c))) == table.shape[0]]
    name = _column(table, options.name_column, "name_column", NAMES)
    network = _column(table, options.network_column, "network_column", NETWORKS)
    if name is None or (name not in distinct and not options.name_column):
        name = next((column for column in distinct if column != network), None)
    if network is None and len(repeating := [c for c in text if c not in distinct]) == 1:
        network = repeating[0] if repeating[0] != name and not table.names else None
    if name is None and network is None:
        raise InvalidInput(
            f"atlas: no column of {table.name} looks like names or networks. Choose them with "
            "`name_column` and `network_column`."
        )

    def cells(column: int | None) -> list[str] | None:
        return None if column is None else table.cells[rows, column].tolist()

    return Nodes(cells(name) or known, cells(network))


def atlas_length(path: Path, count: int) -> int:
    return _open(path, count).shape[0]


def _open(path: Path, count: int) -> Table:
    """A list of `count` names has no header, though its first line could pass for one."""
    table = read_table(path)
    titled = any(simplified(name) in NAMES + NETWORKS for name in table.names or [])
    return table if titled or table.shape[0] != count - 1 else read_table(path, header=False)


def _column(table: Table, stated: str | None, field: str, usual: tuple[str, ...]) -> int | None:
    if stated:
        return table.find(stated, field)
    names = [simplified(name) for name in table.names or []]
    return next((names.index(name) for name in usual if name in names), None)


def _rows(table: Table, known: list[str] | None, count: int) -> list[int]:
    """Named nodes are looked up. Those that are only counted pair with the rows in order."""
    counted = not known or len({name.rstrip("0123456789") for name in known}) == 1
    for column in table.others() if known else []:
        row = {cell: index for index, cell in enumerate(table.text(column))}
        # Numbers could match by chance, one apart, unless all of them do.
        whole = table.is_text[column] or len(row) == count
        if whole and len(row) == table.shape[0] and row.keys() >= set(known or []):
            return [row[name] for name in known or []]
    if not counted:
        raise InvalidInput(
            f"atlas: no column of {table.name} has all the data's node names, such as "
            f"{listed(known or [], 3)}. Use the same names, or give `nodes` and `networks`."
        )
    if table.shape[0] != count:
        raise InvalidInput(
            f"atlas: {table.name} has {table.shape[0]} rows, but the networks have {count} nodes. "
            "Give it one row for each node, in their order."
        )
    return list(range(count))
