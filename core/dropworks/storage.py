"""Files that every node can reach: a folder, or a bucket on S3."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

from dropworks.files import written_whole

_COPY_CHUNK = 8 * 2**20


class StoredFile(NamedTuple):
    key: str
    size: int
    modified: float


class Storage:
    """Files by key, such as `experiments/<id>/model.safetensors`. A write is all or nothing."""

    def __init__(self, location: str | Path) -> None:
        self.location = str(location)
        self._folder: Path | None = None
        if "://" in self.location:
            # Left on, the AWS client asks the cloud's metadata address for credentials.
            os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
            self._files, self._root = _fs().FileSystem.from_uri(self.location)
        else:
            self._folder = Path(location).expanduser().resolve()
            self._files, self._root = _fs().LocalFileSystem(), str(self._folder)

    def local_path(self, key: str) -> Path | None:
        """Where the key is on this machine, for reading without a copy. None on S3."""
        return Path(self._path(key)) if self._folder else None

    def exists(self, key: str) -> bool:
        return bool(self._files.get_file_info(self._path(key)).type != _fs().FileType.NotFound)

    def names(self, folder: str) -> list[str]:
        """What lies directly in a folder."""
        selector = _fs().FileSelector(self._path(folder), allow_not_found=True)
        return sorted(info.base_name for info in self._files.get_file_info(selector))

    def files(self, folder: str) -> list[StoredFile]:
        """The files below a folder, at any depth."""
        selector = _fs().FileSelector(self._path(folder), allow_not_found=True, recursive=True)
        return [
            StoredFile(info.path.removeprefix(f"{self._root}/"), info.size, info.mtime_ns / 1e9)
            for info in self._files.get_file_info(selector)
            if info.is_file
        ]

    def open(self, key: str) -> BinaryIO:
        file: BinaryIO = self._files.open_input_file(self._path(key))
        return file

    def read(self, key: str) -> bytes:
        with self.open(key) as file:
            return file.read()

    def create(self, key: str, *, private: bool = False) -> AbstractContextManager[IO[bytes]]:
        """Write a file, which appears under its key only once it is whole."""
        path = self.local_path(key)
        return written_whole(path, private=private) if path else self._uploading(key)

    @contextmanager
    def _uploading(self, key: str) -> Iterator[IO[bytes]]:
        # Closing an upload publishes it, even after an error, and S3 can't rename past 5 GB.
        with tempfile.SpooledTemporaryFile(8 * _COPY_CHUNK) as file:
            yield file
            file.seek(0)
            with self._files.open_output_stream(self._path(key), compression=None) as upload:
                shutil.copyfileobj(file, upload, _COPY_CHUNK)

    def write(self, key: str, content: bytes, *, private: bool = False) -> None:
        with self.create(key, private=private) as file:
            file.write(content)

    def copy(self, source: str, target: str) -> None:
        with self.open(source) as reader, self.create(target) as writer:
            shutil.copyfileobj(reader, writer, _COPY_CHUNK)

    def delete(self, key: str) -> None:
        """Remove a file or a whole folder, if it is there."""
        path = self._path(key)
        is_folder = self._files.get_file_info(path).type == _fs().FileType.Directory
        with suppress(FileNotFoundError):
            self._files.delete_dir(path) if is_folder else self._files.delete_file(path)

    def _path(self, key: str) -> str:
        if ".." in key.split("/"):
            raise ValueError(f"the key {key!r} leads out of the storage")
        return f"{self._root}/{key}"


def _fs() -> Any:
    """Imported late, so that training without a storage needs no PyArrow."""
    from pyarrow import fs

    return fs
