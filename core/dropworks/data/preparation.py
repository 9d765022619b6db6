"""Turns a subset into a `Split`: in memory, read from a decoded copy, or decoded on demand."""

import hashlib
import math
import os
import sys
from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import torch

from dropworks.data.cache import Cache, Copy, short_hash
from dropworks.data.examples import Arrays, Integers
from dropworks.data.images import Pixels, Square, ValueRanges, to_square
from dropworks.data.progress import Progress
from dropworks.data.splits import Split, Stream
from dropworks.data.subsets import Subset
from dropworks.machine import memory_limit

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
        self, subset: Subset, square: Square, cache: Cache, slot: str, progress: Progress
    ) -> None:
        self._examples, self._rows, self._labels = subset.examples, subset.rows, subset.labels
        self._square, self._shape = square, square.shape
        self._cache, self._slot, self._progress = cache, slot, progress

    def digest(self, stamp: str) -> str:
        """A hash of the labels, and of the images as they are saved."""
        if isinstance(self._examples, Arrays) or not len(self._rows):
            return self._hash()
        return self._cache.remember(short_hash(stamp, self._rows.tobytes()), self._hash)

    def split(self, digest: str, *, resident: bool) -> Split:
        """Raises `Undecodable` now for any image that would raise it later."""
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
        contents = short_hash(digest, self._square.ranges or ValueRanges())
        # A large array gets a copy too, so that the workers of a node share its pages.
        if len(self._rows) and not (self._is_ready() and math.prod(shape) <= _PRIVATE_BYTES):
            slot = short_hash(self._slot, self._shape, self._square.fit)
            copy = self._cache.pixels(slot, contents, math.prod(shape), self._decoded)
            if copy and resident:
                return np.memmap(copy.file, np.uint8, "c", shape=shape)
            if copy:
                return Stream(self._shape, partial(_read_rows, copy))
        if len(self._rows) and not resident:
            if not isinstance(self._examples, Arrays):
                self._cache.remember(f"decodes-{contents}", self._try)
            return self._stream(self._square)
        images, done = np.empty(shape, np.uint8), 0
        for chunk in self._decoded() if len(images) else ():
            images[done : done + len(chunk)] = chunk
            done += len(chunk)
        return images

    def _is_ready(self) -> bool:
        """Whether the saved images need no decoding and no resizing."""
        return isinstance(self._examples, Arrays) and self._examples.pixels.shape[1:] == self._shape

    def _try(self) -> str:
        """Decode every image, as small as it will come."""
        for _ in self._decoded(self._square._replace(side=1, fit="crop")):
            pass
        return ""

    def _stream(self, square: Square) -> Stream:
        # The stream outlives this job, so it must not hold on to `self` and its callback.
        examples, rows = self._examples, self._rows
        examples.fetch(rows, self._progress)
        is_ready = self._is_ready()

        def fill(indices: Integers, out: Pixels) -> None:
            if is_ready and isinstance(examples, Arrays):
                out[:] = examples.take(rows[indices])
                return
            for place, row in enumerate(rows[indices].tolist()):
                out[place] = to_square(examples.image(row), square, examples.where(row))

        samples = [examples.image(row) for row in rows[:: len(rows) // 8 + 1].tolist()]
        largest = max(math.prod(square.shape), *map(sys.getsizeof, samples))
        return Stream(square.shape, fill, parallel=largest > _TINY_BYTES)

    def _decoded(self, square: Square | None = None) -> Iterator[Pixels]:
        total, done = len(self._rows), 0
        stream = self._stream(square or self._square)
        for chunk in stream.batches(in_chunks(np.arange(total), self._shape)):
            done += len(chunk)
            self._progress(f"Preparing images: {done:,} of {total:,}")
            yield chunk


def _read_rows(copy: Copy, indices: Integers, out: Pixels) -> None:
    # Unlike a memory map, this leaves nothing in the process's own memory.
    for index, image in zip(indices.tolist(), out, strict=True):
        if os.preadv(copy.file.fileno(), [image.data], index * image.nbytes) != image.nbytes:
            raise OSError(f"the decoded copy has no image {index}")
