"""What a driver writes to the database. Each change is conditional on the state that it expects."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tenacity
from sqlalchemy import Connection, Row, delete, insert, select, update

from unbraid.errors import Problem, StorageFull, Unavailable
from unbraid_compute import __version__
from unbraid_compute.errors import Cancelled
from unbraid_service.cluster.on_worker import Outcome
from unbraid_service.database.connection import Database
from unbraid_service.database.tables import outputs, tasks, trash, users, uses, works
from unbraid_service.work.published import Publication

ACTIVE = ("queued", "running")
UNFINISHED = (*ACTIVE, "cancelling")


@dataclass(frozen=True)
class Journal:
    database: Database
    work: str
    owner: str
    closing: Callable[[], bool]

    def patiently[Output](
        self,
        action: Callable[[], Output],
        faults: tuple[type[Exception], ...] = (Unavailable, StorageFull),
    ) -> Output:
        """Work outlasts a database that is away or full for a while."""
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(faults),
            stop=lambda _: self.closing(),
            wait=tenacity.wait_fixed(1),
            reraise=True,
        )(action)

    def _write[Output](self, change: Callable[[Connection], Output]) -> Output:
        def commit() -> Output:
            with self.database.write() as connection:
                return change(connection)

        return self.patiently(commit)

    def _rows(self, query: Any) -> list[Row[Any]]:
        def fetch() -> list[Row[Any]]:
            with self.database.read() as connection:
                return list(connection.execute(query))

        return self.patiently(fetch)

    def open(self) -> Row[Any]:
        """The work's row. Pickles that another version wrote are dropped, and made again."""
        rows = self._rows(select(works).where(works.c.id == self.work, works.c.state.in_(ACTIVE)))
        if not rows:
            raise Cancelled
        if rows[0].version != __version__:
            self._write(self._start_over)
        return rows[0]

    def _start_over(self, connection: Connection) -> None:
        connection.execute(delete(tasks).where(tasks.c.work == self.work))
        self._update(connection, version=__version__)

    def _update(self, connection: Connection, **values: Any) -> None:
        active = update(works).where(works.c.id == self.work, works.c.state.in_(ACTIVE))
        if not connection.execute(active.values(**values)).rowcount:
            raise Cancelled

    def start(self, now: float) -> None:
        self._write(lambda connection: self._update(connection, state="running", started=now))

    def tasks_of(self, call: int) -> list[Row[Any]]:
        return self._rows(select(tasks).where(tasks.c.work == self.work, tasks.c.call == call))

    def record(self, call: int, position: int, losses: int, outcome: Outcome | None) -> None:
        """Keep a task's output, or with none that it has lost its worker once more."""

        def change(connection: Connection) -> None:
            self._update(connection, state="running")
            key = {"work": self.work, "call": call, "position": position}
            connection.execute(delete(tasks).filter_by(**key))
            size, output = (outcome.stored_bytes, outcome.packed) if outcome else (0, None)
            connection.execute(
                insert(tasks), key | {"losses": losses, "size": size, "output": output}
            )
            if outcome:
                spent = {"seconds": users.c.seconds + outcome.seconds}
                connection.execute(update(users).where(users.c.name == self.owner).values(spent))

        self._write(change)

    def publish(self, publication: Publication, about: dict[str, Any]) -> None:
        def change(connection: Connection) -> None:
            size, shown = publication.size, about | publication.about
            self._update(
                connection, state="succeeded", finished=time.time(), size=size, about=shown
            )
            row = {"manifest": publication.manifest, "document": publication.document}
            connection.execute(insert(outputs), row | {"work": self.work})
            charge(connection, self.owner, size)
            tidy(connection, self.work)

        self._write(change)

    def end(self, problem: Problem | None) -> None:
        """Fail with a problem, unless a cancel came first."""

        def change(connection: Connection) -> None:
            this = update(works).where(works.c.id == self.work).values(finished=time.time())
            if problem:
                failing = this.where(works.c.state.in_(ACTIVE))
                connection.execute(failing.values(state="failed", error=problem.model_dump()))
            connection.execute(this.where(works.c.state.in_(UNFINISHED)).values(state="cancelled"))
            tidy(connection, self.work)

        self._write(change)


def charge(connection: Connection, owner: str, size: int) -> None:
    stored = users.c.stored + size
    connection.execute(update(users).where(users.c.name == owner).values(stored=stored))


def tidy(connection: Connection, work: str) -> None:
    """Let go of all that work needed only while it ran."""
    connection.execute(delete(tasks).where(tasks.c.work == work))
    connection.execute(delete(uses).where(uses.c.work == work))
    discard(connection, f"work/{work}")


def discard(connection: Connection, prefix: str) -> None:
    connection.execute(delete(trash).where(trash.c.prefix == prefix))
    connection.execute(insert(trash), {"prefix": prefix, "since": time.time()})
