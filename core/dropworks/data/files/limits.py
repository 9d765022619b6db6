"""The limits on an upload, which keep a small file from filling the server's disk or memory."""

import math
from dataclasses import dataclass, fields

from dropworks.errors import DataError

_FREE_EXPANSION = 2**28


@dataclass(frozen=True)
class Limits:
    """What an upload may hold."""

    file_bytes: float = 20 * 2**30
    expanded_bytes: float = 40 * 2**30
    expansion: float = 200
    """Expanded size over file size, for anything that expands to more than 256 MiB."""
    members: float = 1_000_000
    """Files and folders, and also labels."""
    label_bytes: float = 2**27
    row_group_bytes: float = 2**29
    """Of the images in one Parquet row group, all of which may have to be expanded at once."""

    def check(self, origin: str, *, size: int, expanded: int = 0, members: int = 0) -> None:
        _check(origin, size, self.file_bytes, "bytes")
        for limit in (self.expanded_bytes, max(self.expansion * size, _FREE_EXPANSION)):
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
