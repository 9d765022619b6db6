"""The prepared splits that training reads, held in memory or streamed."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dropworks.data.catalog import Fit
from dropworks.data.examples import Integers, Origins, Role
from dropworks.data.images import Pixels, ValueRanges
from dropworks.records import DataSummary

_BATCHES_AHEAD = 2


@dataclass(frozen=True)
class Stream:
    """Images that are read when they are asked for."""

    shape: tuple[int, int, int]
    fill: Callable[[Integers, Pixels], None]
    """Write the images at some indices into an array. Called from several threads."""
    parallel: bool = True
    """False where `fill` mostly runs Python, so that threads would only contend for the GIL."""

    def batches(self, indices: Iterable[Integers]) -> Iterator[Pixels]:
        """Yield the batches in order, reading ahead.

        The threads split each batch between them, instead of each taking a batch, so memory holds
        only a few batches however many threads there are.
        """
        threads = torch.get_num_threads() if self.parallel else 1
        pool = ThreadPoolExecutor(threads, "dropworks-data")
        pending: deque[tuple[Pixels, list[Future[None]]]] = deque()

        def oldest() -> Pixels:
            batch, parts = pending.popleft()
            for part in parts:
                part.result()
            return batch

        try:
            for index in indices:
                batch = np.empty((len(index), *self.shape), np.uint8)
                parts = np.array_split(index, threads), np.array_split(batch, threads)
                work = [pool.submit(self.fill, *part) for part in zip(*parts, strict=True)]
                pending.append((batch, work))
                if len(pending) > _BATCHES_AHEAD:
                    yield oldest()
            while pending:
                yield oldest()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


class Split:
    """Labelled images. Later runs share these tensors, so never change them in place."""

    def __init__(self, labels: Tensor, images: Tensor | Stream) -> None:
        self.labels = labels
        """int64 (N,)"""
        self._images = images

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def images(self) -> Tensor | None:
        """uint8 (N, side, side, C), or None where they don't fit in memory."""
        return self._images if isinstance(self._images, Tensor) else None

    def take(self, indices: Integers) -> "Split":
        """The examples at these ascending indices."""
        if len(indices) == len(self):
            return self
        images, index = self._images, torch.from_numpy(indices)
        if isinstance(images, Tensor):
            return Split(self.labels[index], images.index_select(0, index))
        fill = images.fill
        stream = replace(images, fill=lambda some, out: fill(indices[some], out))
        return Split(self.labels[index], stream)

    def batches(self, indices: Iterable[Tensor]) -> Iterator[Tensor]:
        """uint8 (B, side, side, C) for each tensor of indices. A stream reads `indices` ahead."""
        if isinstance(images := self._images, Tensor):
            return (images.index_select(0, index.cpu()) for index in indices)
        batches = images.batches(index.cpu().numpy() for index in indices)
        return (torch.from_numpy(batch) for batch in batches)


@dataclass(frozen=True, eq=False)
class Data:
    classes: list[str]
    channels: int
    side: int
    """The side of the stored images, from which any crop is taken."""
    fit: Fit
    ranges: ValueRanges
    mean: tuple[float, ...]
    """The mean of each channel in the training split, on a scale from 0 to 1."""
    std: tuple[float, ...]
    fingerprint: str
    """A hash of the contents, the subset and the split.

    It is equal at any image size, on any node.
    """
    fingerprints: dict[Role, str]
    """For each split, a hash of its examples and of the class names."""
    origins: dict[Role, Origins]
    """Of the held-out splits."""
    summary: DataSummary
    train: Split
    val: Split
    """May be empty."""
    test: Split
    """Empty only with `fold: all`."""
