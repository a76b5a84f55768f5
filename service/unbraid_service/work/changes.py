"""Waking the requests that wait for news of some work."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Changes:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._watchers: dict[str, set[asyncio.Event]] = defaultdict(set)
        self.closing = False

    @contextmanager
    def watch(self, work: str) -> Iterator[asyncio.Event]:
        """An event that is set when the state changes, or the server shuts down."""
        self._watchers[work].add(event := asyncio.Event())
        try:
            yield event
        finally:
            self._watchers[work].remove(event)
            if not self._watchers[work]:
                del self._watchers[work]

    def notify(self, work: str) -> None:
        """Any thread may call this."""
        self._loop.call_soon_threadsafe(self._wake, work)

    def _wake(self, work: str) -> None:
        for event in self._watchers.get(work, ()):
            event.set()

    def close(self) -> None:
        self.closing = True
        for work in list(self._watchers):
            self.notify(work)
