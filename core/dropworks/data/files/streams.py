"""Copying and checksumming open files, with progress reports."""

import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from dropworks.data.progress import Progress, silent

_CHUNK = 2**20


def copy(reader: IO[bytes], writer: IO[bytes], progress: Progress, doing: str) -> None:
    done = 0
    while chunk := reader.read(_CHUNK):
        done += writer.write(chunk)
        progress(f"{doing}: {done / 2**20:,.0f} MiB")
    writer.flush()


def checksum(reader: IO[bytes], size: int, progress: Progress = silent, doing: str = "") -> int:
    """The CRC-32 of the next `size` bytes."""
    crc = 0
    for done in range(0, size, _CHUNK):
        progress(f"{doing}: {done / 2**20:,.0f} MiB")
        crc = zlib.crc32(reader.read(min(_CHUNK, size - done)), crc)
    return crc


@contextmanager
def temporary_file() -> Iterator[IO[bytes]]:
    """A temporary file that stays open after the block, unless the block raises.

    The file has no name on disk, so even a killed process leaves nothing behind.
    """
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        yield file
        file.flush()
    except BaseException:
        file.close()
        raise
