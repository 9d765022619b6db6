"""Turns a subset into a `Split`: in memory, read from a decoded copy, or decoded on demand."""

import hashlib
import math
import os
import sys
import weakref
from collections.abc import Iterator
from functools import cache, partial
from typing import IO

import numpy as np
import torch

from dropworks.data.cache import Cache, short_hash
from dropworks.data.examples import Arrays, Integers, Pixels
from dropworks.data.images import to_square
from dropworks.data.progress import Progress
from dropworks.data.splits import Split, Stream
from dropworks.data.subsets import Subset
from dropworks.machine import memory_limit

Shape = tuple[int, int, int]

_TINY_BYTES = 2**13
_PRIVATE_BYTES = 2**28


@cache
def memory_budget() -> int:
    """A quarter of the machine or container. Free memory would make the code path vary."""
    return memory_limit() // 4


def in_chunks(indices: Integers, shape: tuple[int, ...]) -> list[Integers]:
    """Pieces small enough to hold in memory, and to report progress between."""
    size = min(max(2**24 // math.prod(shape), 16), 128)
    return [indices[start : start + size] for start in range(0, len(indices), size)]


class Preparation:
    """The work on one subset. `slot` names its place in the cache, whatever its contents."""

    def __init__(
        self, subset: Subset, shape: Shape, cache: Cache, slot: str, progress: Progress
    ) -> None:
        self._examples, self._rows = subset
        self._labels = subset.labels
        self._shape, self._cache, self._slot, self._progress = shape, cache, slot, progress

    def digest(self, stamp: str) -> str:
        """A hash of the labels, and of the images as they are saved."""
        if isinstance(self._examples, Arrays) or not len(self._rows):
            return self._hash()
        return self._cache.remember(short_hash(stamp, self._rows.tobytes()), self._hash)

    def split(self, digest: str, *, resident: bool) -> Split:
        images = self._images(digest, resident)
        tensor = images if isinstance(images, Stream) else torch.from_numpy(images)
        return Split(torch.from_numpy(self._labels), tensor)

    def _hash(self) -> str:
        examples, rows = self._examples, self._rows
        digest = hashlib.sha256(self._labels.astype("<i8").tobytes())
        examples.fetch(rows, self._progress)
        if isinstance(examples, Arrays):
            digest.update(repr(examples.pixels.shape[1:]).encode())
            for chunk in in_chunks(rows, examples.pixels.shape[1:]):
                self._progress(f"Reading {examples.origin}")
                digest.update(examples.take(chunk).data)
        else:
            for done, row in enumerate(rows.tolist()):
                self._progress(f"Reading images: {done:,} of {len(rows):,}")
                digest.update(hashlib.sha256(bytes(examples.image(row))).digest())
        return digest.hexdigest()

    def _images(self, digest: str, resident: bool) -> Pixels | Stream:
        shape = (len(self._rows), *self._shape)
        # A large array gets a copy too, so that the workers of a node share its pages.
        if len(self._rows) and not (self._is_ready() and math.prod(shape) <= _PRIVATE_BYTES):
            slot = short_hash(self._slot, self._shape)
            file = self._cache.pixels(slot, digest, math.prod(shape), self._decoded)
            if file and resident:
                with file:
                    return np.memmap(file, np.uint8, "c", shape=shape)
            if file:
                stream = Stream(self._shape, partial(_read_rows, file))
                weakref.finalize(stream, file.close)
                return stream
        if len(self._rows) and not resident:
            return self._stream()
        images, done = np.empty(shape, np.uint8), 0
        for chunk in self._decoded() if len(images) else ():
            images[done : done + len(chunk)] = chunk
            done += len(chunk)
        return images

    def _is_ready(self) -> bool:
        """Whether the saved images need no decoding and no resizing."""
        return isinstance(self._examples, Arrays) and self._examples.pixels.shape[1:] == self._shape

    def _stream(self) -> Stream:
        # The stream outlives this job, so it must not hold on to `self` and its callback.
        examples, rows, (side, _, channels) = self._examples, self._rows, self._shape
        examples.fetch(rows, self._progress)
        is_ready = self._is_ready()

        def fill(indices: Integers, out: Pixels) -> None:
            if is_ready and isinstance(examples, Arrays):
                out[:] = examples.take(rows[indices])
                return
            for place, row in enumerate(rows[indices].tolist()):
                out[place] = to_square(examples.image(row), side, channels, examples.where(row))

        samples = [examples.image(row) for row in rows[:: len(rows) // 8 + 1].tolist()]
        largest = max(side * side * channels, *map(sys.getsizeof, samples))
        return Stream(self._shape, fill, parallel=largest > _TINY_BYTES)

    def _decoded(self) -> Iterator[Pixels]:
        total, done = len(self._rows), 0
        for chunk in self._stream().batches(in_chunks(np.arange(total), self._shape)):
            done += len(chunk)
            self._progress(f"Preparing images: {done:,} of {total:,}")
            yield chunk


def _read_rows(file: IO[bytes], indices: Integers, out: Pixels) -> None:
    # Unlike a memory map, this leaves nothing in the process's own memory.
    for index, image in zip(indices.tolist(), out, strict=True):
        if os.preadv(file.fileno(), [image.data], index * image.nbytes) != image.nbytes:
            raise OSError(f"the decoded copy has no image {index}")
