"""Which examples a worker takes at each step, and how they reach its device."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from dropworks.data.splits import Split
from dropworks.spec import ExperimentSpec
from dropworks.training.seeds import derive

IGNORED = -100
INDEX, LABEL, TOP, LEFT, FLIP = range(5)
_MIN_ROWS = 2
_GPU_SHARE = 0.25

_on_gpu: WeakKeyDictionary[Split, Tensor] = WeakKeyDictionary()


class Batch(NamedTuple):
    """All that a step reads, on its device."""

    images: Tensor
    """uint8 (N, side, side, C): the whole split where it is resident, or else just this batch."""
    rows: Tensor
    """int64 (B, 5): each example's index in `images`, label, crop corner and flip."""
    settings: Tensor
    """float32 (3,): the learning rate, ρ, and the size of the global batch."""


def batch_sizes(examples: int, batch_size: int) -> Tensor:
    """(steps,): the sizes of the batches that hold this many examples.

    A remainder below half a batch is evened out with the batch before it. On its own it would
    take a full step on a noisy gradient and skew BatchNorm's statistics, just before evaluation.
    """
    sizes = (examples - torch.arange(0, examples, batch_size)).clamp(max=batch_size)
    if len(sizes) > 1 and 2 * sizes[-1] < batch_size:
        pair = int(sizes[-2:].sum())
        sizes[-2:] = torch.tensor([pair - pair // 2, pair // 2])
    return sizes


def shard_width(spec: ExperimentSpec, examples: int, workers: int) -> int:
    """The most rows that a worker takes in a step. BatchNorm can't train on a single one."""
    return max(-(-min(spec.training.batch_size, examples) // workers), _MIN_ROWS)


def draw_epoch(spec: ExperimentSpec, labels: Tensor, epoch: int, margin: int) -> Tensor:
    """(N, 5): the epoch's order and augmentation, the same for every method and worker count."""
    count = len(labels)
    random = np.random.default_rng(derive(spec.training.seed, "data", epoch))
    order = random.permutation(count)
    corners = random.integers(margin + 1, size=(2, count))
    flips = random.integers(1 + spec.dataset.augment.flip, size=count)
    return torch.from_numpy(np.stack([order, labels.numpy()[order], *corners, flips], 1))


def shard(
    drawn: Tensor, starts: Tensor, sizes: Tensor, width: int, rank: int, workers: int
) -> tuple[Tensor, list[int]]:
    """(steps, width, 5): a worker's part of each global batch, and how many rows it must run.

    A part of fewer than two rows is filled up with other examples, since BatchNorm needs two.
    Their label is ignored, so they add nothing to the loss.
    """
    first, end = (starts + -(-sizes * part // workers) for part in (rank, rank + 1))
    places = first[:, None] + torch.arange(width)
    rows = drawn[places % len(drawn)]
    rows[..., LABEL].masked_fill_(places >= end[:, None], IGNORED)
    return rows, (end - first).clamp(min=_MIN_ROWS).tolist()


def resident_images(
    split: Split, device: torch.device, gpu_memory: float, *, evict: bool = True
) -> Tensor | None:
    """The split's images on the device, where they fit. They stay for as long as the split does."""
    if (images := split.images) is None or device.type == "cpu":
        return images
    budget = _GPU_SHARE * gpu_memory
    if images.nbytes > budget:
        return None
    if split not in _on_gpu or _on_gpu[split].device != device:
        if images.nbytes + sum(held.nbytes for held in _on_gpu.values()) > budget:
            if not evict:
                return None
            release_gpu_images()
        _on_gpu[split] = images.to(device)
    return _on_gpu[split]


def release_gpu_images() -> None:
    _on_gpu.clear()


def feed(
    split: Split,
    resident: Tensor | None,
    rows: Tensor,
    counts: Sequence[int],
    settings: Tensor,
) -> Iterator[Batch]:
    """An epoch's batches on the device of `settings`. Resident data needs no copy for a step."""
    device = settings.device
    if resident is not None:
        rows = rows.to(device)
        for step, count in enumerate(counts):
            yield Batch(resident, rows[step, :count], settings[step])
        return
    stream = split.batches(rows[step, :count, INDEX] for step, count in enumerate(counts))
    local = rows.to(device, copy=True)
    local[..., INDEX] = torch.arange(rows.shape[1], device=device)
    for step, images in enumerate(stream):
        if device.type == "cuda":
            images = images.pin_memory().to(device, non_blocking=True)
        yield Batch(images, local[step, : len(images)], settings[step])


def augmented(batch: Batch, size: int, *, flips: bool) -> Tensor:
    """uint8 (B, size, size, C): every row's crop and flip, in one gather."""
    images, rows = batch.images, batch.rows
    side = images.shape[1]
    if side == size and not flips:
        return images.index_select(0, rows[:, INDEX])
    span = torch.arange(size, device=rows.device)
    lines = rows[:, INDEX, None] * side + rows[:, TOP, None] + span
    columns = rows[:, LEFT, None] + torch.where(rows[:, FLIP, None] > 0, size - 1 - span, span)
    return images.flatten(0, 2)[lines[:, :, None] * side + columns[:, None, :]]
