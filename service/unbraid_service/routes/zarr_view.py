"""A result as a read-only zarr group, for zarr and xarray."""

import re
from functools import lru_cache
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Path, Response
from fastapi.responses import JSONResponse

from unbraid.errors import Conflict, Forbidden, NotFound
from unbraid_compute.data.matrix import Array
from unbraid_compute.results.document import ResultDocument
from unbraid_service.database.connection import Database
from unbraid_service.records import works
from unbraid_service.routes.context import Caller, PathId, TheLab
from unbraid_service.routes.results import ANY_FILE
from unbraid_service.store.arrays import chunk_shape, zarr_metadata
from unbraid_service.work.published import open_arrays, read_output

router = APIRouter(tags=["Results"])
GROUP = {"zarr_format": 3, "node_type": "group"}


@router.get("/jobs/{id}/result/zarr/{key:path}", **ANY_FILE)
def get_zarr_key(
    lab: TheLab,
    user: Caller,
    id: PathId,
    key: Annotated[str, Path(description="A key of the group.", examples=["zarr.json"])],
) -> Response:
    """The result as a zarr 3 group with consolidated metadata.

    A result that is unknown, deleted or another's gives 403, since zarr would read a 404 as zeros.
    """
    try:
        works.succeeded(lab, user, "job", id)
        nodes, arrays = _nodes(lab.database, id), open_arrays(lab.database, lab.store, id)
    except NotFound, Conflict:
        raise Forbidden("You have no result with this ID.") from None
    name, _, leaf = key.rpartition("/")
    if leaf == "zarr.json" and name in nodes:
        return JSONResponse(nodes[name])
    if name in arrays and name in nodes and re.fullmatch(r"c(\.[0-9]{1,15})*", leaf):
        chunk = _chunk(arrays[name], [int(index) for index in leaf.split(".")[1:]])
        return Response(chunk, media_type="application/octet-stream")
    raise NotFound("The group has no such key.")


@lru_cache(16)
def _nodes(database: Database, job: str) -> dict[str, Any]:
    document = ResultDocument.model_validate_json(read_output(database, job, "document"))
    nodes: dict[str, Any] = {}
    for name, header in document.arrays.items():
        steps = name.split("/")
        nodes |= {"/".join(steps[:depth]): GROUP for depth in range(1, len(steps))}
        nodes[name] = zarr_metadata(header.shape, np.dtype(header.dtype))
        nodes[name]["dimension_names"] = [axis.replace("/", "_") for axis in header.dimensions]
    everything = {"kind": "inline", "must_understand": False, "metadata": dict(nodes)}
    about = document.model_dump(mode="json", include={"summary", "provenance"})
    return nodes | {"": GROUP | {"attributes": about, "consolidated_metadata": everything}}


def _chunk(array: Array, position: list[int]) -> bytes:
    shape = chunk_shape(array.shape, array.dtype.itemsize)
    if len(position) != len(shape):
        raise NotFound("The array has no such chunk.")
    box = tuple(slice(i * n, (i + 1) * n) for i, n in zip(position, shape, strict=True))
    values, chunk = np.asarray(array[box]), np.zeros(shape, array.dtype)
    chunk[tuple(map(slice, values.shape))] = values
    return chunk.tobytes()
