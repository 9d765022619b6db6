"""Signs of life during long work. A callback may raise to stop that work."""

import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

Progress = Callable[[str], None]

_INTERVAL = 0.5
_CHUNK = 2**20


def silent(message: str) -> None:
    """Progress that nobody follows."""


def throttled(progress: Progress) -> Progress:
    """Pass on the first message, and then two a second at most."""
    due = 0.0

    def report(message: str) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + _INTERVAL
            progress(message)

    return report


def copy(reader: IO[bytes], writer: IO[bytes], progress: Progress, doing: str) -> None:
    done = 0
    while chunk := reader.read(_CHUNK):
        done += writer.write(chunk)
        progress(f"{doing}: {done / 2**20:,.0f} MiB")
    writer.flush()


def checksum(reader: IO[bytes], size: int, progress: Progress = silent, doing: str = "") -> int:
    """The CRC-32 of the next `size` bytes."""
    value = 0
    for done in range(0, size, _CHUNK):
        progress(f"{doing}: {done / 2**20:,.0f} MiB")
        value = zlib.crc32(reader.read(min(_CHUNK, size - done)), value)
    return value


@contextmanager
def taking_turns(path: Path, progress: Progress, doing: str) -> Iterator[None]:
    """Hold a lock file against other threads and processes."""
    lock = FileLock(path)
    while not lock.is_locked:
        with suppress(Timeout):
            lock.acquire(timeout=_INTERVAL)
            break
        progress(f"Waiting for another worker that is {doing}")
    try:
        yield
    finally:
        lock.release()
