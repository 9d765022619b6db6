"""What a run's kept model predicted for each held-out example. Reading it needs no torch.

The file is safetensors, with an array for each column of each split, such as `test/label`. Beside
the checksum of the whole file, each column has one of its own, so that it can be read alone.
The examples' file names, such as `test.files`, are JSON Lines compressed with gzip.
"""

import gzip
import io
import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, Self

import numpy as np
import safetensors.numpy
from pydantic import BaseModel

from dropworks import checksums
from dropworks.errors import ExperimentError
from dropworks.tasks.base import Array, Columns

VERSION = 1
SAVED_SPLITS = ("train", "val", "test")
"""What the column `saved_in` counts through. `example` is the row within that saved split."""
HeldOut = Literal["val", "test"]

_KIND = "predictions"
_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 2**26
_MAX_SINGLE_PRECISION_NUMBERS = 2**24
_NUMPY_KINDS = {"F": "f", "I": "i", "U": "u"}


class SplitHeader(BaseModel):
    examples: int
    trivial: dict[str, float | None]
    """The scores of the prediction that ignores the input, by the metrics' names."""
    checksums: dict[str, int]
    """The CRC-32 of each column."""
    files_checksum: int | None = None
    """That of the file names. None where the examples have no files."""


class Header(BaseModel):
    task: str
    classes: list[str]
    train_examples: int
    splits: dict[HeldOut, SplitHeader]


class _Layout(NamedTuple):
    header: Header
    arrays: dict[str, Any]
    """The type, shape and offsets of each array, as safetensors writes them."""
    start: int


def key_beside(model_key: str) -> str:
    """Where the predictions of the model under this key are stored."""
    folder, slash, name = model_key.rpartition("/")
    return f"{folder}{slash}predictions{name.removeprefix('model')}"


def encode(
    splits: Mapping[HeldOut, Columns],
    trivial: Mapping[HeldOut, dict[str, float | None]],
    *,
    task: str,
    classes: list[str],
    train_examples: int,
    files: Mapping[HeldOut, Sequence[str] | None] | None = None,
) -> bytes:
    """Each split has its task's columns, and `example`: each one's number within the data set.

    A column `group` of whole numbers marks examples that are not independent of each other.
    """
    arrays: dict[str, Array] = {}
    described = {}
    for split, columns in splits.items():
        stored = {name: _compact(column) for name, column in columns.items()}
        arrays |= {f"{split}/{name}": column for name, column in stored.items()}
        described[split] = SplitHeader(
            examples=len(columns["example"]),
            trivial=trivial[split],
            checksums={name: zlib.crc32(column.data) for name, column in stored.items()},
        )
        if names := (files or {}).get(split):
            lines = "".join(f"{json.dumps(name)}\n" for name in names)
            packed = gzip.compress(lines.encode(), compresslevel=6, mtime=0)
            arrays[f"{split}.files"] = np.frombuffer(packed, np.uint8)
            described[split].files_checksum = zlib.crc32(packed)
    header = Header(task=task, classes=classes, train_examples=train_examples, splits=described)
    text = header.model_dump_json()
    metadata = {"kind": _KIND, "version": str(VERSION), "dropworks": text}
    metadata |= {"crc32": str(zlib.crc32(text.encode())), checksums.KEY: checksums.BLANK}
    return checksums.with_checksum(safetensors.numpy.save(arrays, metadata))


class Predictions:
    """A file of predictions. Nothing is read until it is asked for, and then only that part."""

    def __init__(self, open_file: Callable[[], AbstractContextManager[IO[bytes]]], name: object):
        """`open_file` gives a file that can seek. Errors call it by `name`."""
        self._open, self._name = open_file, name

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        return cls(lambda: Path(path).open("rb"), path)

    @classmethod
    def from_bytes(cls, content: bytes, name: object = "the file of predictions") -> Self:
        return cls(partial(io.BytesIO, content), name)

    @property
    def header(self) -> Header:
        return self._layout.header

    def read(self, split: HeldOut, names: Iterable[str] | None = None) -> dict[str, Array]:
        """These columns of a split, or all of them. Whole numbers come in the smallest type."""
        header = self.header
        if split not in header.splits:
            known = " and ".join(header.splits)
            raise ExperimentError(f"{self._name} has no split {split!r}: it has {known}")
        expected = header.splits[split].checksums
        wanted = list(expected if names is None else names)
        if unknown := [name for name in wanted if name not in expected]:
            known = ", ".join(expected)
            raise ExperimentError(f"{self._name} has no column {unknown[0]!r}: it has {known}")
        with self._reading() as file:
            return {name: self._array(file, f"{split}/{name}", expected[name]) for name in wanted}

    def files(self, split: HeldOut) -> Iterator[str] | None:
        """Each example's file within its data set, in the columns' order. None for arrays."""
        if (checksum := self.header.splits[split].files_checksum) is None:
            return None
        with self._reading() as file:
            packed = self._array(file, f"{split}.files", checksum).tobytes()
        return map(json.loads, gzip.GzipFile(fileobj=io.BytesIO(packed)))

    def _array(self, file: IO[bytes], name: str, checksum: int) -> Array:
        array = self._layout.arrays[name]
        first, end = array["data_offsets"]
        file.seek(self._layout.start + first)
        content = file.read(end - first)
        if zlib.crc32(content) != checksum:
            raise ValueError(f"its column {name} doesn't match its checksum")
        kind, bits = array["dtype"][0], int(array["dtype"][1:])
        return np.frombuffer(content, f"<{_NUMPY_KINDS[kind]}{bits // 8}").reshape(array["shape"])

    @cached_property
    def _layout(self) -> _Layout:
        with self._reading() as file:
            length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
            if length > _MAX_HEADER_BYTES:
                raise ValueError("it is not a file of predictions")
            arrays = json.loads(file.read(length))
            metadata = arrays.pop("__metadata__")
            if metadata["kind"] != _KIND:
                raise ValueError("it is not a file of predictions")
            if int(metadata["version"]) > VERSION:
                message = "is from a newer release: upgrade Dropworks to open it"
                raise ExperimentError(f"{self._name} {message}")
            if zlib.crc32(metadata["dropworks"].encode()) != int(metadata["crc32"]):
                raise ValueError("its header doesn't match its checksum")
            header = Header.model_validate_json(metadata["dropworks"])
            return _Layout(header, arrays, _LENGTH_BYTES + length)

    @contextmanager
    def _reading(self) -> Iterator[IO[bytes]]:
        with self._open() as file:
            try:
                yield file
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                cause = error if type(error) is ValueError else "its header is damaged"
                message = f"{self._name} can't be read: {cause}. {checksums.RETRAIN}"
                raise checksums.DamagedFile(message) from None


def _compact(column: Array) -> Array:
    """Whole numbers in their smallest type, and others in single or, if many, half precision."""
    if column.dtype.kind == "f":
        huge = column.size > _MAX_SINGLE_PRECISION_NUMBERS and np.abs(column).max() <= 1
        return np.ascontiguousarray(column, np.float16 if huge else np.float32)
    ends = (int(column.min(initial=0)), int(column.max(initial=0)))
    return np.ascontiguousarray(column, np.result_type(*map(np.min_scalar_type, ends)))
