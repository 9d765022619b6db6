"""The cache of decoded images and small notes, under `prepared/` in the storage.

Any file in the cache may be deleted, since it can be made again. Each file ends with a CRC-32 of
its contents, and counts as missing if that checksum doesn't match.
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
"""Increase this with any change that makes the same files give other pixels or digests."""
COPIES_KEPT = 12
"""The most decoded copies of one data set: enough for three splits at four sizes or subsets."""
NOTES_KEPT = 100
DAYS_KEPT = 30
DISK_SHARE = 0.5
"""The largest fraction of the free disk space that one decoded copy may take."""
_CHECKSUM_BYTES = 4


def short_hash(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in (VERSION, *parts):
        digest.update(part if isinstance(part, bytes) else repr(part).encode() + b"\0")
    return digest.hexdigest()[:24]


def cache_folder(name: str) -> str:
    return f"prepared/{name}"


def local_copy(storage: Storage, key: str, progress: Progress) -> IO[bytes]:
    """Open a stored file locally. From S3 it is copied to a temporary file, deleted on close."""
    if path := storage.local_path(key):
        return path.open("rb")
    with temporary_file() as file, storage.open(key) as remote:
        copy(remote, file, progress, f"Fetching {key}")
    return file


class Copy:
    """An open file of decoded images, which is closed when this object is garbage-collected."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self._opened_ctime = file, os.fstat(file.fileno()).st_ctime_ns
        weakref.finalize(self, file.close)

    def is_unchanged(self) -> bool:
        """Whether the file is unmodified since it was opened.

        A deleted file counts as unmodified, because the open descriptor still reads its contents.
        """
        status = os.fstat(self.file.fileno())
        return not status.st_nlink or status.st_ctime_ns == self._opened_ctime


class Cache:
    def __init__(self, storage: Storage | None, name: str, progress: Progress) -> None:
        self._storage, self._folder = storage, cache_folder(name)
        self._progress = progress
        self._local = storage.local_path(self._folder) if storage else None
        self.opened: list[Copy] = []
        """The decoded copies that `pixels` has returned."""

    def recall(self, name: str) -> str | None:
        """The note that `remember` stored under this name, or None if it is missing or damaged."""
        if self._storage is None:
            return None
        with suppress(FileNotFoundError, NotADirectoryError):
            stored = self._storage.read(f"{self._folder}/{name}.note")
            text, trailer = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
            if trailer == _crc_trailer(zlib.crc32(text)):
                return text.decode()
        return None

    def remember(self, name: str, compute: Callable[[], str]) -> str:
        """Return a note, such as a digest, computing and storing it only if no process has."""
        if self._storage is None:
            return compute()
        if (text := self.recall(name)) is not None:
            return text
        with self._locked():
            if (text := self.recall(name)) is None:
                text, key = compute(), f"{self._folder}/{name}.note"
                self._storage.write(key, text.encode() + _crc_trailer(zlib.crc32(text.encode())))
                self._prune(self._storage, key, NOTES_KEPT)
            return text

    def pixels(
        self, slot: str, contents: str, size: int, decode: Callable[[], Iterable[Pixels]]
    ) -> Copy | None:
        """A file that starts with `size` bytes of pixels, or None if the disk has no room for it.

        `slot` identifies the split and image shape, and `contents` hashes the images. A copy with
        new contents replaces the slot's old copy. `decode` is called only on a cache miss.
        """
        key = f"{self._folder}/{slot}-{contents}.pixels"
        # Workers verify an existing copy concurrently, and take the lock only to create one. Once a
        # worker holds the lock it looks again, since another may have just created the copy.
        if not (cached := self._open_verified(key, size)):
            with self._locked():
                cached = self._open_verified(key, size) if self._local else None
                cached = cached or self._create(key, slot, size, decode)
        self.opened += [cached] if cached else []
        return cached

    def _open_verified(self, key: str, size: int) -> Copy | None:
        if self._storage and (self._local or self._has_room(size)):
            with suppress(FileNotFoundError, NotADirectoryError):
                cached = Copy(local_copy(self._storage, key, self._progress))
                cached.file.seek(0)
                crc = checksum(cached.file, size, self._progress, "Checking the decoded images")
                if cached.file.read(_CHECKSUM_BYTES + 1) == _crc_trailer(crc):
                    return cached
        return None

    def _create(
        self, key: str, slot: str, size: int, decode: Callable[[], Iterable[Pixels]]
    ) -> Copy | None:
        if storage := self._storage:
            self._prune(storage, key, COPIES_KEPT, replacing=slot)
        if not self._has_room(size):
            return None
        with storage.create(key) if storage and self._local else temporary_file() as file:
            crc = 0
            for chunk in decode():
                file.write(chunk.data)
                crc = zlib.crc32(chunk.data, crc)
            file.write(_crc_trailer(crc))
        if storage and self._local:
            return Copy(local_copy(storage, key, self._progress))
        created = Copy(file)
        if storage:
            storage.put(key, file, progress=self._progress)
        return created

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold the data set's lock, so that workers don't all do the same work.

        S3 has no locks. Workers may duplicate the work there, which is safe as writes are atomic.
        """
        with ExitStack() as stack:
            if self._storage and self._local:
                lock = file_lock(self._local / ".lock", self._progress, "preparing the data")
                with self._storage.writing(self._folder):
                    stack.enter_context(lock)
            yield

    def _has_room(self, size: int) -> bool:
        return size <= DISK_SHARE * shutil.disk_usage(self._local or tempfile.gettempdir()).free

    def _prune(self, storage: Storage, key: str, limit: int, replacing: str | None = None) -> None:
        """Delete cache files before `key` is used.

        These go: expired files of any data set and, of this data set, abandoned partial files, the
        old contents of the slot `replacing`, and all but the newest `limit` files of this type.
        """
        expiry, suffix, count = time.time() - DAYS_KEPT * 86_400, Path(key).suffix, 1
        for file in sorted(storage.files("prepared"), key=lambda file: -file.modified):
            folder, _, name = file.key.rpartition("/")
            if file.key == key or name == ".lock":
                continue
            stale = file.modified < expiry
            if folder == self._folder:
                # Writers hold the lock that we now hold, so a partial file was left by a killed
                # process.
                stale |= self._local is not None and name.endswith(".partial")
                stale |= name.startswith(f"{replacing}-")
                if name.endswith(suffix) and not stale:
                    count += 1
                    stale = count > limit
            if stale:
                storage.delete(file.key)


def _crc_trailer(crc: int) -> bytes:
    # The CRC-32 of empty contents is 0. Inverting the bits keeps a file of four zero bytes, as a
    # crash can leave, from passing as a valid empty note.
    return (crc ^ 0xFFFFFFFF).to_bytes(_CHECKSUM_BYTES)
