"""Reads the numeric arrays of a MATLAB 5 file.

SciPy's `loadmat` is not used, because a damaged file can make it crash the whole process.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED = 14, 15
_NUMBERS = {1: "i1", 2: "u1", 3: "<i2", 4: "<u2", 5: "<i4", 6: "<u4", 7: "<f4", 9: "<f8"}
_NUMBERS |= {12: "<i8", 13: "<u8"}


def read_mat(content: bytes) -> dict[str, NDArray[Any]]:
    """Read-only arrays by name. Damage raises `ValueError` or `zlib.error`."""
    if content[_HEADER_BYTES - 4 : _HEADER_BYTES] != b"\0\1IM":
        raise ValueError("it is not a little-endian MATLAB 5 file")
    arrays = {}
    for kind, body in _elements(memoryview(content)[_HEADER_BYTES:]):
        if kind == _COMPRESSED:
            [(kind, body)] = _elements(memoryview(zlib.decompress(body)))
        if kind != _MATRIX:
            raise ValueError("it is damaged")
        _flags, (_, shape), (_, name), *parts = _elements(body)
        if len(parts) == 1 and (dtype := _NUMBERS.get(parts[0][0])):
            values = np.frombuffer(parts[0][1], dtype)
            arrays[str(name, "ascii")] = values.reshape(np.frombuffer(shape, "<u4"), order="F")
    return arrays


def _elements(content: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Each element's type and bytes."""
    while content:
        if len(content) < 8:
            raise ValueError("it is cut short")
        kind, size = struct.unpack("<II", content[:8])
        # An element of up to 4 bytes packs its size and type into half of the usual tag.
        start, kind, size = (4, kind & 0xFFFF, kind >> 16) if kind >> 16 else (8, kind, size)
        if not kind or (end := start + size) > len(content):
            raise ValueError("it is cut short or damaged")
        yield kind, content[start:end]
        content = content[end if kind == _COMPRESSED else end + -end % 8 :]
