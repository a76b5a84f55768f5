"""The `.npy` files of a saved result."""

from pathlib import Path
from typing import Any

import numpy as np

from unbraid_compute.data.matrix import Array, size_of, spans
from unbraid_compute.errors import InvalidInput
from unbraid_compute.sources.base import parsing
from unbraid_compute.tasks import checkpoint

SLAB_BYTES = 2**26


def write_array(path: Path, array: Array) -> None:
    """An array that is stored elsewhere is copied a few rows at a time."""
    if isinstance(array, np.ndarray) or size_of(array) <= SLAB_BYTES:
        np.save(path, np.asarray(array), allow_pickle=False)
        return
    shape = tuple(map(int, array.shape))
    with path.open("wb") as file:
        header = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for span in spans(shape[0], max(1, SLAB_BYTES * shape[0] // size_of(array))):
            checkpoint()
            np.asarray(array[span], array.dtype).tofile(file)


class SavedArray:
    """Read when sliced. It keeps no file open, since a study may have thousands."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._stamp = self._current_stamp()
        mapped = self._open()
        self.shape: tuple[int, ...] = mapped.shape
        self.dtype: np.dtype[Any] = mapped.dtype

    def __getitem__(self, index: Any) -> Any:
        return np.array(self._open()[index])[()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._open(), dtype)

    def _open(self) -> np.ndarray:
        if self._current_stamp() != self._stamp:
            raise InvalidInput(f"{self._path} has changed since the result was loaded.")
        with parsing(self._path, "an array"):
            return np.lib.format.open_memmap(self._path, mode="r")

    def _current_stamp(self) -> tuple[int, int, int]:
        if not self._path.is_file():
            raise InvalidInput(f"{self._path} is missing, so the saved result is not complete.")
        status = self._path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
