"""Zip and tar files as file trees.

Members are copied into one temporary zip and never extracted to paths, so a member's name can't
make Dropworks write anywhere.
"""

import bz2
import gzip
import io
import lzma
import os
import re
import shlex
import stat
import struct
import tarfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import PureWindowsPath
from typing import IO, Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from dropworks.data.files.errors import reading
from dropworks.data.files.limits import Limits
from dropworks.data.files.streams import checksum, copy, temporary_file
from dropworks.data.files.trees import Tree, as_text, is_clutter
from dropworks.data.progress import Progress
from dropworks.errors import DataError

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

_COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_LARGEST_INDEX = 2**28
_UTF8_FLAG = 0x800


class _Member(NamedTuple):
    path: str
    size: int
    open: Callable[[], Any] | None
    """Opens the member for reading. None for a folder."""


class _IndexEntry(NamedTuple):
    header: int
    size: int
    checksum: int


class Archive(Tree):
    """An uncompressed zip that many threads can read at once. It owns and closes `file`."""

    def __init__(self, file: IO[bytes], origin: str) -> None:
        self.file, self.origin = file, origin
        weakref.finalize(self, file.close)
        with reading(origin):
            self._entries = self._index()
        self.names = sorted(self._entries)

    @classmethod
    def unpack(cls, file: IO[bytes], origin: str, limits: Limits, progress: Progress) -> Self:
        """Check a zip, tar, .npz or Parquet file, and repack it as a temporary uncompressed zip."""
        seen: set[str] = set()
        with temporary_file() as repacked, zipfile.ZipFile(repacked, "w") as out, reading(origin):
            for member in _members(file, origin, limits):
                parts = _safe_parts(member.path, origin)
                if member.open is None or any(map(is_clutter, parts)):
                    continue
                if (name := "/".join(parts)) in seen:
                    raise DataError(f"{origin} holds {name!r} twice: pack it again")
                seen.add(name)
                entry = zipfile.ZipInfo(name)
                entry.file_size = member.size
                with member.open() as reader, out.open(entry, "w") as writer:
                    copy(reader, writer, progress, f"Unpacking {origin}/{name}")
        return cls(repacked, origin)

    def open(self, name: str) -> IO[bytes]:
        return io.BufferedReader(_FileSlice(self.file, *self._byte_range(name)))

    def size(self, name: str) -> int:
        return self._entries[name].size

    def read(self, name: str) -> bytes:
        with reading(self.where(name)):
            start, size = self._byte_range(name)
            # A single pread returns less than 2 GiB, so very large members are read as a stream.
            if size >= 2**30:
                return super().read(name)
            return os.pread(self.file.fileno(), size, start)

    def mapped(self, name: str) -> NDArray[np.uint8]:
        start, size = self._byte_range(name)
        return np.memmap(self.file, np.uint8, "r", start, (size,))

    def _index(self) -> dict[str, _IndexEntry]:
        with zipfile.ZipFile(self.file) as index:
            members = index.infolist()
        return {m.orig_filename: _IndexEntry(m.header_offset, m.file_size, m.CRC) for m in members}

    def _byte_range(self, name: str) -> tuple[int, int]:
        header, size, _ = self._entries[name]
        # A zip's local file header has 30 fixed bytes. The last four hold the lengths of the name
        # and of the extra field, which lie between the header and the member's data.
        lengths = struct.unpack("<HH", os.pread(self.file.fileno(), 4, header + 26))
        return header + 30 + sum(lengths), size


class StoredArchive(Archive):
    """An upload in the storage. It may have been damaged there, so every read checks a CRC-32."""

    def __init__(self, file: IO[bytes], origin: str) -> None:
        super().__init__(file, origin)
        self._verified: set[str] = set()

    def read(self, name: str) -> bytes:
        content = super().read(name)
        self._verify_crc(name, zlib.crc32(content))
        return content

    def open(self, name: str) -> IO[bytes]:
        if name not in self._verified:
            with super().open(name) as file:
                self._verify_crc(name, checksum(file, self.size(name)))
            self._verified.add(name)
        return super().open(name)

    def mapped(self, name: str) -> NDArray[np.uint8]:
        self.open(name).close()
        return super().mapped(name)

    def _index(self) -> dict[str, _IndexEntry]:
        with suppress(zipfile.BadZipFile, ValueError, NotImplementedError):
            entries_by_name = super()._index()
            if entries_by_name and not any("\0" in name for name in entries_by_name):
                return entries_by_name
        raise self._damage_error("its list of files is broken")

    def _byte_range(self, name: str) -> tuple[int, int]:
        start, size = super()._byte_range(name)
        encoded = name.encode()
        if os.pread(self.file.fileno(), len(encoded), self._entries[name].header + 30) != encoded:
            raise self._damage_error(f"{name} is not where it was written")
        return start, size

    def _verify_crc(self, name: str, crc: int) -> None:
        if crc != self._entries[name].checksum:
            raise self._damage_error(f"{name} fails its checksum")

    def _damage_error(self, cause: str) -> DataError:
        name = shlex.quote(self.origin)
        return DataError(
            f"the upload {self.origin!r} is damaged in the storage, as {cause}: run "
            f"`dropworks datasets remove {name}`, and then `dropworks datasets add {name} PATH`"
        )


class _FileSlice(io.RawIOBase):
    """A byte range of a file, with its own read position so that threads can share the file."""

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file, self._start, self._size, self._position = file, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max((0, self._position, self._size)[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)[: max(self._size - self._position, 0)]
        count = os.preadv(self._file.fileno(), [view], self._start + self._position)
        self._position += count
        return count

    def readall(self) -> bytes:
        content = bytearray(max(self._size - self._position, 0))
        return bytes(content[: self.readinto(content)])


class _BoundedReader:
    """A file wrapper that refuses huge reads, and remembers the last bytes that were read.

    zipfile and tarfile read an index or a header in one call, however large the archive claims that
    it is, so a crafted archive could otherwise exhaust the memory.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.last_read = file, b""

    def read(self, size: int = -1) -> bytes:
        if size > _LARGEST_INDEX:
            raise ValueError(f"its list of files is over {_LARGEST_INDEX:,} bytes")
        self.last_read = self._file.read(size)
        return self.last_read

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def _members(file: IO[bytes], origin: str, limits: Limits) -> Iterator[_Member]:
    check = partial(limits.check, origin, size=(size := file.seek(0, os.SEEK_END)))
    check()
    file.seek(0)
    start = file.read(512)
    file.seek(0)
    decompress = next((f for magic, f in _COMPRESSIONS.items() if start.startswith(magic)), None)
    if start[257:262] == b"ustar":
        yield from _tar_members(file, origin, check)
    elif decompress:
        with closing(decompress(file)) as expanded:
            yield from _tar_members(expanded, origin, check)
    elif start.startswith(b"PK"):
        yield from _zip_members(file, origin, check)
    elif start.startswith(b"PAR1"):
        yield _Member("data.parquet", size, lambda: file)
    else:
        raise DataError(f"{origin} should be a zip, tar, .npz or Parquet file")


def _zip_members(file: IO[bytes], origin: str, check: Callable[..., None]) -> Iterator[_Member]:
    bounded = cast("IO[bytes]", _BoundedReader(file))
    try:
        # Try UTF-8 first, because macOS writes UTF-8 names without setting the zip's UTF-8 flag.
        archive = zipfile.ZipFile(bounded, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        archive = zipfile.ZipFile(bounded)
        _check_code_page(archive, origin)
    with archive:
        entries = archive.infolist()
        check(expanded=sum(entry.file_size for entry in entries), members=len(entries))
        for entry in entries:
            _safe_parts(entry.filename, origin)
            if stat.S_ISLNK(entry.external_attr >> 16):
                raise _link_error(origin, entry.filename)
            if entry.flag_bits & 1:
                raise DataError(f"{origin} has a password: pack it again without one")
        for entry in entries:
            is_folder = entry.filename.endswith(("/", "\\"))
            opener = None if is_folder else partial(archive.open, entry)
            yield _Member(entry.filename, entry.file_size, opener)


def _check_code_page(archive: zipfile.ZipFile, origin: str) -> None:
    """Refuse folder names, and so class names, that were probably decoded with the wrong code page.

    The zip standard says that names without the UTF-8 flag are in code page 437, but Windows writes
    its local code page and the zip doesn't record which. So the names are accepted only if, read as
    code page 437, they look like Latin words with an occasional accent.
    """
    folders = {
        path.rpartition("/" if "/" in path else "\\")[0]
        for entry in archive.infolist()
        if not entry.flag_bits & _UTF8_FLAG and (path := entry.filename) == entry.orig_filename
    }
    non_ascii = sorted(
        {part for folder in folders for part in folder.split("/") if not part.isascii()}
    )
    text = " ".join(non_ascii)
    accents = len(re.findall(r"[À-ÿ](?<!÷)(?!\\)", text))
    others = len(re.findall(r"[^\0-\x7f]", text)) - accents
    if non_ascii and (others or accents >= len(re.findall(r"[A-Za-z]", text))):
        raise DataError(
            f"{origin} names folders in a Windows code page and doesn't say which, as in "
            f"{non_ascii[0].encode('cp437')!r}: unpack it on the system that made it, and use the "
            "folder, or pack it again with UTF-8 names, as `7z a -mcu` does"
        )


def _tar_members(file: IO[bytes], origin: str, check: Callable[..., None]) -> Iterator[_Member]:
    bounded, declared = _BoundedReader(file), 0
    with tarfile.open(fileobj=cast("IO[bytes]", bounded), mode="r:") as archive:
        for count, entry in enumerate(archive, 1):
            declared += entry.size
            check(expanded=max(declared, entry.offset_data), members=count)
            if not (entry.isfile() or entry.isdir()):
                raise _link_error(origin, entry.name)
            opener = None if entry.isdir() else partial(archive.extractfile, entry)
            yield _Member(entry.name, entry.size, opener)
    # tarfile treats a truncated or damaged header as the end of the archive, so check that the last
    # block really was the all-zero end marker. tarfile also stops before the end of a compressed
    # stream, so read the rest to make the decompressor verify its checksum.
    if bounded.last_read != bytes(tarfile.BLOCKSIZE):
        raise ValueError("it is cut short or damaged")
    while file.read(2**20):
        check(expanded=file.tell())


def _safe_parts(path: str, origin: str) -> tuple[str, ...]:
    # Parse as a Windows path, which splits at both kinds of slash, because some Windows programs
    # write backslashes.
    parsed = PureWindowsPath(as_text(path))
    if parsed.anchor or ".." in parsed.parts:
        raise DataError(f"{origin} holds {path!r}, which points outside its folder")
    return parsed.parts


def _link_error(origin: str, path: str) -> DataError:
    return DataError(f"{origin} holds {path!r}, a link or a device: pack the files themselves")
