"""The plan of an epoch: which examples each worker takes at each step, and under what settings."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dropworks.inputs import Input
from dropworks.plugins.tracebacks import blaming
from dropworks.seeds import derive
from dropworks.spec import ExperimentSpec
from dropworks.training.forward import Forward
from dropworks.training.optimizers import learning_rates
from dropworks.training.position import Position
from dropworks.training.workers import WorkerGroup

# BatchNorm can't train on a single row.
_MIN_ROWS = 2


class Batch(NamedTuple):
    """All that a step reads, on its device."""

    examples: Tensor
    rows: Tensor
    """With `examples`, what `Input.augmented` makes the network's inputs from."""
    targets: Tensor
    settings: Tensor
    """float32: the learning rate, the size of the global batch, and the scheduled values."""


class EpochPlan(NamedTuple):
    batches: Iterator[Batch]
    settings: list[list[float]]
    """Those of each batch, for the host to read."""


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


def total_steps(spec: ExperimentSpec, examples: int, position: Position) -> int:
    """The step at which a run from this position ends."""
    size, epochs_after = spec.training.batch_size, spec.training.epochs - position.epoch - 1
    in_this_epoch = -(-(examples - position.current.examples) // size)
    return position.step + in_this_epoch + epochs_after * -(-examples // size)


def shard_width(spec: ExperimentSpec, examples: int, workers: int) -> int:
    """The most rows that a worker takes in a step."""
    return max(-(-min(spec.training.batch_size, examples) // workers), _MIN_ROWS)


def shuffle(data: Input, seed: int, epoch: int) -> Tensor:
    """(N, columns): an epoch's order and augmentation, equal for every method and worker count."""
    count, random = len(data.targets["train"]), np.random.default_rng(derive(seed, "data", epoch))
    order = random.permutation(count)
    return torch.from_numpy(np.stack([order, *data.draw_augmentation(random, count)], 1))


def shard(
    starts: Tensor, sizes: Tensor, width: int, rank: int, workers: int
) -> tuple[Tensor, Tensor, list[int]]:
    """A worker's part of each global batch.

    Gives its (steps, width) places in the epoch's order, which of those lie beyond its part, and
    how many rows each step runs. A part that is too small to run is padded with places beyond it.
    """
    first, end = (starts + -(-sizes * part // workers) for part in (rank, rank + 1))
    places = first[:, None] + torch.arange(width)
    return places, places >= end[:, None], (end - first).clamp(min=_MIN_ROWS).tolist()


def plan_epoch(
    forward: Forward, data: Input, position: Position, workers: WorkerGroup
) -> EpochPlan:
    """What is left of the epoch at this position."""
    spec, count, done = forward.spec, len(data.targets["train"]), position.current.examples
    sizes = batch_sizes(count - done, spec.training.batch_size)
    starts = done + sizes.cumsum(0) - sizes
    span = (position.epoch + place.double() / count for place in (starts, starts + sizes))
    lrs = learning_rates(spec.optimizer, spec.training.epochs, *span)
    steps, plugin_paths = position.step + torch.arange(len(sizes)), spec.available.paths()
    with blaming(plugin_paths):
        scheduled = spec.dropout.schedule_values(forward, steps, position.epoch)
        settings = torch.stack([lrs, sizes, *scheduled], 1)

    width = shard_width(spec, count, workers.size)
    places, is_padding, counts = shard(starts, sizes, width, workers.rank, workers.size)
    rows = shuffle(data, spec.training.seed, position.epoch)[places % count]
    targets = data.targets["train"][rows[..., 0]]
    targets[is_padding] = spec.task.padding
    targets, on_device = targets.to(workers.device), settings.to(workers.device, torch.float32)

    def batches() -> Iterator[Batch]:
        with blaming(plugin_paths):
            for step, (examples, its_rows) in enumerate(data.batches(rows, counts)):
                yield Batch(examples, its_rows, targets[step, : counts[step]], on_device[step])

    return EpochPlan(batches(), settings.tolist())
