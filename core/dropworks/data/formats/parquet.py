"""Parquet shards as Hugging Face writes them: encoded images, and class names in the schema."""

import json
import os
import posixpath
import re
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any, NamedTuple, get_args

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import parquet

from dropworks.data.examples import UNLABELLED, Examples, Integers, Role, Source
from dropworks.data.files.errors import reading
from dropworks.data.files.limits import Limits
from dropworks.data.files.trees import Tree, as_text
from dropworks.data.formats.labels import (
    Column,
    file_roles,
    number_classes,
    role_in_name,
    unlabelled,
)
from dropworks.data.images.decoding import check_file_size
from dropworks.data.progress import Progress
from dropworks.errors import DataError
from dropworks.messages import counted
from dropworks.records import LeftOut

_IMAGE_COLUMNS = ("image", "img")
_LABEL_COLUMNS = ("label", "labels", "fine_label", "target", "class")
_SPLIT_COLUMNS = ("split", "set", "subset", "partition", "usage")
_BATCH_ROWS, _BATCH_BYTES = 64, 2**25
_SHARD_N_OF_M = re.compile(r"(.*)-(\d+)-of-(\d+)[^/]*")
# A number in a shard's file name. A version (`_v2`) or a size (`10k`) is not a shard number.
_SHARD_NUMBER = re.compile(r"(?<!\d)(?<![\W_]v)\d+(?=[._-][^/]*$)")


class _Shard(NamedTuple):
    name: str
    image_column: str
    labels: Column
    splits: NDArray[Any] | None
    """Each row's value in the column that names its split, if there is such a column."""


class Rows(Examples):
    """Parquet has no cheap random access, so `fetch` copies the images to a temporary file."""

    def __init__(self, tree: Tree, shards: list[_Shard], labels: Integers) -> None:
        self._tree, self._shards, self.labels = tree, shards, labels
        self._files = set(tree.names)
        self._first_rows = np.cumsum([0, *(len(shard.labels.values) for shard in shards)])
        # Each image's size and offset in the temporary file, or -1 until it is fetched.
        self._extents = np.full((len(self.labels), 2), -1)
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._copy.close)

    def image(self, row: int) -> bytes:
        return os.pread(self._copy.fileno(), *self._extents[row])

    def where(self, row: int) -> str:
        shard = self._shard_of(row)
        return f"{self._tree.where(self._shards[shard].name)}, row {row - self._first_rows[shard]}"

    def file(self, row: int) -> str:
        return self._shards[self._shard_of(row)].name

    def fetch(self, rows: Integers, progress: Progress) -> None:
        missing = rows[self._extents[rows, 0] < 0]
        for row, content in self._read(missing, progress, low_memory=False):
            self._extents[row] = len(content), self._copy.tell()
            self._copy.write(content)
        self._copy.flush()

    def scan(self, rows: Integers, progress: Progress) -> Iterator[tuple[int, bytes]]:
        return self._read(rows, progress, low_memory=True)

    def _read(
        self, rows: Integers, progress: Progress, *, low_memory: bool
    ) -> Iterator[tuple[int, bytes]]:
        """Yield rows with their images.

        `low_memory` bounds the memory use at some cost in speed.
        """
        wanted = np.zeros(len(self.labels), bool)
        wanted[rows] = True
        for first, cells in self._cells(wanted, low_memory):
            progress(f"Reading {self.where(first)}")
            for offset in np.flatnonzero(wanted[first : first + len(cells)]).tolist():
                wanted[first + offset] = False
                yield first + offset, self._content(first + offset, cells[offset].as_py())
        if wanted.any():
            where = self.where(int(wanted.argmax()))
            raise DataError(f"{where} has a label and no image: it is damaged")

    def _shard_of(self, row: int) -> int:
        return int(np.searchsorted(self._first_rows, row, "right")) - 1

    def _content(self, row: int, cell: Any) -> bytes:
        """The image bytes in a cell, or else those of the data set's file that its path names."""
        cell = cell if isinstance(cell, dict) else {"bytes": cell}
        content: bytes | None = cell["bytes"]
        if content or (content is not None and not cell.get("path")):
            check_file_size(self.where(row), len(content))
            return content
        if not cell.get("path"):
            raise DataError(f"{self.where(row)} has no image bytes: embed the images")
        path = as_text(str(cell["path"])).replace("\\", "/")
        for folder in PurePosixPath(self._shards[self._shard_of(row)].name).parents:
            if (name := posixpath.normpath(folder / path)) in self._files:
                check_file_size(self._tree.where(name), self._tree.size(name))
                return self._tree.read(name)
        raise DataError(
            f"{self.where(row)} has no image bytes, and its path {path!r} is not in the data set: "
            "embed the images, or put them in one folder with the table, at paths relative to it"
        )

    def _cells(self, wanted: Any, low_memory: bool) -> Iterator[tuple[int, Any]]:
        """Yield batches of the image column, each with the index of its first row.

        Shards and row groups without a wanted row are skipped.
        """
        for shard, (first, end) in zip(self._shards, pairwise(self._first_rows), strict=True):
            if not wanted[first:end].any():
                continue
            with _open(self._tree, shard.name) as file:
                for number in range(file.num_row_groups):
                    group = file.metadata.row_group(number)
                    if wanted[first : first + group.num_rows].any():
                        column, row = shard.image_column, int(first)
                        count = _low_memory_batch_size(group, column) if low_memory else _BATCH_ROWS
                        for batch in file.iter_batches(count, [number], [column], False):
                            yield row, batch.column(0)
                            row += len(batch)
                    first = first + group.num_rows


def read_parquet(tree: Tree, names: list[str], limits: Limits, progress: Progress) -> Source:
    files = _by_role(tree, names)
    shards: dict[Role, list[_Shard]] = defaultdict(list)
    limit_check = _LimitCheck(tree.origin, limits)
    for role, name in files:
        progress(f"Reading {tree.where(name)}")
        shards[role].append(_shard(tree, name, limit_check))
    classes, numbers = number_classes([shard.labels for each in shards.values() for shard in each])
    labels = {role: np.concatenate([numbers.pop(0) for _ in each]) for role, each in shards.items()}
    unused = sorted(set(names) - {name for _, name in files})
    left_out = [LeftOut(name=name, reason="its name is that of no split") for name in unused]
    left_out += unlabelled(labels)
    if list(shards) == ["train"] and (split_masks := _split_masks(shards["train"])):
        pooled = labels["train"]
        labels = {role: np.where(rows, pooled, UNLABELLED) for role, rows in split_masks.items()}
        shards = dict.fromkeys(labels, shards["train"])
        if count := int((~np.any(list(split_masks.values()), 0)).sum()):
            reason = "the split column says neither train, val nor test"
            left_out.append(LeftOut(name=counted(count, "row"), reason=reason))
    splits: dict[Role, Examples] = {role: Rows(tree, shards[role], labels[role]) for role in shards}
    return Source(tree.origin, classes, splits, left_out=left_out)


def _split_masks(shards: list[_Shard]) -> dict[Role, NDArray[np.bool_]]:
    """A row mask for each split, from the split column. Empty unless some rows are in train."""
    columns = [shard.splits for shard in shards if shard.splits is not None]
    if len(columns) < len(shards):
        return {}
    names, indices = np.unique(np.concatenate(columns), return_inverse=True)
    roles = [role_in_name(name) for name in names]
    present = [role for role in get_args(Role) if role in roles]
    rows = {role: np.array([each == role for each in roles])[indices] for role in present}
    return rows if "train" in rows else {}


def _by_role(tree: Tree, names: list[str]) -> list[tuple[Role, str]]:
    """Each file with its split, train first.

    Files whose names indicate no split become the train split if there is no other.
    """
    by_role: dict[Role | None, list[str]] = defaultdict(list)
    for name, role in zip(names, file_roles(names), strict=True):
        by_role[role].append(name)
    train = by_role["train"] or by_role[None]
    chosen: dict[Role, list[str]] = {"train": train, "val": by_role["val"], "test": by_role["test"]}
    for split, each in chosen.items():
        if each and len(names) > 1:
            _check_series(tree, split, each)
    return [(split, name) for split, each in chosen.items() for name in each]


def _check_series(tree: Tree, role: Role, names: list[str]) -> None:
    """Refuse a split whose files are not one complete series of shards.

    A second or stale series would repeat examples, which could then be both trained on and held
    out.
    """
    series, by_number = _series_and_number(names[0])[0], dict[tuple[int, ...], str]()
    for name in names:
        its_series, number = _series_and_number(name)
        conflicting = by_number.setdefault(number, name) if its_series == series else names[0]
        if conflicting != name:
            raise DataError(
                f"{tree.origin} has two sets of {role} files, {conflicting} and {name}: keep one, "
                f"or number the parts of one set, as in {role}-0.parquet and {role}-1.parquet"
            )
    if (match := _SHARD_N_OF_M.fullmatch(names[0])) and len(names) < int(match[3]):
        raise DataError(f"{tree.origin} has {len(names)} of the {int(match[3])} {role} shards")


def _series_and_number(name: str) -> tuple[str, tuple[int, ...]]:
    """The series that a shard belongs to, and its number there."""
    # Names such as `train-00000-of-00002-<hash>` differ in their hash too, which is ignored.
    if match := _SHARD_N_OF_M.fullmatch(name):
        return f"{match[1]} of {match[3]}", (int(match[2]),)
    return _SHARD_NUMBER.sub("#", name), tuple(map(int, _SHARD_NUMBER.findall(name)))


@contextmanager
def _open(tree: Tree, name: str, **options: Any) -> Iterator[Any]:
    with reading(tree.where(name), pa.ArrowException), tree.open(name) as file:
        yield parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False, **options)


@dataclass
class _LimitCheck:
    """Checks the shards' totals against the limits, from their footers, before reading columns."""

    origin: str
    limits: Limits
    rows: int = 0
    label_bytes: int = 0

    def add(self, footer: Any, image: str, others: list[str]) -> None:
        for group in map(footer.row_group, range(footer.num_row_groups)):
            self.limits.check_row_group(self.origin, size=_expanded_bytes(group, image))
            self.label_bytes += sum(_expanded_bytes(group, column) for column in others)
            self.rows += group.num_rows
            self.limits.check_labels(self.origin, count=self.rows, size=self.label_bytes)


def _low_memory_batch_size(group: Any, column: str) -> int:
    """How many rows can be read at once within `_BATCH_BYTES`, in the worst case.

    Dictionary encoding stores a repeated value only once, so each decoded row may be as large as
    the whole row group's column.
    """
    return min(max(_BATCH_BYTES // (_expanded_bytes(group, column) + 1), 1), _BATCH_ROWS)


def _expanded_bytes(group: Any, column: str) -> int:
    chunks = map(group.column, range(group.num_columns))
    of_column = (c for c in chunks if f"{c.path_in_schema}.".startswith(f"{column}."))
    return sum(chunk.total_uncompressed_size for chunk in of_column)


def _shard(tree: Tree, name: str, limit_check: _LimitCheck) -> _Shard:
    where = tree.where(name)
    with _open(tree, name) as file:
        schema = file.schema_arrow
        metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = metadata.get("info", {}).get("features", {})
        class_names = {
            k: v["names"] for k, v in features.items() if isinstance(v, dict) and "names" in v
        }
        images = [field.name for field in schema if _is_image_type(field.type)]
        image = _choose_column(where, schema.names, "encoded images", _IMAGE_COLUMNS, images)
        labels = [c for c in schema.names if c in class_names or c.lower() in _LABEL_COLUMNS]
        label = _choose_column(where, schema.names, "labels", _LABEL_COLUMNS, labels)
        if pa.types.is_nested(schema.field(label).type):
            raise _label_type_error(where, label)
        split_columns = [
            column
            for column in schema.names
            if column.lower() in _SPLIT_COLUMNS
            and column not in (image, label)
            and not pa.types.is_nested(schema.field(column).type)
        ][:1]
        limit_check.add(file.metadata, image, [label, *split_columns])
    with _open(tree, name, read_dictionary=[label, *split_columns]) as file:
        values, indices = _dictionary_encoded(file, label)
        splits = None
        if split_columns:
            texts, rows = _dictionary_encoded(file, split_columns[0])
            splits = np.array([str(text) for text in texts], object)[rows]
    kinds = set(map(type, values)) - {type(None)}
    if not kinds <= {int, float, bool, str}:
        raise _label_type_error(where, label)
    blank = "" if str in kinds else UNLABELLED
    filled = [blank if value is None else value for value in values]
    column = np.array(filled, object if str in kinds else None)[indices]
    return _Shard(name, image, Column(where, column, class_names.get(label)), splits)


def _dictionary_encoded(file: Any, column: str) -> tuple[list[Any], Integers]:
    """A column's distinct values followed by None, and each row as an index into them.

    The column stays dictionary-encoded, because one long text that is repeated in every row could
    fill the memory if it were expanded.
    """
    cells = file.read([column], use_threads=False).column(0).dictionary_encode().combine_chunks()
    values = [*cells.dictionary.to_pylist(), None]
    return values, cells.indices.cast(pa.int64()).fill_null(len(values) - 1).to_numpy()


def _label_type_error(where: str, column: str) -> DataError:
    return DataError(f"{where}: the column {column!r} should hold one label in each row")


def _is_image_type(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        # If every row has only a path, the `bytes` field is all null and may have the null type.
        cells = [field.type for field in kind if field.name == "bytes"]
        return any(_is_image_type(each) or pa.types.is_null(each) for each in cells)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _choose_column(
    where: str, columns: list[str], what: str, usual: tuple[str, ...], candidates: list[str]
) -> str:
    preferred = [column for name in usual for column in candidates if column.lower() == name]
    if preferred or len(candidates) == 1:
        return (preferred or candidates)[0]
    raise DataError(
        f"{where} should have a column of {what} named {usual[0]!r}: it has {', '.join(columns)}"
    )
