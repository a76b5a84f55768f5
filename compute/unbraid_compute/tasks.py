"""The one `map` that all heavy work goes through.

A *driver* is a short function that calls `map`, `call` and `fuse`. In process these run on a
thread pool. In the service they run on the cluster and their outputs are stored, so that a driver
can be replayed after a restart. That gives drivers and tasks three rules:

- A driver makes the same calls in the same order every time, and does no heavy work. A large
  array in a task's output may reach it as a reference, of which it may use `shape` and `dtype`.
  The next task that is given the reference sees an ordinary array.
- A task is a module-level function, or a `partial` of one. It does not change its arguments.
- A task calls `checkpoint` at least twice a second, so that it can be cancelled.

Inside a task these functions run inline, so any driver can also be part of a task.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from unbraid_compute.errors import Cancelled

FUSE_BYTES = 2**28
"""Data up to this size is worked on in one task, where it is read only once."""


class Runner:
    """Runs tasks one after another in the calling thread. Subclasses run them elsewhere."""

    def __init__(self, cancelled: Callable[[], bool] = bool) -> None:
        self.cancelled = cancelled

    def map(self, stage: str, tasks: Sequence[Callable[[], Any]], batch: int) -> list[Any]:
        outputs = []
        for task in tasks:
            checkpoint()
            outputs.append(task())
        return outputs

    def fuse[Output](self, stage: str, driver: Callable[[], Output]) -> Output:
        return driver()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Send this thread's tasks to this runner."""
        token = _runner.set(self)
        try:
            yield
        finally:
            _runner.reset(token)


_INLINE = Runner()
_runner = ContextVar("runner", default=_INLINE)


def map[Item, Output](
    stage: str, function: Callable[[Item], Output], items: Iterable[Item], *, batch: int = 1
) -> list[Output]:
    """Apply `function` to each item, in parallel, and return the outputs in order.

    `stage` is the word that progress bars show. The cluster runs `batch` items per task, which
    pays for items that take under a tenth of a second.
    """
    return _runner.get().map(stage, [partial(function, item) for item in items], batch)


def call[**Arguments, Output](
    stage: str,
    function: Callable[Arguments, Output],
    *args: Arguments.args,
    **kwargs: Arguments.kwargs,
) -> Output:
    """Run one task."""
    return _runner.get().map(stage, [partial(function, *args, **kwargs)], 1)[0]


def fuse[Output](stage: str, driver: Callable[[], Output], *, size: int) -> Output:
    """Run a driver over `size` bytes of data; as a single task on the cluster if that is little."""
    return _runner.get().fuse(stage, driver) if size <= FUSE_BYTES else driver()


def checkpoint() -> None:
    """Raise `Cancelled` if the work that this task belongs to was stopped."""
    if _runner.get().cancelled():
        raise Cancelled("The job was cancelled.")
