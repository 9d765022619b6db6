"""The checksum in the header of a checkpoint or a model. The server checks it without torch.

The checksum is the SHA-256 of the whole safetensors file. A file can't contain its own hash, so the
hash is computed with the checksum's field set to zeros (`BLANK`).
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Any

from dropworks.errors import ExperimentError

Buffer = bytes | memoryview

KEY = "sha256"
BLANK = "0" * 64
_BLOCK_BYTES = 2**23
_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit

RETRAIN = "Restore it from a backup, or submit the experiment's spec again to train anew."


class DamagedFile(ExperimentError):
    """A checkpoint or a model has been truncated or changed since it was written."""


def with_checksum(content: bytes) -> bytes:
    """Fill in the checksum of a file whose metadata has `BLANK` under `KEY`."""
    end = _header_end(content)
    header = content[:end].replace(_entry(BLANK), _entry(hashlib.sha256(content).hexdigest()))
    return b"".join([header, memoryview(content)[end:]])


def metadata(content: bytes) -> dict[str, str]:
    entries: dict[str, str] = _header(content).get("__metadata__", {})
    return entries


def checked(blocks: Iterable[bytes], name: object, advice: str = RETRAIN) -> Iterator[Buffer]:
    """Yield a file's blocks, and raise `DamagedFile` instead of finishing if the file is damaged.

    A model or checkpoint of format 1 has no checksum, so only its header and length are checked.
    """
    blocks, start = iter(blocks), b""
    for first in blocks:
        start += first
        if len(start) >= max(_LENGTH_BYTES, min(_header_end(start), _MAX_HEADER_BYTES)):
            break
    try:
        end, header = _header_end(start), _header(start)
        file_metadata = header.pop("__metadata__")
        expected = file_metadata.get(KEY) if file_metadata["version"] == "1" else file_metadata[KEY]
        length = end + max((tensor["data_offsets"][1] for tensor in header.values()), default=0)
    except (ValueError, LookupError, TypeError, AttributeError):
        cause = "its header is damaged, or it is not a file of Dropworks"
        raise DamagedFile(f"{name} can't be read: {cause}. {advice}") from None
    digest = hashlib.sha256(start[:end].replace(_entry(expected), _entry(BLANK)))
    size = end
    yield start[:end]
    rest: Iterable[Buffer] = chain([memoryview(start)[end:]], blocks)
    for block in rest:
        digest.update(block)
        size += len(block)
        yield block
    if size != length:
        raise DamagedFile(f"{name} is damaged: it has {size:,} bytes, not {length:,}. {advice}")
    if expected and digest.hexdigest() != expected:
        raise DamagedFile(f"{name} is damaged: it doesn't match its checksum. {advice}")


def check(blocks: Iterable[bytes], name: object, advice: str = RETRAIN) -> None:
    for _ in checked(blocks, name, advice):
        pass


def check_file(file: IO[bytes], name: object) -> None:
    check(iter(lambda: file.read(_BLOCK_BYTES), b""), name)


def _header_end(content: bytes) -> int:
    return _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")


def _header(content: bytes) -> Any:
    return json.loads(content[_LENGTH_BYTES : _header_end(content)])


def _entry(checksum: str | None) -> bytes:
    return f'"{KEY}":"{checksum}"'.encode()
