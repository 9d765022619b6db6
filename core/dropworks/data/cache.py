"""Decoded copies of a data set, under `prepared/` in the storage. Any may be deleted."""

import hashlib
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO

from dropworks.data.examples import Pixels
from dropworks.data.progress import Progress, copy, taking_turns
from dropworks.storage import Storage

VERSION = 1
"""Raise it with any change to the pixels or the digests that the same files give."""
COPIES_KEPT = 12
"""For each data set: three splits at four sizes or subsets."""
DIGESTS_KEPT = 100
DAYS_KEPT = 30
DISK_SHARE = 0.5
"""The most that one copy takes of the free disk space."""


def short_hash(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in (VERSION, *parts):
        digest.update(part if isinstance(part, bytes) else repr(part).encode() + b"\0")
    return digest.hexdigest()[:24]


def cache_folder(name: str) -> str:
    return f"prepared/{name}"


def local_copy(storage: Storage, key: str, progress: Progress) -> IO[bytes]:
    """The key's own file or, from S3, a nameless copy that goes when it is closed."""
    if path := storage.local_path(key):
        return path.open("rb")
    with nameless_file() as file, storage.open(key) as remote:
        copy(remote, file, progress, f"Fetching {key}")
    return file


@contextmanager
def nameless_file() -> Iterator[IO[bytes]]:
    """A temporary file that stays open if the block succeeds. Even a kill leaves nothing."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        yield file
        file.flush()
    except BaseException:
        file.close()
        raise


class Cache:
    def __init__(self, storage: Storage | None, name: str, progress: Progress) -> None:
        self._storage, self._folder = storage, cache_folder(name)
        self._progress = progress
        self._local = storage.local_path(self._folder) if storage else None

    def remember(self, name: str, compute: Callable[[], str]) -> str:
        """A digest, which is computed only if no process has stored it."""
        if self._storage is None:
            return compute()
        key = f"{self._folder}/{name}.digest"
        with self._turn():
            with suppress(FileNotFoundError):
                return self._storage.read(key).decode()
            digest = compute()
            self._storage.write(key, digest.encode())
            self._prune(self._storage, key, DIGESTS_KEPT)
            return digest

    def pixels(
        self, slot: str, digest: str, size: int, decode: Callable[[], Iterable[Pixels]]
    ) -> IO[bytes] | None:
        """An open file of `size` raw bytes, or None if the disk has no room for it."""
        storage, key = self._storage, f"{self._folder}/{slot}-{digest[:32]}.pixels"
        with self._turn():
            if storage and (self._local or self._has_room(size)):
                with suppress(FileNotFoundError):
                    file = local_copy(storage, key, self._progress)
                    if file.seek(0, 2) == size:
                        return file
                    file.close()
            if storage:
                self._prune(storage, key, COPIES_KEPT, replacing=slot)
            if not self._has_room(size):
                return None
            with storage.create(key) if storage and self._local else nameless_file() as file:
                file.writelines(chunk.data for chunk in decode())
            if storage and self._local:
                return local_copy(storage, key, self._progress)
            if storage:
                file.seek(0)
                with storage.create(key) as remote:
                    copy(file, remote, self._progress, f"Storing {key}")
            return file

    def _turn(self) -> AbstractContextManager[None]:
        """Spares workers the same work. S3 has no locks, and there whole writes keep it safe."""
        if self._local is None:
            return nullcontext()
        return taking_turns(self._local / ".lock", self._progress, "preparing the data")

    def _has_room(self, size: int) -> bool:
        return size <= DISK_SHARE * shutil.disk_usage(self._local or tempfile.gettempdir()).free

    def _prune(self, storage: Storage, key: str, kept: int, replacing: str | None = None) -> None:
        """Make way for `key`: drop its slot's old contents, the oldest of its kind, and litter."""
        expiry, kind, count = time.time() - DAYS_KEPT * 86_400, Path(key).suffix, 1
        for file in sorted(storage.files("prepared"), key=lambda file: -file.modified):
            folder, _, name = file.key.rpartition("/")
            if file.key == key or name == ".lock":
                continue
            stale = file.modified < expiry
            if folder == self._folder:
                # Under the lock, a partial file can only be a killed process's.
                stale |= self._local is not None and name.endswith(".partial")
                stale |= name.startswith(f"{replacing}-")
                if name.endswith(kind) and not stale:
                    count += 1
                    stale = count > kept
            if stale:
                storage.delete(file.key)
