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
    """The bytes that decoded images may take: a quarter of the machine's or container's memory.

    This uses total and not free memory, so that the same run always takes the same code path.
    """
    return memory_limit() // 4


def in_chunks(indices: Integers, shape: tuple[int, ...]) -> list[Integers]:
    """Split indices into chunks that are small enough to hold in memory and report progress on."""
    size = min(max(2**24 // math.prod(shape), 16), 128)
    return [indices[start : start + size] for start in range(0, len(indices), size)]


class Preparation:
    """Hashes and decodes one subset. `slot` names its cache entry, whatever images that holds."""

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
        """The subset as a `Split`, held in memory if `resident` and otherwise streamed.

        Every image is checked here, so `Undecodable` is raised now and never during training.
        """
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
        elif examples.hashes is not None:
            digest.update(examples.hashes[rows].tobytes())
        else:
            for done, row in enumerate(rows.tolist()):
                self._progress(f"Reading images: {done:,} of {len(rows):,}")
                digest.update(hashlib.sha256(bytes(examples.image(row))).digest())
        return digest.hexdigest()

    def _images(self, digest: str, resident: bool) -> Pixels | Stream:
        shape = (len(self._rows), *self._shape)
        contents = short_hash(digest, self._square.ranges or ValueRanges())
        # A small array of the right shape needs no cached copy. A large one gets one even though
        # there is nothing to decode, so that a node's workers share one memory map.
        is_small_array = self._needs_no_decoding() and math.prod(shape) <= _PRIVATE_BYTES
        if len(self._rows) and not is_small_array:
            slot = short_hash(self._slot, self._shape, self._square.fit)
            copy = self._cache.pixels(slot, contents, math.prod(shape), self._decoded)
            if copy and resident:
                return np.memmap(copy.file, np.uint8, "c", shape=shape)
            if copy:
                return Stream(self._shape, partial(_read_rows, copy))
        if len(self._rows) and not resident:
            if not isinstance(self._examples, Arrays):
                self._cache.remember(f"decodes-{contents}", self._check_decodable)
            return self._stream(self._square)
        images, done = np.empty(shape, np.uint8), 0
        for chunk in self._decoded() if len(images) else ():
            images[done : done + len(chunk)] = chunk
            done += len(chunk)
        return images

    def _needs_no_decoding(self) -> bool:
        """Whether the saved images need no decoding and no resizing."""
        return isinstance(self._examples, Arrays) and self._examples.pixels.shape[1:] == self._shape

    def _check_decodable(self) -> str:
        """Check that every image decodes, at the smallest size to save time.

        Returns an empty note.
        """
        for _ in self._decoded(self._square._replace(side=1, fit="crop")):
            pass
        return ""

    def _stream(self, square: Square) -> Stream:
        # The stream is reused by later runs, so `fill` must not capture `self`, which holds this
        # run's progress callback.
        examples, rows = self._examples, self._rows
        examples.fetch(rows, self._progress)
        needs_no_decoding = self._needs_no_decoding()

        def fill(indices: Integers, out: Pixels) -> None:
            if needs_no_decoding and isinstance(examples, Arrays):
                out[:] = examples.take(rows[indices])
                return
            for position, row in enumerate(rows[indices].tolist()):
                out[position] = to_square(examples.image(row), square, examples.where(row))

        samples = [examples.image(row) for row in rows[:: len(rows) // 8 + 1].tolist()]
        largest = max(math.prod(square.shape), *map(sys.getsizeof, samples))
        # Decoding tiny images is mostly Python code, which threads can't run in parallel.
        return Stream(square.shape, fill, parallel=largest > _TINY_BYTES)

    def _decoded(self, square: Square | None = None) -> Iterator[Pixels]:
        total, done = len(self._rows), 0
        stream = self._stream(square or self._square)
        for chunk in stream.batches(in_chunks(np.arange(total), self._shape)):
            done += len(chunk)
            self._progress(f"Preparing images: {done:,} of {total:,}")
            yield chunk


def _read_rows(copy: Copy, indices: Integers, out: Pixels) -> None:
    # Read with preadv, because the pages of a memory map would count as this process's memory.
    for index, image in zip(indices.tolist(), out, strict=True):
        if os.preadv(copy.file.fileno(), [image.data], index * image.nbytes) != image.nbytes:
            raise OSError(f"the decoded copy has no image {index}")
