"""Running tasks in this process."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from unbraid_compute.errors import InvalidInput
from unbraid_compute.tasks import Runner, checkpoint

Progress = Callable[[str, int, int], None]
"""Told the stage, how many of its tasks are done, and how many it has."""


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 - it brings a BLAS of its own, which must be seen here

    return ThreadpoolController()


class _OneBlasThread:
    """BLAS rounds differently with each thread count, so tasks always get one thread.

    The limit is process-wide: it is lifted when the last of several overlapping runs ends.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._limit = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit.enter_context(_blas().limit(limits=1))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.close()


one_blas_thread = _OneBlasThread()


class ThreadRunner(Runner):
    def __init__(self, threads: int, progress: Progress | None) -> None:
        self._stop = threading.Event()
        super().__init__(self._stop.is_set)
        self._pool = ThreadPoolExecutor(threads)
        self._threads = threads
        self._progress = progress

    def map(self, stage: str, tasks: Sequence[Callable[[], Any]], batch: int) -> list[Any]:
        parallel = self._threads > 1 and len(tasks) > 1
        outputs: list[Any] = []
        self._report(stage, 0, len(tasks))
        for output in self._pool.map(self._run, tasks) if parallel else map(self._run, tasks):
            outputs.append(output)
            self._report(stage, len(outputs), len(tasks))
        return outputs

    def _run(self, task: Callable[[], Any]) -> Any:
        with Runner(self.cancelled).active():
            checkpoint()
            return task()

    def _report(self, stage: str, done: int, total: int) -> None:
        if self._progress:
            self._progress(stage, done, total)

    def close(self) -> None:
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)


@contextmanager
def on_threads(threads: int | None = None, progress: Progress | None = None) -> Iterator[None]:
    """Run the drivers in this block on a thread pool; by default one thread per core."""
    if threads is not None and threads < 1:
        raise InvalidInput("threads: there must be at least 1.")
    runner = ThreadRunner(threads or available_cores(), progress)
    try:
        with one_blas_thread, runner.active():
            yield
    finally:
        runner.close()
