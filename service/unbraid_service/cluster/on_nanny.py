"""What runs in the process that watches over a worker."""

import asyncio
import os
import signal
from typing import Any


def kill(address: str, dask_worker: Any) -> None:
    """End a worker whose task does not stop by itself. Its nanny starts another."""
    if dask_worker.worker_address == address and dask_worker.pid:
        os.kill(dask_worker.pid, signal.SIGKILL)


def refuse(reason: str, dask_worker: Any) -> None:
    dask_worker.refusal = reason
    dask_worker.closing = asyncio.ensure_future(dask_worker.close(reason=reason))
