"""A data set's files behind one interface, whether they are in a folder or an archive."""

import hashlib
import os
import re
import stat
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from io import FileIO
from pathlib import Path
from typing import IO, Self

from dropworks.data.files.errors import reading
from dropworks.data.progress import Progress
from dropworks.errors import DataError


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, or is metadata that a system or tool left behind."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "@eaDir")


def as_text(name: str) -> str:
    """A file name as valid Unicode text that is equal on every system.

    Accents are normalised to NFC, since macOS decomposes them, and undecodable bytes become %XX.
    """
    text = re.sub(r"[\udc80-\udcff]", lambda byte: f"%{ord(byte[0]) & 0xFF:X}", name)
    return unicodedata.normalize("NFC", text)


def entries(folder: Path) -> dict[str, Path]:
    """A folder's files and subfolders by name, without clutter. Empty if the folder is missing."""
    with reading(folder):
        paths = sorted(folder.iterdir()) if folder.exists() else []
    return {as_text(path.name): path for path in paths if not is_clutter(path.name)}


class Tree(ABC):
    origin: str
    """How an error message names this folder or archive."""
    names: list[str]
    """Paths with `/` between their parts, sorted, and without clutter."""

    @abstractmethod
    def open(self, name: str) -> IO[bytes]: ...

    @abstractmethod
    def size(self, name: str) -> int: ...

    def where(self, name: str) -> str:
        return f"{self.origin}/{name}"

    def ending(self, suffixes: tuple[str, ...]) -> list[str]:
        return [name for name in self.names if name.lower().endswith(suffixes)]

    def read(self, name: str) -> bytes:
        with reading(self.where(name)), self.open(name) as file:
            return file.read()


class Folder(Tree):
    def __init__(self, root: Path, files: Iterable[tuple[str, os.stat_result]]) -> None:
        self.origin, self._root = as_text(str(root)), str(root)
        self._files: dict[str, tuple[str, int, int]] = {}
        stamp = hashlib.sha256(os.fsencode(root.absolute()))
        with reading(self.origin):
            for path, status in files:
                name = path if path.isascii() else as_text(path)
                if self._files.setdefault(name, (path, *_size_and_mtime(status)))[0] != path:
                    raise ValueError(
                        f"two files are named {name!r}, with accents coded differently"
                    )
                stamp.update(
                    f"{name}\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode()
                )
        self.names = sorted(self._files)
        self.stamp = stamp.hexdigest()
        """A hash of the listing, which changes whenever a file is added, removed or written."""

    @classmethod
    def of(cls, root: Path, names: Iterable[str]) -> Self:
        return cls(root, ((name, (root / name).stat()) for name in names))

    @classmethod
    def scan(cls, path: Path, progress: Progress) -> Self:
        """List a single file, or all files below a folder. Symbolic links are followed."""
        if not path.is_dir():
            return cls.of(path.parent, [path.name])
        return cls(path, _walk(str(path), "", [path.stat()], progress))

    def path(self, name: str) -> Path:
        return Path(self._root, self._files[name][0])

    def size(self, name: str) -> int:
        return self._files[name][1]

    def open(self, name: str) -> IO[bytes]:
        """Open a file, or raise if it has changed since it was listed.

        Otherwise a run or a cached copy could mix files from two versions of a data set.
        """
        path, size, modified = self._files[name]
        file = FileIO(f"{self._root}/{path}")
        if _size_and_mtime(os.fstat(file.fileno())) != (size, modified):
            file.close()
            raise DataError(f"{self.where(name)} changed while it was in use: submit again")
        return file


def _size_and_mtime(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _walk(
    folder: str, prefix: str, ancestors: list[os.stat_result], progress: Progress
) -> Iterator[tuple[str, os.stat_result]]:
    with os.scandir(folder) as listing:
        children = sorted((e for e in listing if not is_clutter(e.name)), key=lambda e: e.name)
    for count, entry in enumerate(children, 1):
        status = entry.stat()
        if stat.S_ISREG(status.st_mode):
            yield prefix + entry.name, status
        elif entry.is_dir() and not any(os.path.samestat(status, each) for each in ancestors):
            yield from _walk(entry.path, f"{prefix}{entry.name}/", [*ancestors, status], progress)
        if count % 1000 == 0 or count == len(children):
            progress(f"Listing {as_text(folder)}")
