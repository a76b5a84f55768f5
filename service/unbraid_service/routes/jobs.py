from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query
from fastapi.sse import EventSourceResponse
from pydantic import Field

from unbraid.errors import NotFound
from unbraid.wire import FINISHED, JobInfo, JobRequest, Label, MethodInfo, Page, Sharing, State
from unbraid_compute.methods import SPECS
from unbraid_compute.plans.preview import Preview
from unbraid_service.records import submission, works
from unbraid_service.records.paging import Paging
from unbraid_service.routes.context import Caller, PathId, TheLab, Wait

router = APIRouter(tags=["Jobs"])


class WorkFilter(Paging):
    state: State | None = Field(None, description="Only those in this state.")
    shared: bool = Field(False, description="Those that others share with you, instead of yours.")


@router.get("/methods")
def list_methods() -> list[MethodInfo]:
    """The methods, each with the schema of its spec."""
    return [
        MethodInfo(
            name=name,
            title=spec.title,
            extras=list(spec.extras),
            citations=list(spec.citations),
            spec_schema=spec.model_json_schema(),
        )
        for name, spec in SPECS.items()
    ]


@router.post("/jobs", status_code=201)
def submit_job(
    lab: TheLab,
    user: Caller,
    body: JobRequest,
    idempotency_key: Annotated[
        Label | None, Header(description="A repeat with the same key returns the first job.")
    ] = None,
) -> JobInfo:
    """Queue a job. What the shapes of its inputs rule out is refused here."""
    return submission.submit_job(lab, user, body, idempotency_key or None)


@router.post("/jobs/dry-run")
def dry_run(lab: TheLab, user: Caller, body: JobRequest) -> Preview:
    """Check a job, and show what was understood of it. Nothing is queued."""
    return submission.dry_run(lab, user, body)


@router.get("/jobs")
def list_jobs(lab: TheLab, user: Caller, only: Annotated[WorkFilter, Query()]) -> Page[JobInfo]:
    """Your jobs, or those that are shared with you."""
    return works.list_works(lab, user, "job", only, only.shared, state=only.state)


@router.get("/jobs/{id}")
async def get_job(lab: TheLab, user: Caller, id: PathId, wait: Wait = 0) -> JobInfo:
    """A job's state and progress, and why it failed."""
    return await works.wait_for_work(lab, user, "job", id, wait)


@router.get("/jobs/{id}/request", response_model=JobRequest)
def get_request(lab: TheLab, user: Caller, id: PathId) -> Any:
    """What a job was submitted with."""
    return works.request_of(lab, user, id)


@router.get("/jobs/{id}/events", response_class=EventSourceResponse)
async def follow_job(
    lab: TheLab, user: Caller, job: Annotated[JobInfo, Depends(get_job)]
) -> AsyncIterator[JobInfo]:
    """Server-sent events: the job now, and again whenever it changes, until it has finished."""
    yield job
    while job.state not in FINISHED and not lab.changes.closing:
        try:
            before, job = job, await works.wait_for_work(lab, user, "job", job.id, 0.25)
        except NotFound:
            return
        if job != before:
            yield job


@router.post("/jobs/{id}/cancel")
def cancel_job(lab: TheLab, user: Caller, id: PathId) -> JobInfo:
    """Stop a job. One that has finished stays as it is."""
    return works.cancel(lab, user, "job", id)


@router.get("/jobs/{id}/sharing")
def get_job_sharing(lab: TheLab, user: Caller, id: PathId) -> Sharing:
    """Who may read your job and its result."""
    return works.get_sharing(lab, user, "job", id)


@router.put("/jobs/{id}/sharing")
def share_job(lab: TheLab, user: Caller, id: PathId, body: Sharing) -> Sharing:
    """Say who may read your job and its result. This replaces what was said before."""
    return works.set_sharing(lab, user, "job", id, body)


@router.delete("/jobs/{id}", status_code=204)
def delete_job(lab: TheLab, user: Caller, id: PathId) -> None:
    """Delete a job and its result. One that is unfinished is stopped."""
    works.delete_work(lab, user, "job", id)
