"""Schedulers and workers, set up alike whether they are embedded or run by themselves."""

import asyncio
import logging
import shutil
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import dask
from distributed import Nanny, Scheduler, Security
from distributed.system import MEMORY_LIMIT

from unbraid_compute.errors import InvalidInput, UnbraidError
from unbraid_service.cluster.tls import security, write_certificates
from unbraid_service.logs import log
from unbraid_service.settings import Settings

CONFIG: dict[str, Any] = {
    # Retries are counted in the database, and the queue alone decides where a task runs.
    "scheduler.allowed-failures": 0,
    "scheduler.work-stealing": False,
    "scheduler.active-memory-manager.start": False,
    # TLS does not cover Dask's HTTP ports.
    "scheduler.http.routes": [],
    "worker.http.routes": [],
    # Workers hold no data that could be spilled. One that nears its limit is restarted.
    "worker.memory.target": False,
    "worker.memory.spill": False,
    "worker.memory.pause": False,
    "worker.profile.enabled": False,
    "admin.tick.interval": "500ms",
    "admin.tick.limit": "1h",
    "comm.timeouts.connect": "5s",
    # Large blocks go back to the system at once. Dask's default does that with small ones too,
    # which makes every temporary array slow.
    "nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**25,
    "nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**23,
    "nanny.pre-spawn-environ.MALLOC_ARENA_MAX": 2,
}


def configure_dask() -> None:
    dask.config.set({f"distributed.{name}": value for name, value in CONFIG.items()})


def new_scheduler(tls: Security, host: str, port: int, worker_timeout: float = 120) -> Scheduler:
    return Scheduler(
        protocol="tls",
        host=host,
        port=port,
        security=tls,
        worker_ttl=worker_timeout,
        dashboard=False,
        dashboard_address="127.0.0.1:0",
    )


def new_worker(scheduler: str, tls: Security, memory: int, **options: Any) -> Nanny:
    """One thread per process, so that a task which crashes takes no other with it."""
    return Nanny(
        scheduler,
        security=tls,
        nthreads=1,
        memory_limit=memory,
        dashboard=False,
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.WARNING,
        preload="unbraid_service.cluster.on_worker",
        **options,
    )


def embedded_memory(settings: Settings) -> int:
    return settings.memory or int(0.8 * MEMORY_LIMIT)


@asynccontextmanager
async def cluster(settings: Settings) -> AsyncIterator[tuple[str, Security]]:
    """The scheduler's address and its credentials. Embedded workers join a little later."""
    configure_dask()
    if settings.scheduler:
        yield settings.scheduler, security(settings.certificates)
        return
    folder = settings.data_dir / "cluster"
    shutil.rmtree(folder, ignore_errors=True)
    write_certificates(folder)
    tls, memory = security(folder), settings.worker_memory or embedded_memory(settings)
    async with new_scheduler(tls, "127.0.0.1", 0) as scheduler:
        workers = asyncio.create_task(
            keep_workers(scheduler.address, tls, settings.workers, memory, "127.0.0.1", folder)
        )
        try:
            yield scheduler.address, tls
        finally:
            await cancel_all([workers], 10)


async def keep_workers(
    scheduler: str, tls: Security, count: int, memory: int, host: str | None, scratch: Path | None
) -> None:
    """Run workers that join again whenever they lose the scheduler, unless they are refused."""

    async def keep() -> None:
        while True:
            nanny = new_worker(scheduler, tls, memory, host=host, local_directory=scratch)
            try:
                await nanny
                await nanny.finished()
            except Exception as error:
                log.warning("worker could not join", scheduler=scheduler, cause=str(error))
            finally:
                await nanny.close(timeout=3)
            if refusal := getattr(nanny, "refusal", None):
                raise UnbraidError(refusal)
            await asyncio.sleep(0.5)

    keepers = [asyncio.create_task(keep()) for _ in range(count)]
    try:
        await asyncio.gather(*keepers)
    finally:
        await cancel_all(keepers, 4)


async def cancel_all(tasks: Iterable[asyncio.Task[Any]], patience: float) -> None:
    """A cancellation that comes just as a Dask call returns can be swallowed, so it is repeated."""
    pending = set(tasks)
    while pending:
        for task in pending:
            task.cancel()
        _, pending = await asyncio.wait(pending, timeout=patience)


async def run_scheduler(certificates: Path | None, host: str, port: int, timeout: float) -> None:
    configure_dask()
    async with new_scheduler(security(certificates), host, port, timeout) as scheduler:
        log.info("listening", address=scheduler.address)
        await scheduler.finished()


async def run_workers(settings: Settings, host: str | None) -> None:
    if not settings.scheduler:
        raise InvalidInput("scheduler: name one, such as tls://head:8786.")
    configure_dask()
    memory = settings.worker_memory or embedded_memory(settings) // settings.workers
    tls = security(settings.certificates)
    await keep_workers(settings.scheduler, tls, settings.workers, memory, host, None)
