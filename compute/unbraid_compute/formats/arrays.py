"""One array of numbers from a MATLAB, `.npy`, `.npz`, zarr or text file.

    values = read_array(path, variable="fc")     # the whole array, of any number of dimensions
    with open_array(path) as stored:             # or its shape, and a few rows at a time
        stored.shape, stored[10:20]

Call them in a task. Axes are those that the writing program showed, so MATLAB v5 and v7.3 give the
same array. Nothing is unpickled, no other file is opened, and size is checked before decoding.
"""

import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np

from unbraid_compute import limits
from unbraid_compute.data.dataset import as_numbers
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.compressed import open_zip
from unbraid_compute.sources.base import parsing

SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".zarr", ".zarr.zip")
"""Files with any other ending are read as a table of numbers."""
CHUNKS = 2**20


@dataclass(frozen=True)
class Entry:
    """An array in a file, of which only the header has been read."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[tuple[slice, ...]], Any]
    """Gives a range of each axis."""
    streams: bool = False
    """Whether a range costs less to read than the whole."""

    @classmethod
    def whole(cls, shape: tuple[int, ...], dtype: Any, load: Callable[[], Any]) -> "Entry":
        loaded = cache(load)
        return cls(shape, np.dtype(dtype), lambda index: loaded()[index])


@dataclass(frozen=True)
class StoredArray:
    """The chosen array of an open file."""

    path: Path
    entry: Entry
    notes: list[str]
    """What was assumed, for `Layout.notes`."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.entry.shape

    def __getitem__(self, index: slice | tuple[slice, ...]) -> np.ndarray:
        """Ranges of the first axes, as real numbers in C order and native byte order."""
        index = index if isinstance(index, tuple) else (index,)
        index += (slice(None),) * (len(self.shape) - len(index))
        with parsing(self.path, "an array"):
            values = as_numbers(self.entry.read(index), self.path.name)
            return np.require(values, requirements=["C", "W", "E"])


def read_array(path: Path, variable: str | None = None) -> np.ndarray:
    """The array called `variable`, or else the file's only one. See `open_array`."""
    with open_array(path, variable) as stored:
        return stored[:]


@contextmanager
def open_array(path: Path, variable: str | None = None) -> Iterator[StoredArray]:
    """Choose an array without reading it.

    Without `variable`, scalars and vectors are passed over if the file holds anything larger, and a
    choice that is still open is refused with the list of names. A field of a MATLAB struct is
    `name.field`; an array in an HDF5 or zarr group is `group/name`. In text, a header and a column
    of IDs are left out and a missing value is NaN.
    """
    with ExitStack() as stack:
        notes: list[str] = []
        with parsing(path, "an array"):
            entries = _entries(path, stack, notes)
        name = _choose(entries, variable, path.name)
        entry = entries[name]
        if entry.dtype.kind not in "biuf":
            raise InvalidInput(f"{path.name} holds values of type {entry.dtype}, not real numbers.")
        if not entry.shape or not prod(entry.shape):
            raise InvalidInput(f"{path.name} holds no array: the shape is {entry.shape}.")
        limits.check_decoded_size(path.name, prod(entry.shape) * max(entry.dtype.itemsize, 4))
        if variable is None and len(entries) > 1:
            notes.append(f"Of the {len(entries)} variables in {path.name}, {name} was read.")
        yield StoredArray(path, entry, notes)


def check_chunks(name: str, shape: tuple[int, ...], chunk: tuple[int, ...]) -> None:
    """A reader makes a list of the chunks, even of those that the file leaves out."""
    count = prod(-(-length // max(step, 1)) for length, step in zip(shape, chunk, strict=True))
    if count > CHUNKS:
        raise InvalidInput(f"{name} has {count:,} chunks, above {CHUNKS:,}. Use larger chunks.")


def _entries(path: Path, stack: ExitStack, notes: list[str]) -> Mapping[str, Entry]:
    name = path.name.lower()
    if name.endswith(".npy"):
        mapped = np.lib.format.open_memmap(path, mode="r")
        return {"": Entry(mapped.shape, mapped.dtype, mapped.__getitem__, streams=True)}
    if name.endswith(".npz"):
        return _npz_entries(stack.enter_context(open_zip(path)))
    if name.endswith((".zarr", ".zarr.zip")):
        from unbraid_compute.formats.zarr_arrays import zarr_entries

        return zarr_entries(path, stack)
    if name.endswith((".h5", ".hdf5")) or (name.endswith(".mat") and not _is_text(path)):
        from unbraid_compute.formats.matlab import matlab_entries

        return matlab_entries(path, stack)
    return {"": _text_entry(path, notes)}


def _is_text(path: Path) -> bool:
    """FSL, and MATLAB's `save -ascii`, write text under the ending `.mat`."""
    with path.open("rb") as file:
        return b"\0" not in file.read(256)


def _text_entry(path: Path, notes: list[str]) -> Entry:
    from unbraid_compute.formats.tables import read_table

    table = read_table(path)
    values = table.numbers(table.others(table.id_column(), *table.labelling_columns()))
    notes += table.notes
    return Entry(values.shape, values.dtype, values.__getitem__)


def _npz_entries(archive: zipfile.ZipFile) -> dict[str, Entry]:
    def load(member: str) -> np.ndarray:
        with archive.open(member) as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    entries = {}
    for member in archive.namelist():
        if member.endswith(".npy"):
            with archive.open(member) as file:
                shape, _, dtype = _npy_header(file)
            entries[member.removesuffix(".npy")] = Entry.whole(shape, dtype, partial(load, member))
    return entries


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def _choose(entries: Mapping[str, Entry], variable: str | None, file: str) -> str:
    if "" in entries:
        if variable is not None:
            raise InvalidInput(f"variable: {file} holds one array, which has no name.")
        return ""
    numeric = {name: entry for name, entry in entries.items() if entry.dtype.kind in "biuf"}
    if variable is not None and variable in entries:
        return variable
    if not numeric:
        raise InvalidInput(f"{file} holds no full array of real numbers, outside any cell array.")
    axes = {name: min(2, sum(n > 1 for n in entry.shape)) for name, entry in numeric.items()}
    most = max(axes.values())
    largest = [name for name in numeric if axes[name] == most]
    if variable is None and len(largest) == 1:
        return largest[0]
    held = [f"{name} ({' x '.join(map(str, e.shape))})" for name, e in numeric.items()]
    lacking = "" if variable is None else f", but no array {variable!r}"
    raise InvalidInput(f"variable: {file} holds {', '.join(held[:20])}{lacking}. Choose one.")
