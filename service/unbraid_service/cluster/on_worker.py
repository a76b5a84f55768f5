"""What runs in a worker's process."""

import hashlib
import os
import platform
import threading
import time
import traceback
from collections import OrderedDict
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from unbraid.errors import Problem, problem_of
from unbraid_compute import __version__
from unbraid_compute.tasks import Runner, checkpoint
from unbraid_compute.threads import one_blas_thread
from unbraid_service.logs import configure_logs
from unbraid_service.store.arrays import StoredArray
from unbraid_service.store.files import Scratch
from unbraid_service.store.objects import Store, open_store
from unbraid_service.store.packing import pack, unpack

CACHE_BYTES = 2**28
"""Arrays stay in memory for the next task up to this size, or a tenth of the worker's limit."""


@dataclass(frozen=True)
class Outcome:
    packed: bytes = b""
    problem: Problem | None = None
    traceback: str = ""
    stored_bytes: int = 0
    seconds: float = 0.0


class _Process:
    """What a worker keeps between tasks."""

    def __init__(self) -> None:
        self.arrays: OrderedDict[str, np.ndarray] = OrderedDict()
        self.running: dict[str, threading.Event] = {}
        self.scratch = Scratch()
        self.cache_bytes = CACHE_BYTES

    def forget(self, wanted: bytes, most: int) -> None:
        """Drop the oldest arrays, but for those whose keys stand in the pickle `wanted`."""
        spare = [key for key in self.arrays if key.encode() not in wanted]
        size = sum(self.arrays[key].nbytes for key in spare)
        while size > most:
            size -= self.arrays.pop(spare.pop(0)).nbytes


_process = cache(_Process)


class Attempt:
    """One run of a task. It writes only under its own prefix, which the server may publish."""

    def __init__(self, store: Store, prefix: str) -> None:
        self._store, self._prefix = store, prefix
        self._count = self.stored_bytes = 0
        self._known: dict[int, tuple[np.ndarray, StoredArray]] = {}

    def _new_key(self, size: int) -> str:
        checkpoint()
        self._count += 1
        self.stored_bytes += size
        return f"{self._prefix}/{self._count}"

    def read(self, stored: StoredArray) -> np.ndarray:
        arrays = _process().arrays
        if stored.key not in arrays:
            arrays[stored.key] = np.asarray(stored)
        arrays.move_to_end(stored.key)
        self._known[id(arrays[stored.key])] = arrays[stored.key], stored
        return arrays[stored.key]

    def keep(self, values: np.ndarray) -> StoredArray:
        """An array that the task was given, or returns twice, is not written again."""
        if id(values) not in self._known:
            stored = StoredArray.write(self._store, self._new_key(values.nbytes), values)
            self._known[id(values)] = values, stored
            if values.flags.forc and values.flags.writeable and values.base is None:
                _process().arrays[stored.key] = values
        return self._known[id(values)][1]

    def keep_file(self, path: Path) -> dict[str, Any]:
        size = path.stat().st_size
        with path.open("rb") as content:
            sha256 = hashlib.file_digest(content, "sha256").hexdigest()
        self._store.adopt(key := self._new_key(size), path)
        return {"key": key, "size": size, "sha256": sha256}


attempt: ContextVar[Attempt] = ContextVar("attempt")


def run(location: str, prefix: str, packed: bytes) -> Outcome:
    """Run a batch of tasks. A failure is an outcome too, so that Dask sees only lost workers."""
    process, start = _process(), time.perf_counter()
    stop = process.running.setdefault(prefix, threading.Event())
    idle = attempt.set(this := Attempt(store := open_store(location), prefix))
    try:
        with one_blas_thread, Runner(stop.is_set).active():
            process.forget(packed, process.cache_bytes // 4)
            tasks = unpack(packed, store, this.read, partial(process.scratch.open, store))
            output = pack(Runner().map("", tasks, 1), this.keep)
            store.sync(prefix)
        return Outcome(output, stored_bytes=this.stored_bytes, seconds=time.perf_counter() - start)
    except Exception as error:
        return Outcome(problem=problem_of(error), traceback=traceback.format_exc())
    finally:
        attempt.reset(idle)
        process.forget(b"", process.cache_bytes)
        del process.running[prefix]
        process.scratch.end_task()


def scratch_folder() -> Path:
    return _process().scratch.path


def stop(prefix: str) -> None:
    _process().running.setdefault(prefix, threading.Event()).set()


def _stop_all() -> None:
    for flag in list(_process().running.values()):
        flag.set()


def versions() -> dict[str, str]:
    """What must be the same on the server and its workers, for results and pickles to be."""
    libraries = {name: version(name) for name in ("numpy", "scipy", "numba")}
    return {
        "unbraid": __version__,
        "Python": platform.python_version().rpartition(".")[0],
        **libraries,
    }


def greet(dask_worker: Any) -> dict[str, Any]:
    """Tell a server about this worker. Tasks of the server before it are of no use any more."""
    _stop_all()
    return {"versions": versions(), "threads": dask_worker.state.nthreads}


def warm_up(location: str) -> str | None:
    """Pay for imports before the first task, and return the marker of the store as seen here."""
    from unbraid_compute.methods import SPECS
    from unbraid_compute.numerics.kernels import exp_negative

    for spec in SPECS.values():
        spec.solver_class()
    with one_blas_thread:
        exp_negative(np.float32(0))
    return open_store(location).marker()


def dask_setup(worker: Any) -> None:
    """Dask calls this in each new worker. The API stays quick on a machine that they fill."""
    os.nice(5)
    configure_logs()
    _process().scratch = Scratch(worker.local_directory)
    _process().cache_bytes = min(CACHE_BYTES, (worker.memory_manager.memory_limit or 2**62) // 10)


def dask_teardown(worker: Any) -> None:
    """Dask calls this as a worker closes, and would otherwise wait for a task that nobody wants."""
    _stop_all()
