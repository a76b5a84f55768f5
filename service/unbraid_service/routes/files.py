from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request

from unbraid.wire import (
    Bytes,
    FileInfo,
    FileName,
    Page,
    Registration,
    Sha256,
    Upload,
    UploadRequest,
)
from unbraid_compute.errors import InvalidInput
from unbraid_service.records import files, receiving
from unbraid_service.records.paging import Paging
from unbraid_service.routes.context import BINARY, Caller, PathId, TheLab

router = APIRouter(tags=["Files"])
RAW_BODY = {"requestBody": {"description": "The bytes themselves, not a form.", "content": BINARY}}


@router.post("/files", status_code=201, openapi_extra=RAW_BODY)
async def upload_file(
    lab: TheLab,
    user: Caller,
    request: Request,
    name: Annotated[FileName, Query(description="With its ending.", examples=["bold.nii.gz"])],
    sha256: Annotated[Sha256 | None, Query(description="If given, it is checked.")] = None,
    content_length: Annotated[Bytes | None, Header(include_in_schema=False)] = None,
) -> FileInfo:
    """Send a whole file in one request. For one that can be resumed, see `POST /v1/uploads`."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise InvalidInput("Send the file's bytes as the body, not as a form: curl -T, not -F.")
    stream = request.stream()
    return await receiving.receive_whole(lab, user, name, content_length, sha256 or "", stream)


@router.post("/uploads")
def begin_upload(lab: TheLab, user: Caller, body: UploadRequest) -> Upload:
    """Announce a file, and learn how much of it the server has from you already.

    Repeat this after a broken connection. Unless `file` is set, send the rest with `PATCH`.
    """
    return files.begin_upload(lab, user, body.name, body.size, body.sha256)


@router.patch("/uploads/{id}", openapi_extra=RAW_BODY)
async def continue_upload(
    lab: TheLab,
    user: Caller,
    request: Request,
    id: PathId,
    offset: Annotated[Bytes, Query(description="`offset` of the upload.")],
) -> Upload:
    """Send some or all of the remaining bytes. After the last, the hash is checked."""
    return await receiving.receive_part(lab, user, id, offset, request.stream())


@router.post("/files/register", status_code=201)
def register_file(lab: TheLab, user: Caller, body: Registration) -> FileInfo:
    """Have the server copy a file from a folder that its administrator has opened."""
    return receiving.register(lab, user, Path(body.path))


@router.get("/files")
def list_files(lab: TheLab, user: Caller, paging: Annotated[Paging, Query()]) -> Page[FileInfo]:
    """Your files."""
    return files.list_files(lab, user, paging)


@router.get("/files/{id}")
def get_file(lab: TheLab, user: Caller, id: PathId) -> FileInfo:
    """One of your files."""
    return files.get_file(lab, user, id)


@router.delete("/files/{id}", status_code=204)
def delete_file(lab: TheLab, user: Caller, id: PathId) -> None:
    """Delete a file, or give up an upload. Datasets that were made of it stay."""
    files.delete_file(lab, user.name, id)
