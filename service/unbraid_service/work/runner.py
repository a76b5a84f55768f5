"""`tasks.map` on the cluster: what has finished is recorded, and is not run again."""

import asyncio
import queue
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

from unbraid.errors import JobFailed, QuotaExceeded
from unbraid.wire import Progress
from unbraid_compute.data.matrix import spans
from unbraid_compute.errors import Cancelled
from unbraid_compute.tasks import Runner
from unbraid_service import metrics
from unbraid_service.cluster.dispatcher import Dispatcher
from unbraid_service.cluster.on_worker import Outcome
from unbraid_service.cluster.queue import Batch
from unbraid_service.logs import log
from unbraid_service.store.packing import pack, unpack
from unbraid_service.work.journal import Journal

if TYPE_CHECKING:
    from unbraid_service.lab import Lab


class ClusterRunner(Runner):
    """Used by one driver's thread. A task is known by the number of its call, and its position."""

    def __init__(
        self, lab: "Lab", journal: Journal, dispatcher: Dispatcher, loop: asyncio.AbstractEventLoop
    ) -> None:
        super().__init__(lambda: self._stopped)
        self.journal = journal
        self.progress: Progress | None = None
        self.memory = 0
        self.started: float | None = None
        self.time_limit: float | None = None
        self.room: float = float("inf")
        """Bytes that its tasks may still store."""
        self._lab, self._dispatcher, self._soon = lab, dispatcher, loop.call_soon_threadsafe
        self._calls, self._replaying, self._stopped = 0, False, False
        self._batch: Batch | None = None

    def stop(self) -> None:
        """Any thread may call this."""
        self._stopped = True
        if batch := self._batch:
            batch.events.put(("stop", 0, None))

    def rewound(self) -> Self:
        """Ready for the driver to start from its beginning."""
        self._calls, self._replaying = 0, self.started is not None
        return self

    def fuse(self, stage: str, driver: Callable[[], Any]) -> Any:
        return self.map(stage, [driver], 1)[0]

    def map(self, stage: str, tasks: Sequence[Callable[[], Any]], batch: int) -> list[Any]:
        self._calls += 1
        groups = [tasks[span] for span in spans(len(tasks), batch)]
        outputs: dict[int, bytes] = {}
        losses = Counter[int]()
        for row in self.journal.tasks_of(self._calls) if self._replaying and groups else []:
            losses[row.position], self.room = row.losses, self.room - row.size
            if row.output is not None:
                outputs[row.position] = row.output
        if len(outputs) < len(groups):
            self._run(stage, groups, outputs, losses)
        store = self._lab.store
        return [one for index in range(len(groups)) for one in unpack(outputs.pop(index), store)]

    def _run(
        self, stage: str, groups: list[Any], outputs: dict[int, bytes], losses: Counter[int]
    ) -> None:
        """Fill in `outputs`. Of several errors the first by position is raised, as in process."""
        pending = {index for index in range(len(groups)) if index not in outputs}
        work, owner, events = self.journal.work, self.journal.owner, queue.SimpleQueue[Any]()
        batch = Batch(
            work, owner, self.memory, deque(sorted(pending)), lambda i: pack(groups[i]), events
        )
        self._batch, failure = batch, None
        self._soon(self._dispatcher.add, batch)
        try:
            while pending:
                self.progress = Progress(stage=stage, done=len(outputs), total=len(groups))
                event, index, detail = self._next(batch)
                if event == "lost" and index in pending:
                    losses[index] += 1
                    self._lost(stage, index, losses[index])
                    self._soon(self._dispatcher.retry, batch, index)
                elif event == "done" and index in pending and detail.problem:
                    log.info("task failed", stage=stage, traceback=detail.traceback)
                    failure, pending = detail.problem, {i for i in pending if i < index}
                    self._soon(self._dispatcher.drop, batch, index)
                elif event == "done" and index in pending:
                    self._done(stage, index, losses[index], detail)
                    outputs[index] = detail.packed
                    pending.remove(index)
        finally:
            self._batch = None
            self._soon(self._dispatcher.withdraw, batch)
            if pending:
                batch.landed.wait(3)
        if failure:
            raise failure.error()

    def _next(self, batch: Batch) -> tuple[str, int, Any]:
        """The next task that is done or lost. All else that can happen is dealt with here."""
        while not self._stopped:
            left = None
            if self.started and self.time_limit:
                left = self.started + self.time_limit - time.time()
            try:
                if left is not None and left <= 0:
                    raise queue.Empty
                event, index, detail = batch.events.get(timeout=left)
            except queue.Empty:
                raise JobFailed(
                    f"The job passed its time limit of {self.time_limit:g} s."
                ) from None
            if event in ("done", "lost"):
                return event, index, detail
            if event == "broken":
                raise detail
            if event == "stranded":
                raise JobFailed(
                    f"For {self._lab.settings.worker_wait:g} s no worker was connected that has "
                    f"the {self.memory / 1e9:.2f} GB of memory that this job needs."
                )
            if event == "started" and not self.started:
                self.started = time.time()
                self.journal.start(self.started)
                self._lab.changes.notify(self.journal.work)
        raise Cancelled("The job was cancelled.")

    def _done(self, stage: str, index: int, losses: int, outcome: Outcome) -> None:
        self.journal.record(self._calls, index, losses, outcome)
        log.info("task done", stage=stage, task=f"{self._calls}.{index}", seconds=outcome.seconds)
        metrics.TASK_SECONDS.observe(outcome.seconds)
        self.room -= outcome.stored_bytes
        if self.room < 0:
            raise QuotaExceeded(
                "This data, once decoded, is larger than what is left of your quota."
            )

    def _lost(self, stage: str, index: int, losses: int) -> None:
        self.journal.record(self._calls, index, losses, None)
        log.warning("task lost its worker", stage=stage, task=f"{self._calls}.{index}")
        metrics.TASKS_LOST.inc()
        if losses >= self._lab.settings.task_attempts:
            raise JobFailed(
                f"A task of the stage {stage!r} lost its worker {losses} times. It most likely "
                "needs more memory than a worker has."
            )
