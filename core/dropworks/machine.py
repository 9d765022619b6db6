"""How much memory this process may use."""

from contextlib import suppress
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")


def memory_limit() -> int:
    """The machine's memory in bytes, or the container's limit (cgroup v1 or v2) if lower."""
    total: int = psutil.virtual_memory().total
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            total = min(total, int((CGROUP / limit).read_text()))
    return total
