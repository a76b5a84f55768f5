"""Arrays as `.npy` answers."""

import io
from itertools import chain, zip_longest
from math import prod
from typing import Annotated, Any

import numpy as np
from fastapi import Query, Response
from fastapi.responses import StreamingResponse

from unbraid.remote_arrays import REQUEST_BYTES
from unbraid_compute.data.matrix import Array
from unbraid_compute.errors import InvalidInput
from unbraid_service.routes.context import BINARY

NPY: dict[str, Any] = {"response_class": Response, "responses": {200: {"content": BINARY}}}
Box = Annotated[
    str,
    Query(
        alias="slice",
        pattern=r"^([0-9]{0,15}:[0-9]{0,15}(,[0-9]{0,15}:[0-9]{0,15}){0,15})?$",
        description="A range of each of the first axes, counted from 0 and without its end.",
        examples=["2:3,:"],
    ),
]


def npy_response(array: Array, wanted: str) -> Response:
    """The first block is read before the answer starts, so that a fault there gets its message."""
    ranges = [slice(*(int(n) if n else None for n in r.split(":"))) for r in wanted.split(",") if r]
    if len(ranges) > len(array.shape):
        raise InvalidInput(f"slice: the array has {len(array.shape)} axes, not {len(ranges)}.")
    box = [range(n)[span or slice(None)] for n, span in zip_longest(array.shape, ranges)]
    shape, header = tuple(map(len, box)), io.BytesIO()
    described = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, described)

    def read(rows: range) -> bytes:
        return array[tuple(slice(axis.start, axis.stop) for axis in [rows, *box[1:]])].tobytes()

    size = prod(shape) * array.dtype.itemsize
    if not box or size <= REQUEST_BYTES:
        content = b"" if not size else read(box[0]) if box else np.asarray(array).tobytes()
        return Response(header.getvalue() + content, media_type="application/octet-stream")
    step = max(1, REQUEST_BYTES * shape[0] // size)
    blocks = (read(box[0][start : start + step]) for start in range(0, shape[0], step))
    return StreamingResponse(
        chain([header.getvalue(), next(blocks)], blocks),
        media_type="application/octet-stream",
        headers={"Content-Length": str(header.tell() + size)},
    )
