"""A storage in a folder."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, BinaryIO

from dropworks.files import atomic_write

_CHUNK = 2**20


class Folder:
    """Other processes write and delete concurrently, so any file may vanish at any time."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def __str__(self) -> str:
        return str(self._root)

    def path(self, key: str) -> Path:
        return self._root.joinpath(*key.split("/"))

    def exists(self, key: str) -> bool:
        return self.path(key).exists()

    def names(self, folder: str) -> list[str]:
        try:
            return [path.name for path in self.path(folder).iterdir()]
        except FileNotFoundError:
            return []

    def files(self, folder: str) -> Iterator[tuple[str, int, float]]:
        for parent, _, names in os.walk(self.path(folder), followlinks=True):
            for path in (Path(parent, name) for name in names):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    yield path.relative_to(self._root).as_posix(), status.st_size, status.st_mtime

    def open(self, key: str) -> BinaryIO:
        return self.path(key).open("rb")

    def put(
        self, key: str, file: IO[bytes], size: int, advance: Callable[[int], None], *, private: bool
    ) -> None:
        with atomic_write(self.path(key), private=private) as target:
            while chunk := file.read(_CHUNK):
                advance(target.write(chunk))

    def copy(self, source: str, target: str) -> None:
        """Two keys can share a file's content, because a write replaces a file as a whole."""
        original = self.path(source).resolve(strict=True)
        self.path(target).parent.mkdir(parents=True, exist_ok=True)
        self.path(target).hardlink_to(original)

    def delete(self, key: str) -> None:
        path = self.path(key)
        while path.is_dir() and not path.is_symlink():
            with suppress(FileNotFoundError):
                shutil.rmtree(path)
        # Check first: on a read-only file system, unlink raises even for a missing file.
        if os.path.lexists(path):
            path.unlink(missing_ok=True)
