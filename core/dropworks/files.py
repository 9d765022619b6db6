"""Atomic writes, so that no reader ever sees a partly written file."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def atomic_write(path: Path, *, private: bool = False) -> Iterator[IO[bytes]]:
    """Write to a temporary file, which replaces `path` when the block ends without an error.

    After an error, any earlier file at `path` is unchanged. A `private` file is readable only by
    its owner.
    """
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
        # After a failed write, close() retries the flush and would raise over the first error.
        with suppress(OSError):
            file.close()
        partial.unlink(missing_ok=True)
