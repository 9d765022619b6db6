"""Parquet shards as Hugging Face writes them: encoded images, and class names in the schema."""

import json
import os
import re
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from dropworks.data.examples import UNLABELLED, Examples, Integers, Role, Source, reading
from dropworks.data.formats.labels import Column, file_roles, number_classes
from dropworks.data.progress import Progress
from dropworks.data.trees import Tree
from dropworks.errors import DataError

_IMAGE_COLUMNS = ("image", "img")
_LABEL_COLUMNS = ("label", "labels", "fine_label", "target", "class")
_COUNTED = re.compile(r"(.*)-(\d+)-of-(\d+)[^/]*")
# Neither a version (`_v2`) nor a size (`10k`) numbers a shard.
_SHARD_NUMBER = re.compile(r"(?<!\d)(?<![\W_]v)\d+(?=[._-][^/]*$)")


class _Shard(NamedTuple):
    name: str
    image_column: str
    labels: Column


class Rows(Examples):
    """Parquet has no cheap access to one row, so wanted images are copied to a temporary file."""

    def __init__(self, tree: Tree, shards: list[_Shard], labels: list[Integers]) -> None:
        self._tree, self._shards, self.labels = tree, shards, np.concatenate(labels)
        self._firsts = np.cumsum([0, *map(len, labels)])
        self._extents = np.full((len(self.labels), 2), -1)  # size and offset in the copy
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._copy.close)

    def image(self, row: int) -> bytes:
        return os.pread(self._copy.fileno(), *self._extents[row])

    def where(self, row: int) -> str:
        shard = int(np.searchsorted(self._firsts, row, "right")) - 1
        return f"{self._tree.where(self._shards[shard].name)}, row {row - self._firsts[shard]}"

    def fetch(self, rows: Integers, progress: Progress) -> None:
        wanted = np.zeros(len(self.labels), bool)
        wanted[rows] = self._extents[rows, 0] < 0
        for first, cells in self._cells(wanted):
            progress(f"Reading {self.where(first)}")
            for place in np.flatnonzero(wanted[first : first + len(cells)]).tolist():
                cell, row = cells[place].as_py(), first + place
                if not (content := cell["bytes"] if isinstance(cell, dict) else cell):
                    raise DataError(f"{self.where(row)} has no image bytes: embed the images")
                self._extents[row] = len(content), self._copy.tell()
                self._copy.write(content)
        self._copy.flush()
        if len(missing := rows[self._extents[rows, 0] < 0]):
            raise DataError(f"{self.where(missing[0])} has a label and no image: it is damaged")

    def _cells(self, wanted: Any) -> Iterator[tuple[int, Any]]:
        """Runs of the image column with their first rows, from the groups that are wanted."""
        for shard, first, end in zip(self._shards, self._firsts, self._firsts[1:], strict=False):
            if not wanted[first:end].any():
                continue
            with _open(self._tree, shard.name) as file:
                for group in range(file.num_row_groups):
                    count = file.metadata.row_group(group).num_rows
                    if wanted[first : first + count].any():
                        batches = file.iter_batches(64, [group], [shard.image_column], False)
                        row = int(first)
                        for batch in batches:
                            yield row, batch.column(0)
                            row += len(batch)
                    first = first + count


def read_parquet(tree: Tree, names: list[str], progress: Progress) -> Source:
    shards: dict[Role, list[_Shard]] = defaultdict(list)
    for role, name in _by_role(tree, names):
        progress(f"Reading {tree.where(name)}")
        shards[role].append(_shard(tree, name))
    classes, labels = number_classes([shard.labels for each in shards.values() for shard in each])
    splits: dict[Role, Examples] = {
        role: Rows(tree, each, [labels.pop(0) for _ in each]) for role, each in shards.items()
    }
    return Source(tree.origin, classes, splits)


def _by_role(tree: Tree, names: list[str]) -> list[tuple[Role, str]]:
    """Train first. Files of no split count only where there is no train split."""
    found: dict[Role | None, list[str]] = defaultdict(list)
    for name, role in zip(names, file_roles(names), strict=True):
        found[role].append(name)
    train = found["train"] or found[None]
    chosen: dict[Role, list[str]] = {"train": train, "val": found["val"], "test": found["test"]}
    for split, each in chosen.items():
        if each and len(names) > 1:
            _check_series(tree, split, each)
    return [(split, name) for split, each in chosen.items() for name in each]


def _check_series(tree: Tree, role: Role, names: list[str]) -> None:
    """Rival or stale shards repeat examples, which would then be both trained on and held out."""
    series, taken = _place(names[0])[0], dict[tuple[int, ...], str]()
    for name in names:
        own_series, number = _place(name)
        rival = taken.setdefault(number, name) if own_series == series else names[0]
        if rival != name:
            raise DataError(
                f"{tree.origin} has two sets of {role} files, {rival} and {name}: keep one, "
                f"or number the parts of one set, as in {role}-0.parquet and {role}-1.parquet"
            )
    if (counted := _COUNTED.fullmatch(names[0])) and len(names) < int(counted[3]):
        raise DataError(f"{tree.origin} has {len(names)} of the {int(counted[3])} {role} shards")


def _place(name: str) -> tuple[str, tuple[int, ...]]:
    """The series that a shard belongs to, and its number there."""
    if counted := _COUNTED.fullmatch(name):  # a hash of each shard's own may follow the count
        return f"{counted[1]} of {counted[3]}", (int(counted[2]),)
    return _SHARD_NUMBER.sub("#", name), tuple(map(int, _SHARD_NUMBER.findall(name)))


@contextmanager
def _open(tree: Tree, name: str) -> Iterator[Any]:
    with reading(tree.where(name), pa.ArrowException), tree.open(name) as file:
        yield parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)


def _shard(tree: Tree, name: str) -> _Shard:
    where = tree.where(name)
    with _open(tree, name) as file:
        schema = file.schema_arrow
        described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features", {})
        named = {k: v["names"] for k, v in features.items() if isinstance(v, dict) and "names" in v}
        images = [field.name for field in schema if _holds_bytes(field.type)]
        image = _choose(where, schema.names, "encoded images", _IMAGE_COLUMNS, images)
        labels = [c for c in schema.names if c in named or c.lower() in _LABEL_COLUMNS]
        label = _choose(where, schema.names, "labels", _LABEL_COLUMNS, labels)
        values = file.read([label], use_threads=False).column(0).to_pylist()
    kinds = set(map(type, values)) - {type(None)}
    if not kinds <= {int, float, bool, str}:
        raise DataError(f"{where}: the column {label!r} should hold one label in each row")
    blank = "" if str in kinds else UNLABELLED
    column = np.array([blank if value is None else value for value in values])
    return _Shard(name, image, Column(where, column, named.get(label)))


def _holds_bytes(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return any(field.name == "bytes" and _holds_bytes(field.type) for field in kind)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _choose(
    where: str, columns: list[str], what: str, usual: tuple[str, ...], candidates: list[str]
) -> str:
    preferred = [column for name in usual for column in candidates if column.lower() == name]
    if preferred or len(candidates) == 1:
        return (preferred or candidates)[0]
    raise DataError(
        f"{where} should have a column of {what} named {usual[0]!r}: it has {', '.join(columns)}"
    )
