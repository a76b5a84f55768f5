"""The API and its chores, from their start to a clean stop."""

import asyncio
import gc
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

import uvicorn
from distributed import Security
from fastapi import FastAPI
from sqlalchemy import func, select

from unbraid import discovery
from unbraid.errors import Conflict
from unbraid_service.app import make_app
from unbraid_service.cluster.processes import cancel_all
from unbraid_service.lab import Lab, open_lab
from unbraid_service.logs import log
from unbraid_service.records.files import collect_stalled_uploads
from unbraid_service.records.users import Accounts
from unbraid_service.settings import Settings
from unbraid_service.work.trash import empty_trash

ONE_SERVER = 0x756E6272
"""The number of PostgreSQL's advisory lock that a server holds."""


async def run_api(
    settings: Settings, listener: socket.socket, scheduler: str, tls: Security
) -> None:
    app = make_app()
    app.state.lab = lab = open_lab(settings)
    with _alone_on_database(lab):
        Accounts(lab.database, settings).ensure_admin()
        http = _Http(app, lab)
        chores = [
            asyncio.create_task(lab.supervisor.dispatcher.run(scheduler, tls)),
            asyncio.create_task(_sweep(lab)),
        ]
        lab.supervisor.resume()
        discovery.announce(settings.data_dir, url := _local_url(listener))
        log.info("listening", url=url, admin_token_file=str(settings.data_dir / discovery.TOKEN))
        # Requests should wait neither for a collection of all that was imported, nor for a driver.
        gc.freeze()
        sys.setswitchinterval(0.001)
        try:
            await http.serve([listener])
        finally:
            await _stop(lab, chores)
    log.info("stopped")


class _Http(uvicorn.Server):
    """On a signal it first ends the long polls and event streams."""

    def __init__(self, app: FastAPI, lab: Lab) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                timeout_graceful_shutdown=2,
            )
        )
        self._changes = lab.changes
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._changes.close()
        self.should_exit = True


@contextmanager
def _alone_on_database(lab: Lab) -> Iterator[None]:
    connection = lab.database.engine.connect()
    try:
        if not lab.database.sqlite:
            if not connection.scalar(select(func.pg_try_advisory_lock(ONE_SERVER))):
                raise Conflict("Another server is running on this database.")
            connection.commit()
        yield
    finally:
        connection.invalidate()


def _local_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def _stop(lab: Lab, chores: list[asyncio.Task[None]]) -> None:
    lab.supervisor.close()
    with suppress(TimeoutError):
        async with asyncio.timeout(4):
            while not lab.supervisor.idle:
                await asyncio.sleep(0.02)
    await cancel_all(chores, 1)


async def _sweep(lab: Lab) -> None:
    while True:
        for chore in (collect_stalled_uploads, empty_trash):
            try:
                await asyncio.to_thread(chore, lab)
            except Exception:
                log.exception("sweep failed")
        await asyncio.sleep(lab.settings.sweep_interval)
