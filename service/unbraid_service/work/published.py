"""The stored form of datasets, results and exports: a JSON document, and a manifest of keys."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from sqlalchemy import select

from unbraid.errors import NotFound, StorageError
from unbraid_compute import tasks
from unbraid_compute.data.dataset import Dataset, Layout
from unbraid_compute.data.matrix import Array, Stacked, size_of
from unbraid_compute.results.document import ResultDocument
from unbraid_compute.results.result import Result
from unbraid_service.database.connection import Database
from unbraid_service.database.tables import outputs
from unbraid_service.store.arrays import Part, StoredArray, from_parts, to_part
from unbraid_service.store.objects import Store

FORMAT = 1
INLINE_BYTES = 2**19
"""A result's small arrays stay in its manifest if together they are no larger."""
Manifest = dict[str, Any]
"""`format`; `arrays`, as lists of parts; `files`, with key, size and SHA-256; `fingerprint`."""


@dataclass(frozen=True)
class Publication:
    document: str
    manifest: Manifest
    size: int
    about: dict[str, Any] = field(default_factory=dict)


def manifest_of(work: str, arrays: dict[str, Array], **more: Any) -> Manifest:
    """A driver. Parts that lie under other work are copied, since that may be deleted first."""
    parts = {n: a.parts if isinstance(a, Stacked) else [a] for n, a in arrays.items()}
    flat = [part for own in parts.values() for part in own]
    crowded = sum(part.nbytes for part in flat if isinstance(part, np.ndarray)) > INLINE_BYTES

    def misplaced(part: Array) -> bool:
        if isinstance(part, StoredArray):
            return not part.key.startswith(f"work/{work}/")
        return crowded and len(part.shape) > 0 and size_of(part) > 0

    moving = [part for part in flat if misplaced(part)]
    copies = iter(tasks.map("publish", _copy, moving, batch=32 if crowded else 1))
    placed: dict[str, list[Part]] = {
        name: [to_part(next(copies).parts[0] if misplaced(part) else part) for part in own]
        for name, own in parts.items()
    }
    return {"format": FORMAT, "arrays": placed, "files": {}} | more


def _copy(values: Array) -> Stacked:
    return Stacked([np.array(values)])


def keys_of(manifest: Manifest) -> frozenset[str]:
    parts = [part for own in manifest["arrays"].values() for part in own]
    return frozenset(p["key"] for p in [*parts, *manifest["files"].values()] if "key" in p)


def read_output(database: Database, work: str, column: str) -> Any:
    """The "manifest" or the "document" of work that has succeeded."""
    with database.read() as connection:
        found = connection.scalar(select(outputs.c[column]).where(outputs.c.work == work))
    if found is None:
        raise NotFound(f"{work} has been deleted.")
    if column == "manifest" and found["format"] != FORMAT:
        raise StorageError(f"{work} was stored by a later unbraid than this.")
    return found


@lru_cache(16)
def open_dataset(database: Database, store: Store, work: str) -> Dataset:
    manifest = read_output(database, work, "manifest")
    layout = Layout.model_validate_json(read_output(database, work, "document"))
    arrays = {name: from_parts(store, parts) for name, parts in manifest["arrays"].items()}
    removed = arrays.get("removed_confounds")
    return Dataset(arrays["values"], layout, manifest["fingerprint"], removed)


@lru_cache(16)
def open_arrays(database: Database, store: Store, work: str) -> dict[str, Array]:
    arrays = read_output(database, work, "manifest")["arrays"]
    return {name: from_parts(store, parts) for name, parts in arrays.items()}


def open_result(database: Database, store: Store, work: str) -> Result:
    document = ResultDocument.model_validate_json(read_output(database, work, "document"))
    return document.to_result(open_arrays(database, store, work).__getitem__)
