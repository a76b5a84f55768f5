"""What administrators see of the workers and the queue."""

from sqlalchemy import func, select

from unbraid.wire import ClusterInfo, QueueEntry, WorkerInfo
from unbraid_service import metrics
from unbraid_service.database.tables import users, works
from unbraid_service.lab import Lab
from unbraid_service.work.journal import UNFINISHED


def workers(lab: Lab) -> list[WorkerInfo]:
    dispatcher = lab.supervisor.dispatcher
    refused = dict(dispatcher.refused)
    found = [WorkerInfo(name=name, state="refused", detail=why) for name, why in refused.items()]
    for slot in list(dispatcher.slots.values()):
        if slot.name not in refused:
            batch = slot.batch
            found.append(
                WorkerInfo(
                    name=slot.name,
                    state="busy" if batch else "idle" if slot.ready else "starting",
                    memory=min(slot.memory, slot.pool_memory),
                    detail=batch.work if batch else "",
                )
            )
    return found


def overview(lab: Lab) -> ClusterInfo:
    query = select(works.c.id, works.c.owner, works.c.state).where(works.c.state.in_(UNFINISHED))
    with lab.database.read() as connection:
        rows = connection.execute(query.order_by(works.c.created).limit(1000)).all()
    queue = [QueueEntry(**row._asdict(), progress=lab.supervisor.progress(row.id)) for row in rows]
    return ClusterInfo(workers=workers(lab), queue=queue)


def update_gauges(lab: Lab) -> None:
    with lab.database.read() as connection:
        metrics.STORED_BYTES.set(connection.scalar(select(func.sum(users.c.stored))) or 0)
        for state in UNFINISHED:
            count = select(func.count()).where(works.c.state == state)
            metrics.UNFINISHED.labels(state).set(connection.scalar(count) or 0)
    states: list[str] = [worker.state for worker in workers(lab)]
    for state in ("starting", "idle", "busy", "refused"):
        metrics.WORKERS.labels(state).set(states.count(state))
