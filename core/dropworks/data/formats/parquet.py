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
from dropworks.data.formats.labels import Column, file_roles, number_classes, role_in, unlabelled
from dropworks.data.images.decoding import check_file_size
from dropworks.data.progress import Progress
from dropworks.errors import DataError
from dropworks.messages import counted
from dropworks.records import LeftOut

_IMAGE_COLUMNS = ("image", "img")
_LABEL_COLUMNS = ("label", "labels", "fine_label", "target", "class")
_SPLIT_COLUMNS = ("split", "set", "subset", "partition", "usage")
_BATCH_ROWS, _BATCH_BYTES = 64, 2**25
_COUNTED = re.compile(r"(.*)-(\d+)-of-(\d+)[^/]*")
# Neither a version (`_v2`) nor a size (`10k`) numbers a shard.
_SHARD_NUMBER = re.compile(r"(?<!\d)(?<![\W_]v)\d+(?=[._-][^/]*$)")


class _Shard(NamedTuple):
    name: str
    image_column: str
    labels: Column
    splits: NDArray[Any] | None
    """Each row's value in a column that names its split."""


class Rows(Examples):
    """Parquet has no cheap access to one row, so wanted images are copied to a temporary file."""

    def __init__(self, tree: Tree, shards: list[_Shard], labels: Integers) -> None:
        self._tree, self._shards, self.labels = tree, shards, labels
        self._files = set(tree.names)
        self._firsts = np.cumsum([0, *(len(shard.labels.values) for shard in shards)])
        self._extents = np.full((len(self.labels), 2), -1)  # size and offset in the copy
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._copy.close)

    def image(self, row: int) -> bytes:
        return os.pread(self._copy.fileno(), *self._extents[row])

    def where(self, row: int) -> str:
        shard = self._shard_of(row)
        return f"{self._tree.where(self._shards[shard].name)}, row {row - self._firsts[shard]}"

    def fetch(self, rows: Integers, progress: Progress) -> None:
        for row, content in self._read(rows[self._extents[rows, 0] < 0], progress, sparing=False):
            self._extents[row] = len(content), self._copy.tell()
            self._copy.write(content)
        self._copy.flush()

    def scan(self, rows: Integers, progress: Progress) -> Iterator[tuple[int, bytes]]:
        return self._read(rows, progress, sparing=True)

    def _read(
        self, rows: Integers, progress: Progress, *, sparing: bool
    ) -> Iterator[tuple[int, bytes]]:
        """With `sparing`, memory is bounded whatever the images, at some cost in speed."""
        wanted = np.zeros(len(self.labels), bool)
        wanted[rows] = True
        for first, cells in self._cells(wanted, sparing):
            progress(f"Reading {self.where(first)}")
            for place in np.flatnonzero(wanted[first : first + len(cells)]).tolist():
                wanted[first + place] = False
                yield first + place, self._content(first + place, cells[place].as_py())
        if wanted.any():
            where = self.where(int(wanted.argmax()))
            raise DataError(f"{where} has a label and no image: it is damaged")

    def _shard_of(self, row: int) -> int:
        return int(np.searchsorted(self._firsts, row, "right")) - 1

    def _content(self, row: int, cell: Any) -> bytes:
        """The cell's bytes, or else those of the data set's own file that it names."""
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

    def _cells(self, wanted: Any, sparing: bool) -> Iterator[tuple[int, Any]]:
        """Runs of the image column with their first rows, from the groups that are wanted."""
        for shard, first, end in zip(self._shards, self._firsts, self._firsts[1:], strict=False):
            if not wanted[first:end].any():
                continue
            with _open(self._tree, shard.name) as file:
                for number in range(file.num_row_groups):
                    group = file.metadata.row_group(number)
                    if wanted[first : first + group.num_rows].any():
                        column, row = shard.image_column, int(first)
                        count = _sparing_batch(group, column) if sparing else _BATCH_ROWS
                        for batch in file.iter_batches(count, [number], [column], False):
                            yield row, batch.column(0)
                            row += len(batch)
                    first = first + group.num_rows


def read_parquet(tree: Tree, names: list[str], limits: Limits, progress: Progress) -> Source:
    files = _by_role(tree, names)
    shards: dict[Role, list[_Shard]] = defaultdict(list)
    tally = _Tally(tree.origin, limits)
    for role, name in files:
        progress(f"Reading {tree.where(name)}")
        shards[role].append(_shard(tree, name, tally))
    classes, numbers = number_classes([shard.labels for each in shards.values() for shard in each])
    labels = {role: np.concatenate([numbers.pop(0) for _ in each]) for role, each in shards.items()}
    unused = sorted(set(names) - {name for _, name in files})
    left_out = [LeftOut(name=name, reason="its name is that of no split") for name in unused]
    left_out += unlabelled(labels)
    if list(shards) == ["train"] and (marked := _marked_splits(shards["train"])):
        pooled = labels["train"]
        labels = {role: np.where(rows, pooled, UNLABELLED) for role, rows in marked.items()}
        shards = dict.fromkeys(labels, shards["train"])
        if count := int((~np.any(list(marked.values()), 0)).sum()):
            reason = "the split column says neither train, val nor test"
            left_out.append(LeftOut(name=counted(count, "row"), reason=reason))
    splits: dict[Role, Examples] = {role: Rows(tree, shards[role], labels[role]) for role in shards}
    return Source(tree.origin, classes, splits, left_out=left_out)


def _marked_splits(shards: list[_Shard]) -> dict[Role, NDArray[np.bool_]]:
    """Which rows a column puts in each split. Empty unless it puts some in train."""
    columns = [shard.splits for shard in shards if shard.splits is not None]
    if len(columns) < len(shards):
        return {}
    names, places = np.unique(np.concatenate(columns), return_inverse=True)
    roles = [role_in(name) for name in names]
    present = [role for role in get_args(Role) if role in roles]
    rows = {role: np.array([each == role for each in roles])[places] for role in present}
    return rows if "train" in rows else {}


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
def _open(tree: Tree, name: str, **options: Any) -> Iterator[Any]:
    with reading(tree.where(name), pa.ArrowException), tree.open(name) as file:
        yield parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False, **options)


@dataclass
class _Tally:
    """Holds the shards to the limits together, by their footers and before any column is read."""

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


def _sparing_batch(group: Any, column: str) -> int:
    """A value is stored once however many rows repeat it, so a row may be as large as its group."""
    return min(max(_BATCH_BYTES // (_expanded_bytes(group, column) + 1), 1), _BATCH_ROWS)


def _expanded_bytes(group: Any, column: str) -> int:
    chunks = map(group.column, range(group.num_columns))
    own = (c for c in chunks if f"{c.path_in_schema}.".startswith(f"{column}."))
    return sum(chunk.total_uncompressed_size for chunk in own)


def _shard(tree: Tree, name: str, tally: _Tally) -> _Shard:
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
        if pa.types.is_nested(schema.field(label).type):
            raise _not_labels(where, label)
        marks = [c for c in schema.names if c.lower() in _SPLIT_COLUMNS and c not in (image, label)]
        marks = [c for c in marks if not pa.types.is_nested(schema.field(c).type)][:1]
        tally.add(file.metadata, image, [label, *marks])
    with _open(tree, name, read_dictionary=[label, *marks]) as file:
        values, places = _distinct(file, label)
        splits = None
        if marks:
            texts, rows = _distinct(file, marks[0])
            splits = np.array([str(text) for text in texts], object)[rows]
    kinds = set(map(type, values)) - {type(None)}
    if not kinds <= {int, float, bool, str}:
        raise _not_labels(where, label)
    blank = "" if str in kinds else UNLABELLED
    filled = [blank if value is None else value for value in values]
    column = np.array(filled, object if str in kinds else None)[places]
    return _Shard(name, image, Column(where, column, named.get(label)), splits)


def _distinct(file: Any, column: str) -> tuple[list[Any], Integers]:
    """A column's values, ending with None, and each row as an index into them.

    Spelt out in every row, one long text could fill the memory.
    """
    cells = file.read([column], use_threads=False).column(0).dictionary_encode().combine_chunks()
    values = [*cells.dictionary.to_pylist(), None]
    return values, cells.indices.cast(pa.int64()).fill_null(len(values) - 1).to_numpy()


def _not_labels(where: str, column: str) -> DataError:
    return DataError(f"{where}: the column {column!r} should hold one label in each row")


def _holds_bytes(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        # Where every row has only a path, the bytes may have no type.
        cells = [field.type for field in kind if field.name == "bytes"]
        return any(_holds_bytes(each) or pa.types.is_null(each) for each in cells)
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
