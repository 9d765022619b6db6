"""What every model is made of, and what its builder is told."""

from collections.abc import Sequence
from dataclasses import dataclass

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
