"""What every model is made of, and what its builder is told."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

VIEWS = 4


@dataclass(frozen=True)
class Blueprint:
    """What a builder has to fit its network to."""

    name: str
    channels: int
    image_size: int
    classes: int
    pretrained: bool = False
    """Whether the network is, or was, started from its published weights."""
    fetch_weights: bool = False
    """Whether to load those now. False where a checkpoint or an export will overwrite them."""


class Network(nn.Module):
    """A trunk that runs once, and a head in which each Linear has a dropout site before it.

    The trunk turns images into (B, n) features, and the head ends in a Linear. Neither holds the
    dropout under study, so the weights are the same whatever the method. A trunk with views also
    has `views(images, count)`, which gives (count, B, n) for a count of up to 4.

    `channels` is what the trunk takes, where greyscale has to be repeated to suit it.
    `normalization` is the mean and the standard deviation that pretrained weights expect.
    """

    def __init__(
        self,
        trunk: nn.Module,
        *head: nn.Module,
        channels: int | None = None,
        normalization: tuple[Sequence[float], Sequence[float]] | None = None,
    ) -> None:
        super().__init__()
        self.trunk, self.head = trunk, nn.Sequential(*head)
        self.channels, self.normalization = channels, normalization
        self._in_eval: list[nn.Module] = []

    def keep_in_eval(self, modules: Iterable[nn.Module]) -> None:
        """Have these modules, but not their children, stay in evaluation mode during training."""
        self._in_eval += modules

    def freeze_trunk(self) -> None:
        self.trunk.requires_grad_(False)
        self.keep_in_eval(self.trunk.modules())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self._in_eval:
            module.training = False
        return self

    @property
    def sites(self) -> list[nn.Linear]:
        """The layers that have a dropout site before them."""
        return [layer for layer in self.head if isinstance(layer, nn.Linear)]

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.trunk(images))
        return logits

    def features(self, images: Tensor, views: int = 1) -> Tensor:
        """(views, B, n): the head's input under each view."""
        if views == 1:
            return torch.unsqueeze(self.trunk(images), 0)
        features: Tensor = self.trunk.views(images, views)  # type: ignore[operator]
        return features


@contextmanager
def unchanged_buffers(network: nn.Module) -> Iterator[None]:
    """For a trial in training mode, which would otherwise move BatchNorm's statistics."""
    saved = [buffer.clone() for buffer in network.buffers()]
    yield
    for buffer, before in zip(network.buffers(), saved, strict=True):
        buffer.copy_(before)
