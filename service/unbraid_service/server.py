"""`unbraid serve`: take the data folder and the port, start the cluster, and run the API."""

import asyncio
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module

from filelock import FileLock, Timeout

from unbraid import discovery
from unbraid.errors import Conflict
from unbraid_service.cluster.processes import cluster
from unbraid_service.logs import configure_logs
from unbraid_service.settings import Settings


def serve(settings: Settings) -> None:
    configure_logs()
    with alone(settings), _listen(settings) as listener:
        asyncio.run(_run(settings, listener))


@contextmanager
def alone(settings: Settings) -> Iterator[None]:
    """Two servers on one folder would run every job twice."""
    settings.data_dir.mkdir(0o700, parents=True, exist_ok=True)
    try:
        lock = FileLock(settings.data_dir / discovery.LOCK).acquire(timeout=2)
    except Timeout:
        raise Conflict(f"A server is running on {settings.data_dir}.") from None
    with lock:
        (settings.data_dir / discovery.ADDRESS).unlink(missing_ok=True)
        yield


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=1024)
    except OSError as error:
        raise Conflict(f"Cannot listen on {settings.host}:{settings.port}: {error}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _run(settings: Settings, listener: socket.socket) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
    async with cluster(settings) as (address, tls):
        # The workers start while the rest of the service is imported.
        lifetime = await asyncio.to_thread(import_module, "unbraid_service.lifetime")
        await lifetime.run_api(settings, listener, address, tls)
