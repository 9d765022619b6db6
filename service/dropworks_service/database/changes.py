"""Wakes this process's long polls and streams when it commits.

Commits by other processes are not announced, so every wait has a timeout.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_POLL_SECONDS = 0.5


class Changes:
    def __init__(self) -> None:
        self._listeners: set[Callable[[], object]] = set()

    def announce(self) -> None:
        for listener in self._listeners.copy():
            listener()

    @contextmanager
    def calling(self, listener: Callable[[], object]) -> Iterator[None]:
        self._listeners.add(listener)
        try:
            yield
        finally:
            self._listeners.discard(listener)

    @contextmanager
    def watch(self) -> Iterator["Watch"]:
        watch = Watch()
        with self.calling(watch.wake):
            yield watch


class Watch:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()

    def wake(self) -> None:
        self._loop.call_soon_threadsafe(self._changed.set)

    async def next(self) -> None:
        """Return when something may have changed since the last call."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._changed.wait(), _POLL_SECONDS)
        self._changed.clear()
