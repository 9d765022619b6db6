"""Writing a local file so that it is never seen in part."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def written_whole(path: Path, *, private: bool = False) -> Iterator[IO[bytes]]:
    """The file appears at the block's end. After an error, what was at the path is still there."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial.touch(0o600 if private else 0o666)
    file = partial.open("wb")
    try:
        yield file
        file.flush()
        os.fsync(file.fileno())
        file.close()
        partial.replace(path)
    finally:
        with suppress(OSError):  # closing repeats a failed write, and would hide the first error
            file.close()
        partial.unlink(missing_ok=True)
