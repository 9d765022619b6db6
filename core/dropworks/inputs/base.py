"""The interface of a kind of input."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from dropworks.data.examples import Integers, Origins, Role
from dropworks.data.images import Pixels
from dropworks.models.network import Blueprint, Network
from dropworks.records import DataSummary
from dropworks.spec.experiment import ModelSpec


class Transform(nn.Module, ABC):
    """The part of the preprocessing that runs on the device. `forward` takes a caller's tensors."""

    @abstractmethod
    def held_out(self, examples: Tensor) -> Tensor:
        """The network's inputs for a batch of stored examples, with no random change."""


class Preprocessing(BaseModel, ABC):
    """What an exported model stores, so that it prepares examples as training did."""

    @abstractmethod
    def blueprint(self, model: ModelSpec, classes: int) -> Blueprint: ...

    @abstractmethod
    def transform(self) -> Transform: ...

    @abstractmethod
    def read(self, path: str | Path) -> Pixels:
        """One example from a file, in the form that `Transform.held_out` takes."""


class Input(ABC):
    """A data set that is ready for one run on one device."""

    summary: DataSummary
    fingerprint: str
    """A hash of the examples and of how they are split."""
    fingerprints: dict[Role, str]
    targets: dict[Role, Tensor]
    """Of each split, on the CPU. The held-out splits may be empty."""
    origins: dict[Role, Origins]
    """Of the held-out splits."""
    preprocessing: Preprocessing
    evaluation_batch_size: int
    """Enough examples to keep the device busy."""
    notices: Sequence[str] = ()
    """What the user should know of how the data is used."""

    @abstractmethod
    def draw_augmentation(self, random: np.random.Generator, count: int) -> list[Integers]:
        """For an epoch of `count` examples: columns of numbers that decide each one's changes."""

    @abstractmethod
    def batches(self, rows: Tensor, counts: Sequence[int]) -> Iterator[tuple[Tensor, Tensor]]:
        """The arguments of `augmented` for each step, on the device.

        `rows` is (steps, width, columns): each example's index in the training split, and then its
        augmentation. A step takes the first `counts[step]` of its rows.
        """

    @abstractmethod
    def augmented(self, examples: Tensor, rows: Tensor) -> Tensor:
        """The network's inputs. A CUDA graph records this, so it must not wait for the device."""

    @abstractmethod
    def held_out(self, role: Role, chunks: Sequence[range]) -> Iterator[Tensor]:
        """The network's inputs for each of these runs of a split's examples, on the device."""


class Outline(NamedTuple):
    """What is quick to learn of a data set: enough to refuse a model that won't fit."""

    blueprint: Blueprint
    train: int
    """The number of training examples. A few of them may yet turn out to be unreadable."""
    prepare: Callable[[Network, torch.device, float], Input]
    """The slow part, for a network, its device, and the bytes that it may use on a GPU."""


def in_ranges(count: int, size: int) -> list[range]:
    """The places of `count` examples, in consecutive batches of up to `size`."""
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def to_device(batch: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, the copy to a GPU overlaps with the step before."""
    return batch.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else batch
