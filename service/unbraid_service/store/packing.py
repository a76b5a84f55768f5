"""Tasks and their outputs as bytes: pickles whose large arrays and files are keys of the store.

Only the server and its workers write these pickles. Nothing from a user is ever unpickled.
"""

import io
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from unbraid_compute.data.matrix import Stacked, size_of
from unbraid_service.store.arrays import Part, StoredArray, from_part, to_part
from unbraid_service.store.files import StoredFile
from unbraid_service.store.objects import Store

LARGE = 2**16
"""An array of this many bytes goes to the store."""
READ_WHOLE = 2**23
"""Up to this size even a lazy array is read at once, and not again for each slice and task."""


Keep = Callable[[np.ndarray], StoredArray]


def pack(value: Any, keep: Keep | None = None) -> bytes:
    """Workers pass `keep`, which writes an array to the store."""
    packer = _Packer(buffer := io.BytesIO(), 5)
    packer.keep = keep
    packer.dump(value)
    return buffer.getvalue()


def unpack(
    packed: bytes,
    store: Store,
    read: Callable[[Any], Any] = lambda array: array,
    open_file: Callable[[StoredFile], Any] = lambda file: file,
) -> Any:
    """Workers pass `read` and `open_file`. Drivers keep the references."""
    unpacker = _Unpacker(io.BytesIO(packed))
    unpacker.context = store, read, open_file
    return unpacker.load()


class _Packer(pickle.Pickler):
    keep: Keep | None

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Stacked):
            parts = [self._kept(part, 1) for part in obj.parts]
            return _lazy, ([to_part(p) if isinstance(p, StoredArray) else p for p in parts],)
        if isinstance(obj := self._kept(obj, LARGE), StoredArray):
            return _array, (to_part(obj),)
        if isinstance(obj, StoredFile):
            return _file, (obj.key, obj.name, obj.sha256, [vars(c) for c in obj.companions])
        return NotImplemented

    def _kept(self, obj: Any, least: int) -> Any:
        storable = type(obj) is np.ndarray and obj.dtype.kind in "biuf" and obj.nbytes >= least
        return self.keep(obj) if self.keep and storable else obj


class _Unpacker(pickle.Unpickler):
    context: tuple[Any, ...]
    """The first arguments of the functions below."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return partial(found, *self.context) if module == __name__ else found


def _array(store: Store, read: Callable, _: Callable, part: Part) -> Any:
    return read(from_part(store, part))


def _lazy(store: Store, read: Callable, _: Callable, parts: list[Any]) -> Stacked:
    arrays = [from_part(store, part) if isinstance(part, dict) else part for part in parts]
    small = sum(map(size_of, arrays)) <= READ_WHOLE
    return Stacked([read(a) if small and isinstance(a, StoredArray) else a for a in arrays])


def _file(_: Store, __: Callable, open_file: Callable, *fields: Any) -> Any:
    key, name, sha256, companions = fields
    return open_file(StoredFile(key, name, sha256, tuple(StoredFile(**c) for c in companions)))
