"""Writes that the kernel fails, as on a full disk. Permissions would not stop root."""

import resource
from contextlib import contextmanager


@contextmanager
def no_file_above(size, pid=0):
    """Have the kernel fail a process's writes past `size` bytes of any file. 0 is this process."""
    before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, before)
