"""Tuning glibc's allocator for the length of a run."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -2, -3, -4
_KEEP_FREED = {_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: -1, _M_TOP_PAD: 2**26}
# glibc can't report its settings, so a run restores the values that its adaptive thresholds
# reach in any process that has used large blocks.
_RETURN_FREED = {
    _M_MMAP_MAX: 2**16,
    _M_MMAP_THRESHOLD: 2**25,
    _M_TRIM_THRESHOLD: 2**26,
    _M_TOP_PAD: 2**17,
}


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Make glibc keep freed blocks. Otherwise each step has page faults for all its activations."""
    if (libc := _glibc()) is None:
        yield
        return
    for option, value in _KEEP_FREED.items():
        libc.mallopt(option, value)
    try:
        yield
    finally:
        for option, value in _RETURN_FREED.items():
            libc.mallopt(option, value)
        libc.malloc_trim(2**26)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
