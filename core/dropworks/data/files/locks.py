"""Lock files, which keep workers from downloading or decoding the same data at once."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from dropworks.data.progress import Progress

_POLL_SECONDS = 0.5


@contextmanager
def file_lock(path: Path, progress: Progress, doing: str) -> Iterator[None]:
    """Hold a lock that excludes other threads and processes, reporting progress while waiting."""
    lock = FileLock(path)
    while not lock.is_locked:
        with suppress(Timeout):
            lock.acquire(timeout=_POLL_SECONDS)
            break
        progress(f"Waiting for another worker that is {doing}")
    try:
        yield
    finally:
        lock.release()
