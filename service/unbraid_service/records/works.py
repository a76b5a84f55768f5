"""Datasets and jobs once they exist: seeing, waiting, sharing, cancelling and deleting."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, insert, or_, select, update

from unbraid.errors import Conflict, Forbidden, NotFound
from unbraid.wire import FINISHED, DatasetInfo, JobInfo, Page, Sharing, WorkInfo
from unbraid_compute.errors import InvalidInput
from unbraid_service.database.tables import LAB, shares, users, uses, works
from unbraid_service.lab import Lab
from unbraid_service.records.paging import Paging
from unbraid_service.records.users import User
from unbraid_service.work.journal import charge, discard, tidy
from unbraid_service.work.trash import purge

NOUNS = {"data": "dataset", "job": "job", "export": "export"}
INFOS: dict[str, type[WorkInfo]] = {"data": DatasetInfo, "job": JobInfo, "export": WorkInfo}
HEADERS = select(*(column for column in works.c if column.name != "request"))
_SHARED = select(shares.c.work).where(
    or_(shares.c.reader == bindparam("me"), shares.c.reader == LAB)
)
_VISIBLE = HEADERS.where(
    works.c.id == bindparam("id"),
    works.c.kind == bindparam("kind"),
    or_(works.c.owner == bindparam("me"), _SHARED.where(shares.c.work == works.c.id).exists()),
)


def info_of(lab: Lab, row: Row[Any]) -> Any:
    progress = None if row.state in FINISHED else lab.supervisor.progress(row.id)
    return INFOS[row.kind].model_validate(row._asdict() | row.about | {"progress": progress})


def visible(connection: Connection, user: User, kind: str, id: str) -> Row[Any]:
    """What belongs to others and is not shared answers just as what does not exist."""
    if row := connection.execute(_VISIBLE, {"id": id, "kind": kind, "me": user.name}).first():
        return row
    raise NotFound(f"You have no {NOUNS[kind]} with the ID {id}.")


def owned(connection: Connection, user: User, kind: str, id: str) -> Row[Any]:
    row = visible(connection, user, kind, id)
    if row.owner != user.name:
        raise Forbidden(f"{row.owner} shares this {NOUNS[kind]} with you for reading only.")
    return row


def succeeded(lab: Lab, user: User, kind: str, id: str) -> Row[Any]:
    with lab.database.read() as connection:
        row = visible(connection, user, kind, id)
    if row.state != "succeeded":
        cause = f": {row.error['detail']}" if row.error else "."
        raise Conflict(f"The state of {NOUNS[kind]} {id} is {row.state}, not succeeded{cause}")
    return row


def get_work(lab: Lab, user: User, kind: str, id: str) -> Any:
    with lab.database.read() as connection:
        return info_of(lab, visible(connection, user, kind, id))


async def wait_for_work(lab: Lab, user: User, kind: str, id: str, seconds: float) -> Any:
    """Its state when it has finished, or else after `seconds`."""
    deadline = time.monotonic() + seconds
    with lab.changes.watch(id) as changed:
        while True:
            changed.clear()
            info = await asyncio.to_thread(get_work, lab, user, kind, id)
            left = deadline - time.monotonic()
            if info.state in FINISHED or left <= 0 or lab.changes.closing:
                return info
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), left)


def list_works(
    lab: Lab, user: User, kind: str, paging: Paging, shared: bool = False, **equal: str | None
) -> Page[Any]:
    query = HEADERS.filter_by(kind=kind, **{k: v for k, v in equal.items() if v is not None})
    if shared:
        query = query.where(
            works.c.id.in_(_SHARED.params(me=user.name)), works.c.owner != user.name
        )
    else:
        query = query.where(works.c.owner == user.name)
    with lab.database.read() as connection:
        return paging.page(connection, query, lambda row: info_of(lab, row))


def request_of(lab: Lab, user: User, id: str) -> dict[str, Any]:
    with lab.database.read() as connection:
        visible(connection, user, "job", id)
        return connection.execute(select(works.c.request).where(works.c.id == id)).scalar_one()


def cancel(lab: Lab, user: User, kind: str, id: str) -> Any:
    with lab.database.write() as connection:
        owned(connection, user, kind, id)
        _cancel(connection, id)
    lab.supervisor.stop(id)
    return get_work(lab, user, kind, id)


def cancel_any(lab: Lab, id: str) -> None:
    """For administrators, who see the queue but nothing of its content."""
    with lab.database.write() as connection:
        if not _cancel(connection, id):
            raise NotFound(f"Nothing in the queue has the ID {id}.")
    lab.supervisor.stop(id)


def _cancel(connection: Connection, id: str) -> bool:
    queued = update(works).filter_by(id=id, state="queued")
    if connection.execute(queued.values(state="cancelled", finished=time.time())).rowcount:
        tidy(connection, id)
        return True
    running = update(works).filter_by(id=id, state="running")
    return bool(connection.execute(running.values(state="cancelling")).rowcount)


def delete_work(lab: Lab, user: User, kind: str, id: str) -> None:
    """Work that is unfinished is stopped. A job's exported files go with it."""
    with lab.database.write() as connection:
        row = owned(connection, user, kind, id)
        if connection.scalar(select(uses.c.work).where(uses.c.used == id)):
            raise Conflict("An unfinished job uses this dataset. Wait for that job, or cancel it.")
        exports = HEADERS.filter_by(owner=user.name, kind="export", digest=id)
        doomed = [row, *connection.execute(exports)]
        for work in doomed:
            connection.execute(delete(works).where(works.c.id == work.id))
            charge(connection, work.owner, -work.size)
            discard(connection, f"work/{work.id}")
    for work in doomed:
        lab.supervisor.stop(work.id)
        purge(lab, f"work/{work.id}")


def get_sharing(lab: Lab, user: User, kind: str, id: str) -> Sharing:
    with lab.database.read() as connection:
        owned(connection, user, kind, id)
        readers = set(connection.scalars(select(shares.c.reader).where(shares.c.work == id)))
    return Sharing(users=sorted(readers - {LAB}), lab=LAB in readers)


def set_sharing(lab: Lab, user: User, kind: str, id: str, sharing: Sharing) -> Sharing:
    with lab.database.write() as connection:
        owned(connection, user, kind, id)
        known = set(connection.scalars(select(users.c.name).where(users.c.name.in_(sharing.users))))
        if unknown := set(sharing.users) - known:
            raise InvalidInput(f"users: there is no user {min(unknown)}.")
        connection.execute(delete(shares).where(shares.c.work == id))
        for reader in known | ({LAB} if sharing.lab else set()):
            connection.execute(insert(shares), {"work": id, "reader": reader})
    return get_sharing(lab, user, kind, id)
