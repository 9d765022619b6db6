"""The limits on an upload, which keep a small file from filling the server's disk or memory."""

import math
from dataclasses import dataclass, fields

from dropworks.errors import DataError

_RATIO_APPLIES_ABOVE = 2**28


@dataclass(frozen=True)
class Limits:
    """The largest sizes and counts that an upload may have."""

    file_bytes: float = 20 * 2**30
    expanded_bytes: float = 40 * 2**30
    expansion: float = 200
    """The highest compression ratio, applied only to files that expand to more than 256 MiB."""
    members: float = 1_000_000
    """The most files and folders in an archive, and also the most labels in arrays or tables."""
    label_bytes: float = 2**27
    row_group_bytes: float = 2**29
    """The most image bytes in one Parquet row group, which may have to be decompressed at once."""

    def check(self, origin: str, *, size: int, expanded: int = 0, members: int = 0) -> None:
        _check(origin, size, self.file_bytes, "bytes")
        for limit in (self.expanded_bytes, max(self.expansion * size, _RATIO_APPLIES_ABOVE)):
            _check(origin, expanded, limit, "bytes when expanded")
        _check(origin, members, self.members, "files and folders")

    def check_labels(self, origin: str, *, count: int, size: int) -> None:
        _check(origin, count, self.members, "labels")
        _check(origin, size, self.label_bytes, "bytes of labels")

    def check_row_group(self, origin: str, *, size: int) -> None:
        _check(origin, size, self.row_group_bytes, "bytes of images in one row group")


def _check(origin: str, amount: int, limit: float, unit: str) -> None:
    if amount > limit:
        raise DataError(
            f"{origin} is past the limit of {limit:,.0f} {unit}, with {amount:,} or more: "
            "put it in the data directory instead"
        )


UNLIMITED = Limits(*[math.inf] * len(fields(Limits)))
