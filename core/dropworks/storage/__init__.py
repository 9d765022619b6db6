"""Files that every node can reach: a folder, or a bucket on S3."""

import io
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, BinaryIO, NamedTuple, cast
from urllib.parse import unquote, urlsplit

from dropworks.errors import StorageError
from dropworks.files import atomic_write
from dropworks.storage.folder import Folder

if TYPE_CHECKING:
    from dropworks.storage.bucket import Bucket

_CHUNK = 8 * 2**20

Progress = Callable[[str], None] | None
"""Called on the caller's thread after every 8 MiB of a transfer. It may raise to abort that."""


class StoredFile(NamedTuple):
    key: str
    size: int
    modified: float


class Storage:
    """Files by key, such as `experiments/<id>/model.safetensors`. Writes are atomic.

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
        """The key's path on this machine, so that it can be read without a copy. None on S3."""
        key = _validated_key(key)
        return self._backend.path(key) if isinstance(self._backend, Folder) else None

    def exists(self, key: str) -> bool:
        return self._backend.exists(_validated_key(key))

    def names(self, folder: str) -> list[str]:
        """The names of the files and folders directly inside a folder."""
        return sorted(self._backend.names(_validated_key(folder)))

    def files(self, folder: str) -> list[StoredFile]:
        """The files below a folder, at any depth."""
        return [StoredFile(*entry) for entry in self._backend.files(_validated_key(folder))]

    def open(self, key: str) -> BinaryIO:
        """Open a file for reading. On S3 it streams in one request, however small the reads are."""
        return self._backend.open(_validated_key(key))

    def read(self, key: str, *, progress: Progress = None) -> bytes:
        content, advance = io.BytesIO(), _progress_counter(progress, f"Fetching {key}")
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
        """Store the whole of a seekable file, streaming it so that memory use stays bounded."""
        size, advance = file.seek(0, io.SEEK_END), _progress_counter(progress, f"Storing {key}")
        file.seek(0)
        with self.writing(_validated_key(key), size):
            self._backend.put(key, file, size, advance, private=private)

    def create(
        self, key: str, *, private: bool = False, progress: Progress = None
    ) -> AbstractContextManager[IO[bytes]]:
        """Open a file for sequential writing. It appears under its key only once it is complete."""
        return self._creating(key, self.local_path(key), private, progress)

    @contextmanager
    def _creating(
        self, key: str, path: Path | None, private: bool, progress: Progress
    ) -> Iterator[IO[bytes]]:
        # Only the storage's own operations are wrapped in `writing`. An OSError from the caller's
        # block, such as an unreadable source file, must not be reported as a storage fault.
        with ExitStack() as stack:
            with self.writing(key):
                if path:
                    file = stack.enter_context(atomic_write(path, private=private))
                else:
                    file = stack.enter_context(tempfile.TemporaryFile())
            writer = _Writer(self, key, file)
            yield cast(IO[bytes], writer)
            # S3 is written from a finished temporary file, because the part size of a multipart
            # upload is chosen from the file's total size.
            if path is None:
                self.put(key, file, progress=progress)
            with self.writing(key, writer.size):
                stack.close()

    def copy(self, source: str, target: str) -> None:
        """Copy a file, by a hard link or inside the bucket where the storage allows that."""
        # After a failure, streaming either works or raises the error that names the cause.
        with suppress(OSError):
            self._backend.copy(_validated_key(source), _validated_key(target))
            return
        with self.open(source) as reader, self.create(target) as writer:
            while chunk := reader.read(_CHUNK):
                writer.write(chunk)

    def delete(self, key: str) -> None:
        """Remove a file or a whole folder, if it is there."""
        with self.writing(_validated_key(key)):
            self._backend.delete(key)

    @contextmanager
    def writing(self, key: str, size: int = 0) -> Iterator[None]:
        """Turn an `OSError` in the block into a `StorageError` that names the key and storage."""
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


def _validated_key(key: str) -> str:
    if ".." in key.split("/"):
        raise ValueError(f"the key {key!r} leads out of the storage")
    return key


def _progress_counter(progress: Progress, activity: str) -> Callable[[int], None]:
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        before, done = done, done + count
        if progress and done // _CHUNK > before // _CHUNK:
            progress(f"{activity}: {done / 2**20:,.0f} MiB")

    return advance
