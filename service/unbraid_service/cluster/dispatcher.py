"""Hands tasks from the fair queue to Dask, never more than one per worker."""

import asyncio
import secrets
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from distributed import Client, KilledWorker, Security

from unbraid_compute.errors import Cancelled
from unbraid_service.cluster import on_nanny, on_worker
from unbraid_service.cluster.processes import embedded_memory
from unbraid_service.cluster.queue import Batch, FairQueue, Slot
from unbraid_service.logs import log
from unbraid_service.settings import Settings

POLL_SECONDS = 0.25
GRACE_SECONDS = 1.2
"""How long a cancelled task has to return before its worker is killed."""


@dataclass(eq=False)
class _Flight:
    batch: Batch
    index: int
    slot: Slot
    prefix: str
    stopping: bool = False
    gone: asyncio.Future[str] = field(default_factory=asyncio.Future)
    """Set to "lost" when the worker is gone, and to "again" when the scheduler is."""


class Dispatcher:
    """Lives on the event loop. Other threads reach it through `call_soon_threadsafe`."""

    def __init__(self, settings: Settings, marker: str) -> None:
        self._settings, self._marker = settings, marker
        self.queue = FairQueue()
        self.slots: dict[str, Slot] = {}
        self.refused: dict[str, str] = {}
        """The reason, by the worker's name."""
        self._client: Any = None
        self._futures: list[Any] = []
        """Dask spaces its messages by up to 10 ms, so releasing each future as it ends would hold
        up the next task. They are released together, at each poll."""
        self._flights: set[_Flight] = set()
        self._background: set[asyncio.Task[Any]] = set()

    @property
    def capacity(self) -> int | None:
        """The most memory that a task can have, unless no worker is there to tell."""
        if not self._settings.scheduler:
            return self._new_slot("", "", self._settings.worker_memory or 0).capacity
        return max((slot.capacity for slot in list(self.slots.values())), default=None)

    def add(self, batch: Batch) -> None:
        self.queue.batches.append(batch)
        self._dispatch()

    def retry(self, batch: Batch, index: int) -> None:
        batch.waiting.appendleft(index)
        self._dispatch()

    def drop(self, batch: Batch, after: int) -> None:
        """Stop a batch's tasks that come after one index."""
        batch.waiting = deque(index for index in batch.waiting if index <= after)
        for flight in self._flights:
            if flight.batch is batch and flight.index > after and not flight.stopping:
                flight.stopping = True
                self._spawn(self._stop(flight))

    def withdraw(self, batch: Batch) -> None:
        self.drop(batch, -1)
        self.queue.batches.remove(batch)
        self._settle(batch)

    def _settle(self, batch: Batch) -> None:
        if batch not in self.queue.batches and all(f.batch is not batch for f in self._flights):
            batch.landed.set()
        self._dispatch()

    async def run(self, address: str, tls: Security) -> None:
        """Follow the scheduler's workers, and connect again whenever it is lost."""
        while True:
            self._client = Client(
                address, security=tls, asynchronous=True, set_as_default=False, timeout=5
            )
            try:
                await self._client
                connection = self._client.scheduler_comm
                while self._client.scheduler_comm is connection and not connection.closed():
                    async with asyncio.timeout(30):
                        identity = await self._client.scheduler.identity(n_workers=-1)
                    self._follow(identity["workers"])
                    self._futures.clear()
                    await asyncio.sleep(POLL_SECONDS if self.slots else POLL_SECONDS / 5)
            except Exception as error:
                log.warning("no scheduler", scheduler=address, cause=str(error))
            finally:
                self._follow({}, "again")
                with suppress(Exception):
                    await asyncio.wait_for(self._client.close(), 2)
            await asyncio.sleep(POLL_SECONDS)

    def _follow(self, workers: dict[str, Any], fate: str = "lost") -> None:
        for address in self.slots.keys() - workers.keys():
            log.info("worker left", worker=self.slots.pop(address).name)
        for flight in self._flights:
            if self.slots.get(flight.slot.address) is not flight.slot and not flight.gone.done():
                flight.gone.set_result(fate)
        for address in workers.keys() - self.slots.keys():
            name, memory = str(workers[address]["name"]), workers[address]["memory_limit"]
            self.slots[address] = self._new_slot(address, name, memory)
            self._spawn(self._admit(self.slots[address]))
        now, largest = time.monotonic(), max((s.capacity for s in self._ready()), default=-1)
        for batch in self.queue.batches:
            if batch.memory <= largest:
                batch.runnable_at = now
            elif now - batch.runnable_at > self._settings.worker_wait:
                batch.events.put(("stranded", 0, None))

    def _ready(self) -> list[Slot]:
        return [slot for slot in self.slots.values() if slot.ready]

    def _new_slot(self, address: str, name: str, memory: int) -> Slot:
        memory = memory or 2**62
        if self._settings.scheduler:
            return Slot(address, name, memory, address, memory)
        return Slot(address, name, memory, "embedded", embedded_memory(self._settings))

    async def _admit(self, slot: Slot) -> None:
        try:
            reason = await self._objection(slot)
        except Exception as error:
            # It may have died just now. If it is still there, it is asked again.
            self.refused[slot.name] = f"It could not start a task or read the store: {error}"
            log.warning("worker not ready", worker=slot.name, cause=str(error))
            await asyncio.sleep(5)
            if self.slots.get(slot.address) is slot:
                del self.slots[slot.address]
            return
        self.refused.pop(slot.name, None)
        if reason:
            slot.memory, self.refused[slot.name] = 0, reason
            log.error("worker refused", worker=slot.name, reason=reason)
            message = f"The server refused worker {slot.name}. {reason}"
            await self._tell(slot, on_nanny.refuse, message, nanny=True)
        else:
            slot.ready = True
            log.info("worker joined", worker=slot.name, memory=slot.memory)
            self._dispatch()

    async def _objection(self, slot: Slot) -> str | None:
        about = (await self._client.run(on_worker.greet, workers=[slot.address]))[slot.address]
        for name, ours in on_worker.versions().items():
            if (theirs := about["versions"].get(name)) != ours:
                return f"It has {name} {theirs}, and the server has {ours}."
        if about["threads"] != 1:
            return f"It has {about['threads']} threads. Start more workers with one thread each."
        location = self._settings.store_location
        if await self._submit(slot, "warm-up", on_worker.warm_up, location) != self._marker:
            return f"It does not see the server's store at {location}."
        return None

    def _submit(self, slot: Slot, name: str, function: Any, *arguments: Any) -> Any:
        key = f"{name}-{secrets.token_hex(4)}"
        self._futures.append(
            self._client.submit(function, *arguments, key=key, workers=[slot.address])
        )
        return self._futures[-1]

    def _dispatch(self) -> None:
        while taken := self.queue.take(self.slots.values()):
            batch, index, slot = taken
            flight = _Flight(batch, index, slot, f"work/{batch.work}/{secrets.token_hex(6)}")
            self._flights.add(flight)
            self._spawn(self._fly(flight))

    async def _fly(self, flight: _Flight) -> None:
        batch, index = flight.batch, flight.index
        batch.events.put(("started", index, None))
        running = asyncio.ensure_future(self._attempt(flight))
        either: list[asyncio.Future[Any]] = [running, flight.gone]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if running.done() and not running.cancelled():
            fate, detail = running.result()
        else:
            fate, detail = flight.gone.result() if flight.gone.done() else "again", None
        running.cancel()
        self._flights.remove(flight)
        flight.slot.batch = None
        if fate in ("lost", "again") and self.slots.get(flight.slot.address) is flight.slot:
            del self.slots[flight.slot.address]
        if fate == "again" and not flight.stopping:
            batch.waiting.appendleft(index)
        elif not flight.stopping:
            batch.events.put((fate, index, detail))
        self._settle(batch)

    async def _attempt(self, flight: _Flight) -> tuple[str, Any]:
        try:
            packed = await asyncio.to_thread(flight.batch.pack, flight.index)
        except Exception as error:
            return "broken", error
        arguments = self._settings.store_location, flight.prefix, packed
        try:
            outcome = await self._submit(flight.slot, flight.prefix, on_worker.run, *arguments)
        except KilledWorker:
            return "lost", None
        except Exception as error:
            log.warning("task interrupted", job=flight.batch.work, cause=repr(error))
            # Dask's word for a scheduler that is gone is a cancelled future.
            with suppress(TimeoutError):
                return await asyncio.wait_for(asyncio.shield(flight.gone), 5), None
            return "lost", None
        # A worker that is closing stops its task, which nobody has cancelled.
        stopped = outcome.problem and isinstance(outcome.problem.error(), Cancelled)
        return ("lost", None) if stopped and not flight.stopping else ("done", outcome)

    async def _stop(self, flight: _Flight) -> None:
        self._spawn(self._tell(flight.slot, on_worker.stop, flight.prefix))
        await asyncio.sleep(GRACE_SECONDS)
        if flight in self._flights:
            log.warning("killing a worker to stop its task", job=flight.batch.work)
            await self._tell(flight.slot, on_nanny.kill, flight.slot.address, nanny=True)

    async def _tell(self, slot: Slot, function: Any, argument: str, nanny: bool = False) -> None:
        """A worker that cannot be told is gone, which `_follow` will see."""
        with suppress(Exception):
            await self._client.run(function, argument, workers=[slot.address], nanny=nanny)

    def _spawn(self, coroutine: Any) -> None:
        task = asyncio.ensure_future(coroutine)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
