from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy import select

from unbraid.errors import Unavailable
from unbraid.wire import ClusterInfo
from unbraid_service.database.tables import identity
from unbraid_service.records import overview, works
from unbraid_service.routes.context import ADMIN_ONLY, PathId, TheLab
from unbraid_service.store.objects import storing

router = APIRouter(tags=["Operation"])
NO_TOKEN: dict[str, list[str]] = {"security": []}


@router.get("/healthz", openapi_extra=NO_TOKEN)
async def health() -> dict[str, str]:
    """Answers while the process lives."""
    return {"status": "ok"}


@router.get("/readyz", openapi_extra=NO_TOKEN)
def readiness(lab: TheLab) -> dict[str, str]:
    """Answers 200 if the database, the store and a worker are there, and otherwise 503."""
    with lab.database.read() as connection, storing("read the store"):
        if connection.scalar(select(identity)) != lab.store.marker():
            raise Unavailable("The store is not there.")
    if not any(worker.state in ("idle", "busy") for worker in overview.workers(lab)):
        raise Unavailable("No worker is ready.")
    return {"status": "ready"}


@router.get("/metrics", response_class=PlainTextResponse, dependencies=ADMIN_ONLY)
def get_metrics(lab: TheLab) -> Response:
    """Metrics for Prometheus. For administrators."""
    overview.update_gauges(lab)
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)


@router.get("/v1/cluster", dependencies=ADMIN_ONLY)
def get_cluster(lab: TheLab) -> ClusterInfo:
    """The workers and the queue. For administrators."""
    return overview.overview(lab)


@router.post("/v1/cluster/queue/{id}/cancel", status_code=204, dependencies=ADMIN_ONLY)
def cancel_entry(lab: TheLab, id: PathId) -> None:
    """Cancel anyone's unfinished work. For administrators."""
    works.cancel_any(lab, id)
