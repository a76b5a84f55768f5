"""Gives each piece of unfinished work a thread for its driver."""

import asyncio
import threading
from collections import Counter, defaultdict, deque
from contextlib import suppress
from typing import TYPE_CHECKING

import structlog
from sqlalchemy import select

from unbraid.errors import ServerError, StorageFull, Unavailable, problem_of
from unbraid.wire import Progress
from unbraid_compute.errors import Cancelled, UnbraidError
from unbraid_service import metrics
from unbraid_service.cluster.dispatcher import Dispatcher
from unbraid_service.database.tables import works
from unbraid_service.logs import log
from unbraid_service.work.drivers import DRIVERS
from unbraid_service.work.journal import UNFINISHED, Journal
from unbraid_service.work.runner import ClusterRunner
from unbraid_service.work.trash import purge

if TYPE_CHECKING:
    from unbraid_service.lab import Lab

DRIVERS_PER_LINE = 16
"""Each user has a line for each kind of work. Of a line this many run, or two per worker."""


class Supervisor:
    def __init__(self, lab: "Lab") -> None:
        self._lab, self._loop = lab, asyncio.get_running_loop()
        self.dispatcher = Dispatcher(lab.settings, lab.marker)
        self._lock = threading.Lock()
        self._waiting: dict[tuple[str, str], deque[str]] = defaultdict(deque)
        self._running = Counter[tuple[str, str]]()
        self._runners: dict[str, ClusterRunner] = {}
        self._closing = False

    def resume(self) -> None:
        """Take up all that an earlier server left unfinished."""
        query = select(works.c.id, works.c.owner, works.c.kind).where(works.c.state.in_(UNFINISHED))
        with self._lab.database.read() as connection:
            for row in connection.execute(query.order_by(works.c.created)).all():
                self.add(*row)

    def add(self, work: str, owner: str, kind: str) -> None:
        with self._lock:
            self._waiting[owner, kind].append(work)
            self._fill((owner, kind))

    def progress(self, work: str) -> Progress | None:
        return runner.progress if (runner := self._runners.get(work)) else None

    def stop(self, work: str) -> None:
        """Tell a driver that its work was cancelled or deleted."""
        if runner := self._runners.get(work):
            runner.stop()
        self._lab.changes.notify(work)

    def close(self) -> None:
        """Stop all drivers, and leave their work to the next server."""
        with self._lock:
            self._closing = True
            for runner in self._runners.values():
                runner.stop()

    @property
    def idle(self) -> bool:
        return not self._runners

    def _fill(self, line: tuple[str, str]) -> None:
        most = max(DRIVERS_PER_LINE, 2 * len(self.dispatcher.slots))
        while self._waiting[line] and self._running[line] < most and not self._closing:
            work = self._waiting[line].popleft()
            journal = Journal(self._lab.database, work, line[0], lambda: self._closing)
            self._runners[work] = ClusterRunner(self._lab, journal, self.dispatcher, self._loop)
            self._running[line] += 1
            threading.Thread(target=self._see_through, args=(work, line), daemon=True).start()

    def _see_through(self, work: str, line: tuple[str, str]) -> None:
        structlog.contextvars.bind_contextvars(job=work, user=line[0])
        runner = self._runners[work]
        try:
            try:
                self._drive(runner)
                state = "succeeded"
            except Exception as error:
                if self._closing:
                    return
                state = self._fail(runner.journal, error)
            self._lab.changes.notify(work)
            log.info("work ended", state=state)
            metrics.WORK_ENDED.labels(line[1], state).inc()
        finally:
            with self._lock:
                del self._runners[work]
                self._running[line] -= 1
                self._fill(line)
        with suppress(UnbraidError):  # The next sweep tries again.
            purge(self._lab, f"work/{work}")

    def _drive(self, runner: ClusterRunner) -> None:
        work = runner.journal.open()
        runner.started, runner.time_limit = work.started, work.request.get("time_limit")
        runner.memory, runner.room = (
            work.about.get("memory", 0),
            work.request.get("room", runner.room),
        )

        def replay() -> None:
            with runner.rewound().active():
                runner.journal.publish(DRIVERS[work.kind](self._lab, work), work.about)

        runner.journal.patiently(replay, (Unavailable,))

    def _fail(self, journal: Journal, error: Exception) -> str:
        problem = None if isinstance(error, Cancelled) else problem_of(error)
        if problem and isinstance(problem.error(), ServerError):
            log.error("work failed", exc_info=error)
        if isinstance(error, StorageFull):
            # The database may need some of this room to say so.
            self._lab.store.delete(f"work/{journal.work}")
        journal.end(problem)
        return "failed" if problem else "cancelled"
