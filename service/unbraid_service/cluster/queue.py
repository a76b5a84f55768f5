"""Whose task runs next, and where. Nothing here knows of Dask."""

import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

WORKER_BASE = 300 * 10**6
"""Bytes that a worker holds before any task: Python, the libraries and compiled kernels."""


@dataclass(eq=False)
class Batch:
    """The tasks of one `map` of one job that have yet to run."""

    work: str
    user: str
    memory: int
    waiting: deque[int]
    pack: Callable[[int], bytes]
    events: queue.SimpleQueue[tuple[str, int, Any]]
    """What became of each task: (event, index, detail). See `ClusterRunner`."""
    runnable_at: float = field(default_factory=time.monotonic)
    landed: threading.Event = field(default_factory=threading.Event)
    """Set once the batch is withdrawn and none of its tasks runs any more."""


@dataclass(eq=False)
class Slot:
    """A worker. Those of one `pool` share its memory."""

    address: str
    name: str
    memory: int
    pool: str
    pool_memory: int
    ready: bool = False
    batch: Batch | None = None
    last_work: str = ""

    @property
    def capacity(self) -> int:
        return min(self.memory, self.pool_memory) - WORKER_BASE


class FairQueue:
    """The next task is of the user who has fewest running, and within theirs of the job that has.

    Ties go to whoever was served longest ago. A task that must wait for memory holds back the
    others in that pool, or a stream of small tasks could keep it waiting for ever.
    """

    def __init__(self) -> None:
        self.batches: list[Batch] = []
        self._served: dict[str, int] = {}
        self._turn = 0

    def take(self, slots: Iterable[Slot]) -> tuple[Batch, int, Slot] | None:
        slots = [slot for slot in slots if slot.ready]
        busy = [slot.batch for slot in slots if slot.batch]
        if len(busy) == len(slots):
            return None
        users, works = Counter(b.user for b in busy), Counter(b.work for b in busy)
        used = Counter[str]()
        for slot in slots:
            used[slot.pool] += slot.batch.memory if slot.batch else 0
        held = set[str]()
        for batch in sorted(
            (batch for batch in self.batches if batch.waiting),
            key=lambda b: (users[b.user], self._served.get(b.user, 0), works[b.work]),
        ):
            able = [s for s in slots if batch.memory <= s.capacity and s.pool not in held]
            free = [s for s in able if not s.batch and used[s.pool] + batch.memory <= s.pool_memory]
            if free:
                # The worker that ran the job's last task may still hold its arrays.
                slot = min(free, key=lambda s: (s.last_work != batch.work, s.memory))
                self._turn += 1
                self._served[batch.user] = self._turn
                self.batches.remove(batch)
                self.batches.append(batch)
                slot.batch, slot.last_work = batch, batch.work
                return batch, batch.waiting.popleft(), slot
            held.update(slot.pool for slot in able)
        return None
