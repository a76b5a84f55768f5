"""The arrays of a result on a server. Small ones come at once, and large ones when sliced."""

import io
import operator
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import numpy as np

from unbraid_compute.data.matrix import Array, spans
from unbraid_compute.results.document import ResultDocument
from unbraid_compute.results.result import Result

if TYPE_CHECKING:
    from unbraid.transport import Transport

REQUEST_BYTES = 2**24


@dataclass(frozen=True)
class RemoteArray:
    http: "Transport"
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[()], dtype)

    def __getitem__(self, index: Any) -> Any:
        """Fetch the box around integers and slices. Any other index fetches whole axes."""
        index = index if isinstance(index, tuple) else (index,)
        box, within = [slice(0, length) for length in self.shape], list(index)
        for axis, (entry, length) in enumerate(zip(index, self.shape, strict=False)):
            if isinstance(entry, slice) and (entry.step or 1) > 0:
                start, stop, step = entry.indices(length)
                box[axis], within[axis] = slice(start, max(start, stop)), slice(None, None, step)
            elif isinstance(entry, int | np.integer) and not isinstance(entry, bool):
                start = range(length)[operator.index(entry)]
                box[axis], within[axis] = slice(start, start + 1), 0
            else:
                break
        return self._fetch(box)[tuple(within)]

    def _fetch(self, box: list[slice]) -> np.ndarray:
        values = np.empty([span.stop - span.start for span in box], self.dtype)
        if values.size:
            step = max(1, REQUEST_BYTES // (prod(values.shape[1:]) * values.itemsize))
            for rows in spans(len(values), step):
                first = slice(box[0].start + rows.start, box[0].start + rows.stop)
                wanted = ",".join(f"{span.start}:{span.stop}" for span in [first, *box[1:]])
                reply = self.http.send("GET", self.path, params={"slice": wanted})
                values[rows] = np.load(io.BytesIO(reply.content))
        return values


def fetch_result(http: "Transport", job: str) -> Result:
    document = http.get(ResultDocument, f"/jobs/{job}/result")
    small = np.load(io.BytesIO(http.send("GET", f"/jobs/{job}/result/small.npz").content))

    def open_array(name: str) -> Array:
        if name in small:
            return small[name]
        header, path = document.arrays[name], f"/jobs/{job}/result/arrays/{quote(name)}"
        return RemoteArray(http, path, tuple(header.shape), np.dtype(header.dtype))

    return document.to_result(open_array)
