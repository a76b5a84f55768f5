"""Deleting from the store. Only what the database has marked is ever deleted."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout
from sqlalchemy import delete, select

from unbraid.errors import NotFound
from unbraid_service.database.tables import trash
from unbraid_service.store.objects import storing
from unbraid_service.work.published import keys_of, read_output

if TYPE_CHECKING:
    from unbraid_service.lab import Lab

BACKUP_LOCK = "backup.lock"
LATE_WRITES = 86_400
"""A worker that was cut off may write long after its job ended, so a mark is kept this long."""


def purge(lab: "Lab", prefix: str) -> bool:
    """Delete all under a marked prefix that is not published, unless a backup is being made."""
    keep = frozenset[str]()
    with suppress(NotFound):
        keep = keys_of(read_output(lab.database, prefix.partition("/")[2], "manifest"))
    try:
        with FileLock(lab.settings.data_dir / BACKUP_LOCK, timeout=0.2, poll_interval=0.005):
            pass
    except Timeout:
        return False
    with storing("delete"):
        lab.store.delete(prefix, keep)
    return True


def empty_trash(lab: "Lab") -> None:
    with lab.database.read() as connection:
        marks = connection.execute(select(trash)).all()
    for prefix, since in marks:
        if purge(lab, prefix) and since < time.time() - LATE_WRITES:
            with lab.database.write() as connection:
                connection.execute(delete(trash).filter_by(prefix=prefix, since=since))
