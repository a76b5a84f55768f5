"""Brain networks."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from unbraid_compute.data.dataset import Dataset
from unbraid_compute.data.triangle import NODES
from unbraid_compute.errors import InvalidInput
from unbraid_compute.model import Model
from unbraid_compute.sources.base import File, Files, PathLike, Source, expand
from unbraid_compute.sources.images import VOLUMES, distinguishing_folders, stem

_OTHER_DATA = (*VOLUMES, ".gii", ".gii.gz", ".bed")
Content = Literal["edges", "matrices", "edge_lists", "time_series"]
Name = Annotated[str, Field(max_length=1_000)]
PerNode = Annotated[list[Name], Field(min_length=2, max_length=NODES)]


class NetworkOptions(Model):
    """How numbers become the edges of a network."""

    content: Content | None = None
    """Subjects x edges, square matrices, lists of node, node and weight, or time x regions. By
    default the shape and the header show which."""
    order: Literal["tril", "triu"] | None = None
    """The order of edges that have no names: "tril" is (1,2), (1,3), (2,3), as in R, MATLAB and
    `np.tril_indices`; "triu" is (1,2), (1,3), (1,4), as in `np.triu_indices` and `squareform`."""
    transpose: bool = False
    """The file is edges x subjects, or regions x time."""
    transform: Literal["fisher", "log1p"] | None = None
    """Fisher's z for correlations, or log(1 + x) for counts. Time series always give Fisher's z."""
    missing: Literal["refuse", "mean", "zero"] = "refuse"
    """What becomes of an edge that is not finite: "mean" is its mean over the other subjects."""
    ids: Annotated[list[Name], Field(max_length=1_000_000)] | None = None
    """The ID of each subject. By default they come from the table, or from the files' names."""
    nodes: PerNode | None = None
    """The name of each node. By default they come from the files or the atlas."""
    networks: PerNode | None = None
    """The network that each node belongs to, by which figures group the nodes."""
    name_column: Name | None = None
    """The atlas's column of node names, if it is not called `name`, `label` or the like."""
    network_column: Name | None = None
    """The atlas's column of networks, if it is not called `network`, `system` or the like."""


class Connectivity(NetworkOptions, Source):
    """Networks: a table of subjects x edges, a stack of matrices, or one file per subject with a
    matrix, an edge list or the time series of regions."""

    kind: Literal["connectivity"] = "connectivity"
    files: Files
    atlas: File | None = None
    """A table with a row for each node, which gives its name and its network."""
    variable: Name | None = None
    """Which array to read, if a file holds several."""
    id: Name | None = None
    """A table's column of subject IDs, if it cannot be told by its name."""
    sheet: Name | None = None
    """The sheet to read, if a workbook has several."""

    file_fields: ClassVar[tuple[str, ...]] = ("files", "atlas")
    suffixes: ClassVar[tuple[str, ...]] = (".edgelist", ".edgelist.gz", ".pconn.nii")

    @classmethod
    def of_paths(cls, paths: list[Path], **options: Any) -> Self:
        paths = [inner for path in paths for inner in _files_in(path)]
        for path in paths:
            name = path.name.lower()
            if name.endswith(_OTHER_DATA) and not name.endswith((".pconn.nii", ".ptseries.nii")):
                raise InvalidInput(
                    f"{path.name} holds images or genotypes, not networks. Give matrices, edge "
                    "lists or the time series of regions."
                )
        if options.get("ids") is None and len({stem(path) for path in paths}) < len(paths):
            options["ids"] = distinguishing_folders(paths)
        return cls(files=paths, **options)

    def read(self) -> Dataset:
        from unbraid_compute.formats.networks.files import read_networks

        return read_networks(self)


def connectivity(
    data: Any,
    *,
    ids: Sequence[Any] | None = None,
    nodes: Sequence[Any] | None = None,
    networks: Sequence[Any] | None = None,
    atlas: PathLike | None = None,
    **options: Any,
) -> Connectivity | Dataset:
    """Networks from a path, a folder, a glob pattern or a list of paths; see `Connectivity`.

    An array, a pandas frame, or a list or dict (by ID) of either gives its dataset at once.
    """
    for name, given in {"ids": ids, "nodes": nodes, "networks": networks}.items():
        if isinstance(given, str | os.PathLike | Mapping):
            raise InvalidInput(f"{name}: a list was expected. A table of nodes goes in `atlas`.")
        options[name] = None if given is None else [str(entry) for entry in given]
    table = expand(atlas)[0] if atlas else None
    first = data[0] if isinstance(data, list | tuple) and data else data
    if isinstance(first, str | os.PathLike):
        return Connectivity.of_paths(expand(data), atlas=table, **options)
    from unbraid_compute.formats.networks.memory import networks_in_memory

    return networks_in_memory(data, NetworkOptions(**options), table)


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir() or path.suffix == ".zarr":
        return [path]
    return sorted(p for p in path.iterdir() if not p.name.startswith(".") and p.suffix != ".json")
