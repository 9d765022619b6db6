"""Decoded copies of a data set, under `prepared/` in the storage. Any may be deleted.

Each file ends with a CRC-32 of the rest, and counts as missing if that doesn't match.
"""

import hashlib
import os
import shutil
import tempfile
import time
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from dropworks.data.files.locks import file_lock
from dropworks.data.files.streams import checksum, copy, temporary_file
from dropworks.data.images import Pixels
from dropworks.data.progress import Progress
from dropworks.storage import Storage

VERSION = 2
"""Raise it with any change to the pixels or the digests that the same files give."""
COPIES_KEPT = 12
"""For each data set: three splits at four sizes or subsets."""
NOTES_KEPT = 100
DAYS_KEPT = 30
DISK_SHARE = 0.5
"""The most that one copy takes of the free disk space."""
_CHECKSUM_BYTES = 4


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
    with temporary_file() as file, storage.open(key) as remote:
        copy(remote, file, progress, f"Fetching {key}")
    return file


class Copy:
    """An open file of decoded images, which is closed with its last user."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self._changed = file, os.fstat(file.fileno()).st_ctime_ns
        weakref.finalize(self, file.close)

    def is_unchanged(self) -> bool:
        """Whether nothing wrote to it since it was opened. Deleting it does no harm."""
        status = os.fstat(self.file.fileno())
        return not status.st_nlink or status.st_ctime_ns == self._changed


class Cache:
    def __init__(self, storage: Storage | None, name: str, progress: Progress) -> None:
        self._storage, self._folder = storage, cache_folder(name)
        self._progress = progress
        self._local = storage.local_path(self._folder) if storage else None
        self.opened: list[Copy] = []
        """The copies that `pixels` has given."""

    def recall(self, name: str) -> str | None:
        """What `remember` stored."""
        if self._storage is None:
            return None
        with suppress(FileNotFoundError, NotADirectoryError):
            stored = self._storage.read(f"{self._folder}/{name}.note")
            text, ending = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
            if ending == _ending(zlib.crc32(text)):
                return text.decode()
        return None

    def remember(self, name: str, compute: Callable[[], str]) -> str:
        """A text such as a digest, which is computed only if no process has stored it."""
        if self._storage is None:
            return compute()
        if (text := self.recall(name)) is not None:
            return text
        with self._turn():
            if (text := self.recall(name)) is None:
                text, key = compute(), f"{self._folder}/{name}.note"
                self._storage.write(key, text.encode() + _ending(zlib.crc32(text.encode())))
                self._prune(self._storage, key, NOTES_KEPT)
            return text

    def pixels(
        self, slot: str, contents: str, size: int, decode: Callable[[], Iterable[Pixels]]
    ) -> Copy | None:
        """A file that starts with `size` raw bytes, or None if the disk has no room for it."""
        key = f"{self._folder}/{slot}-{contents}.pixels"
        # Workers check a copy side by side, and take turns only to make one.
        if not (found := self._verified(key, size)):
            with self._turn():
                found = self._verified(key, size) if self._local else None
                found = found or self._made(key, slot, size, decode)
        self.opened += [found] if found else []
        return found

    def _verified(self, key: str, size: int) -> Copy | None:
        if self._storage and (self._local or self._has_room(size)):
            with suppress(FileNotFoundError, NotADirectoryError):
                found = Copy(local_copy(self._storage, key, self._progress))
                found.file.seek(0)
                value = checksum(found.file, size, self._progress, "Checking the decoded images")
                if found.file.read(_CHECKSUM_BYTES + 1) == _ending(value):
                    return found
        return None

    def _made(
        self, key: str, slot: str, size: int, decode: Callable[[], Iterable[Pixels]]
    ) -> Copy | None:
        if storage := self._storage:
            self._prune(storage, key, COPIES_KEPT, replacing=slot)
        if not self._has_room(size):
            return None
        with storage.create(key) if storage and self._local else temporary_file() as file:
            value = 0
            for chunk in decode():
                file.write(chunk.data)
                value = zlib.crc32(chunk.data, value)
            file.write(_ending(value))
        if storage and self._local:
            return Copy(local_copy(storage, key, self._progress))
        made = Copy(file)
        if storage:
            storage.put(key, file, progress=self._progress)
        return made

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Spares workers the same work. S3 has no locks, and there whole writes keep it safe."""
        with ExitStack() as stack:
            if self._storage and self._local:
                lock = file_lock(self._local / ".lock", self._progress, "preparing the data")
                with self._storage.writing(self._folder):
                    stack.enter_context(lock)
            yield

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


def _ending(crc: int) -> bytes:
    # Inverted, the checksum of an empty text can't be taken for zeroed bytes.
    return (crc ^ 0xFFFFFFFF).to_bytes(_CHECKSUM_BYTES)
