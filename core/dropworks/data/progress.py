"""Progress messages during long work. A callback may raise an exception to abort that work."""

import time
from collections.abc import Callable

Progress = Callable[[str], None]

_INTERVAL = 0.5


def silent(message: str) -> None:
    """A progress callback that discards its messages."""


def throttled(progress: Progress) -> Progress:
    """Pass on the first message, and then two a second at most."""
    due = 0.0

    def report(message: str) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + _INTERVAL
            progress(message)

    return report
