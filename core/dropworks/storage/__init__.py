"""Files that every node can reach: a folder, or a bucket on S3."""

import io
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, BinaryIO, NamedTuple, cast
from urllib.parse import unquote, urlsplit

from dropworks.errors import StorageError
from dropworks.files import written_whole
from dropworks.storage.folder import Folder

if TYPE_CHECKING:
    from dropworks.storage.bucket import Bucket

_CHUNK = 8 * 2**20

Progress = Callable[[str], None] | None
"""Told after every 8 MiB of a transfer, on the caller's thread. It may raise to stop it."""


class StoredFile(NamedTuple):
    key: str
    size: int
    modified: float


class Storage:
    """Files by key, such as `experiments/<id>/model.safetensors`. A write is all or nothing.

    A write or a deletion that fails raises `StorageError`, and so does any outage of S3.
    """

    def __init__(self, location: str | Path) -> None:
        self.location = str(location)
        self._backend: Folder | Bucket
        if self.location.startswith("file://"):
            location = unquote(urlsplit(self.location).path)
        if "://" in str(location):
            from dropworks.storage import bucket  # boto3 is slow to import

            self._backend = bucket.Bucket(self.location)
        else:
            self._backend = Folder(Path(location).expanduser().resolve())

    def local_path(self, key: str) -> Path | None:
        """Where the key is on this machine, for reading without a copy. None on S3."""
        key = _checked(key)
        return self._backend.path(key) if isinstance(self._backend, Folder) else None

    def exists(self, key: str) -> bool:
        return self._backend.exists(_checked(key))

    def names(self, folder: str) -> list[str]:
        """What lies directly in a folder."""
        return sorted(self._backend.names(_checked(folder)))

    def files(self, folder: str) -> list[StoredFile]:
        """The files below a folder, at any depth."""
        return [StoredFile(*found) for found in self._backend.files(_checked(folder))]

    def open(self, key: str) -> BinaryIO:
        """From S3, the file streams in one request, however small the reads are."""
        return self._backend.open(_checked(key))

    def read(self, key: str, *, progress: Progress = None) -> bytes:
        content, advance = io.BytesIO(), _counter(progress, f"Fetching {key}")
        with self.open(key) as file:
            while chunk := file.read(_CHUNK):
                advance(content.write(chunk))
        return content.getvalue()

    def write(
        self, key: str, content: bytes, *, private: bool = False, progress: Progress = None
    ) -> None:
        self.put(key, io.BytesIO(content), private=private, progress=progress)

    def put(
        self, key: str, file: IO[bytes], *, private: bool = False, progress: Progress = None
    ) -> None:
        """Store all of a seekable file, in memory that doesn't grow with its size."""
        size, advance = file.seek(0, io.SEEK_END), _counter(progress, f"Storing {key}")
        file.seek(0)
        with self.writing(_checked(key), size):
            self._backend.put(key, file, size, advance, private=private)

    def create(
        self, key: str, *, private: bool = False, progress: Progress = None
    ) -> AbstractContextManager[IO[bytes]]:
        """Write a file from start to end. It appears under its key only once it is whole."""
        return self._creating(key, self.local_path(key), private, progress)

    @contextmanager
    def _creating(
        self, key: str, path: Path | None, private: bool, progress: Progress
    ) -> Iterator[IO[bytes]]:
        # A fault of the caller's own block, such as an unreadable source, is not the storage's.
        with ExitStack() as stack:
            with self.writing(key):
                if path:
                    file = stack.enter_context(written_whole(path, private=private))
                else:
                    file = stack.enter_context(tempfile.TemporaryFile())
            writer = _Writer(self, key, file)
            yield cast(IO[bytes], writer)
            if path is None:  # the size of an upload's parts follows from that of the whole
                self.put(key, file, progress=progress)
            with self.writing(key, writer.size):
                stack.close()

    def copy(self, source: str, target: str) -> None:
        with self.open(source) as reader, self.create(target) as writer:
            while chunk := reader.read(_CHUNK):
                writer.write(chunk)

    def delete(self, key: str) -> None:
        """Remove a file or a whole folder, if it is there."""
        with self.writing(_checked(key)):
            self._backend.delete(key)

    @contextmanager
    def writing(self, key: str, size: int = 0) -> Iterator[None]:
        """Turn the system's errors into a `StorageError` that names the storage."""
        try:
            yield
        except StorageError:
            raise
        except OSError as error:
            cause = error.strerror or error
            what = f"{key} ({size / 1e6:,.1f} MB)" if size >= 1e5 else key
            message = f"can't write {what} to the storage {self._backend}: {cause}"
            raise StorageError(message, size) from error


class _Writer(io.RawIOBase):
    """A file whose failed writes are `StorageError`s."""

    def __init__(self, storage: Storage, key: str, file: IO[bytes]) -> None:
        self._storage, self._key, self._file = storage, key, file
        self.size = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.size += memoryview(data).nbytes
        with self._storage.writing(self._key, self.size):
            return self._file.write(data)


def _checked(key: str) -> str:
    if ".." in key.split("/"):
        raise ValueError(f"the key {key!r} leads out of the storage")
    return key


def _counter(progress: Progress, doing: str) -> Callable[[int], None]:
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        before, done = done, done + count
        if progress and done // _CHUNK > before // _CHUNK:
            progress(f"{doing}: {done / 2**20:,.0f} MiB")

    return advance
