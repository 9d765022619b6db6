"""Monitors whether a storage can be written."""

import errno
import os
import secrets
import shutil
import threading
import time
from contextlib import suppress

from dropworks.errors import StorageError
from dropworks.storage import Storage

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1.0, 30.0
_POLL_SECONDS = 0.2
_SMALLEST_PROBE, _LARGEST_PROBE = 4096, 256 * 2**20


class StorageWatch:
    """Writes probe files from a background thread, so that a hanging storage blocks no caller.

    A nearly full disk may accept a small file but not a checkpoint, so after a failed write a probe
    needs as much room as that write did. The pause before the probe doubles with each consecutive
    fault. That backoff also slows the retries of work that keeps failing even though the probes
    succeed.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._key = f"jobs/{secrets.token_hex(6)}.probe"
        self._lock = threading.Lock()
        self._error: StorageError | None = None
        self._size = 0
        self._pause, self._due = _FIRST_PAUSE_SECONDS, 0.0
        self._stopped = threading.Event()

    @property
    def fault(self) -> str | None:
        """The reason why the storage can't be written, or None while it can be."""
        error = self._error
        return str(error) if error else None

    def start(self) -> None:
        threading.Thread(target=self._run, name="storage-watch", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def note(self, error: StorageError) -> None:
        """Record a failed write. The fault lasts until a probe of that write's size succeeds."""
        with self._lock:
            if self._error is None:
                self._error = error
                self._back_off()
            self._size = max(self._size, error.size)

    def forget_size(self) -> None:
        """Go back to small probes, because no work is waiting to repeat the failed write."""
        with self._lock:
            if self._size:
                self._size, self._due = 0, 0.0

    def check(self) -> None:
        """Probe now."""
        earlier_error, size, error = self._error, self._size, None
        try:
            self._probe(size)
        except StorageError as failure:
            error = failure
        with self._lock:
            if (self._error, self._size) != (earlier_error, size):
                # Another thread changed the fault or its size during the probe, so the result is
                # stale.
                return
            if error:
                self._error = earlier_error if size else error
                self._back_off()
            else:
                if earlier_error is None:
                    self._pause = _FIRST_PAUSE_SECONDS
                self._error, self._size = None, 0
                self._due = time.monotonic() + _LONGEST_PAUSE_SECONDS

    def _back_off(self) -> None:
        self._due = time.monotonic() + self._pause
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)

    def _run(self) -> None:
        while not self._stopped.is_set():
            if time.monotonic() >= self._due:
                self.check()
            self._stopped.wait(_POLL_SECONDS)

    def _probe(self, size: int) -> None:
        if size and (folder := self._storage.local_path("")):
            # Check the free space first. Writing a probe that can't fit would fill the disk for a
            # moment, and make other processes' writes fail.
            with self._storage.writing(self._key, size), suppress(FileNotFoundError):
                if shutil.disk_usage(folder).free < size:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._storage.write(self._key, bytes(min(max(size, _SMALLEST_PROBE), _LARGEST_PROBE)))
        self._storage.delete(self._key)
