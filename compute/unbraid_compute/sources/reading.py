"""From whatever users pass as data to sources and datasets."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from unbraid_compute import sources
from unbraid_compute.data.dataset import Dataset
from unbraid_compute.errors import InvalidInput
from unbraid_compute.results.result import DATA
from unbraid_compute.sources.base import Source, expand
from unbraid_compute.sources.connectivity import connectivity
from unbraid_compute.sources.images import PAIRS, Images, images
from unbraid_compute.sources.lattice import lattice
from unbraid_compute.sources.memory import is_frame, is_image
from unbraid_compute.sources.table import table
from unbraid_compute.sources.tensors import Tensors, in_dtifit_order, tensors

_STACKS: dict[str | None, Callable[[Any], Source | Dataset]] = {
    "connectivity": connectivity,
    "lattice": lattice,
}
"""What reads an array of three dimensions, by the kind of source that is expected."""


def source_for(name: str) -> type[Source]:
    """The source that reads a file of this name."""
    known = {suffix: source for source in sources.SOURCES.values() for suffix in source.suffixes}
    known |= dict.fromkeys(PAIRS, Images)
    for suffix in sorted(known, key=len, reverse=True):
        if name.lower().endswith(suffix):
            return known[suffix]
    raise InvalidInput(f"{name} has none of the known endings: {', '.join(sorted(known))}.")


def reader_of(paths: list[Path], kind: str | None = None) -> type[Source]:
    """The source of this kind, or else the one that the files' names call for."""
    if not kind:
        return Tensors if in_dtifit_order(paths) else source_for(paths[0].name)
    if kind not in sources.SOURCES:
        raise InvalidInput(f"kind: {kind!r} is none of {', '.join(sources.SOURCES)}.")
    return sources.SOURCES[kind]


def describe(data: Any, kind: str | None = None) -> Source | Dataset:
    """A source for what is on disk, and a dataset for what is in memory.

    `kind`, a method's `Spec.source`, is what bare paths and stacks of matrices are read as. A
    source or a dataset stays what it is.
    """
    if isinstance(data, Dataset):
        return data
    if isinstance(data, Source):
        return data.checked()
    if is_frame(data):
        return connectivity(data) if kind == "connectivity" else table(data)
    first = data[0] if isinstance(data, list | tuple) and data else data
    if is_image(first):
        return images(data)
    if isinstance(first, str | os.PathLike):
        paths: list[Path] = expand(data)
        return reader_of(paths, kind).of_paths(paths).checked()
    shape = getattr(data, "shape", None) or (0, *getattr(first, "shape", ()))
    if len(shape) == 3 and kind in _STACKS:
        return _STACKS[kind](data)
    if shape[1:] == (3, 3):
        return tensors(data)
    return Dataset.of_array(data)


def as_dataset(data: Any, kind: str | None = None) -> Dataset:
    described = describe(data, kind)
    return described.read() if isinstance(described, Source) else described


def by_modality(data: Any) -> dict[str, Any]:
    """The `data` argument of a job as a dict."""
    return dict(data) if isinstance(data, Mapping) else {} if data is None else {DATA: data}
