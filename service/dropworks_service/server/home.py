"""Taking a home. It has one embedded Ray at most, and its SQLite database is open on one host.

SQLite's processes coordinate through shared memory, so a second host would corrupt the database.
"""

import fcntl
import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from filelock import FileLock, Timeout

from dropworks.files import atomic_write
from dropworks.presence import SILENCE_SECONDS, Presence, presence_files
from dropworks_service.errors import HomeTaken, StartupError
from dropworks_service.settings import ServerSettings

logger = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 1.0
_FORGET_SECONDS = 30 * 24 * 3600


@contextmanager
def locked_for_one_server(settings: ServerSettings) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(settings.home / "server.lock", blocking=False))
        except Timeout:
            refuse_other_hosts(settings)
            advice = "Use that one, or set DROPWORKS_HOME to another folder."
            raise HomeTaken(f"A server is already running on {settings.home}. {advice}") from None
        yield


@contextmanager
def present(settings: ServerSettings, server: Presence, *, sole_host: bool) -> Iterator[None]:
    """Show clients and other hosts that this server lives, for as long as the block lasts."""
    if sole_host:
        refuse_other_hosts(settings)
    # A server that starts at the port of a crashed one replaces that one's file.
    name = sha256(f"{server.host_id} {server.url}".encode()).hexdigest()[:16]
    path = settings.presence_dir / f"{name}.json"
    with ExitStack() as stack:
        with atomic_write(path, private=True) as file:
            file.write(server.model_dump_json().encode())
        held = stack.enter_context(path.open("r+b"))
        stack.callback(path.unlink, missing_ok=True)
        fcntl.flock(held, fcntl.LOCK_EX)
        stack.enter_context(_heartbeat(held.fileno()))
        if sole_host:  # Another host may have looked at the same moment as this one.
            refuse_other_hosts(settings)
        yield


def refuse_other_hosts(settings: ServerSettings) -> None:
    """Watch each other host's file until it shows a sign of life, or has been silent too long."""
    folder = settings.presence_dir
    folder.mkdir(mode=0o700, exist_ok=True)
    first_seen: dict[Path, float] = {}
    started, warned = time.monotonic(), False
    while True:
        folder.touch()  # The file system's clock is the one that all hosts share.
        now, waited = folder.stat().st_mtime, time.monotonic() - started
        silent = []
        for seen in presence_files(folder):
            if seen.may_be_alive(now) and not seen.server.is_local:
                touched = seen.touched_at != first_seen.setdefault(seen.path, seen.touched_at)
                if seen.locked or touched:
                    raise StartupError(seen.server.directions(settings.home))
                silent.append(seen)
            elif not seen.locked and now - seen.touched_at > _FORGET_SECONDS:
                seen.path.unlink(missing_ok=True)
        if not silent or waited > SILENCE_SECONDS:  # A clock that was set back keeps files recent.
            for seen in silent:
                seen.path.unlink(missing_ok=True)
            return
        if waited > 3 * _HEARTBEAT_SECONDS and not warned:
            warned = True
            message = "The server on %s is silent. Waiting up to %d s to be sure that it has died."
            logger.warning(message, silent[0].server.host, SILENCE_SECONDS)
        time.sleep(_HEARTBEAT_SECONDS / 4)


@contextmanager
def _heartbeat(descriptor: int) -> Iterator[None]:
    done = threading.Event()

    def beat() -> None:
        while not done.wait(_HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(descriptor)

    thread = threading.Thread(target=beat, name="heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
