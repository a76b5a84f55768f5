import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from unbraid.wire import DatasetInfo, DatasetRequest, Page, Sha256, Sharing
from unbraid_compute.data.dataset import Layout
from unbraid_service.records import works
from unbraid_service.records.submission import submit_dataset
from unbraid_service.routes.arrays import NPY, Box, npy_response
from unbraid_service.routes.context import Caller, PathId, TheLab, Wait
from unbraid_service.routes.jobs import WorkFilter
from unbraid_service.work.published import open_dataset, read_output

router = APIRouter(tags=["Datasets"], prefix="/datasets")


class DatasetFilter(WorkFilter):
    digest: Sha256 | None = Field(None, description="How the Python client finds what it has sent.")


@router.post("", status_code=201)
async def make_dataset(
    lab: TheLab, user: Caller, body: DatasetRequest, wait: Wait = 300
) -> DatasetInfo:
    """Read files into a matrix with a layout.

    If they prove unreadable while this waits, that is the answer, and no dataset is left.
    """
    info = await asyncio.to_thread(submit_dataset, lab, user, body)
    info = await works.wait_for_work(lab, user, "data", info.id, wait)
    if info.error:
        await asyncio.to_thread(works.delete_work, lab, user, "data", info.id)
        raise info.error.error()
    return info


@router.get("")
def list_datasets(
    lab: TheLab, user: Caller, only: Annotated[DatasetFilter, Query()]
) -> Page[DatasetInfo]:
    """Your datasets, or those that are shared with you."""
    return works.list_works(
        lab, user, "data", only, only.shared, state=only.state, digest=only.digest
    )


@router.get("/{id}")
async def get_dataset(lab: TheLab, user: Caller, id: PathId, wait: Wait = 0) -> DatasetInfo:
    """A dataset's state, shape and notes."""
    return await works.wait_for_work(lab, user, "data", id, wait)


@router.get("/{id}/layout", response_model=Layout)
def get_layout(lab: TheLab, user: Caller, id: PathId) -> Response:
    """What a dataset's rows and columns are."""
    works.succeeded(lab, user, "data", id)
    return Response(read_output(lab.database, id, "document"), media_type="application/json")


@router.get("/{id}/values", **NPY)
def get_values(lab: TheLab, user: Caller, id: PathId, box: Box = "") -> Response:
    """A dataset's matrix, or part of it, as a `.npy` file."""
    works.succeeded(lab, user, "data", id)
    return npy_response(open_dataset(lab.database, lab.store, id).values, box)


@router.get("/{id}/sharing")
def get_dataset_sharing(lab: TheLab, user: Caller, id: PathId) -> Sharing:
    """Who may read your dataset."""
    return works.get_sharing(lab, user, "data", id)


@router.put("/{id}/sharing")
def share_dataset(lab: TheLab, user: Caller, id: PathId, body: Sharing) -> Sharing:
    """Say who may read your dataset and run jobs on it. This replaces what was said before."""
    return works.set_sharing(lab, user, "data", id, body)


@router.delete("/{id}", status_code=204)
def delete_dataset(lab: TheLab, user: Caller, id: PathId) -> None:
    """Delete a dataset that no unfinished job uses. Results stay."""
    works.delete_work(lab, user, "data", id)
