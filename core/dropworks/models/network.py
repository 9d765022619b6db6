"""What every model is made of, and what its builder is told."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from dropworks.errors import ExperimentError
from dropworks.models.sites import Site, head_layout, traced_layout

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
    tensor_shape: tuple[int, ...] | None = None
    """The shape of one example, where a plugin's data set gives tensors in place of images."""
    dtype: torch.dtype = torch.float32

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one example, as the network gets it."""
        return self.tensor_shape or (self.channels, self.image_size, self.image_size)

    @property
    def inputs(self) -> str:
        """The examples, as an error message names them."""
        if self.tensor_shape:
            return f"examples of shape {self.tensor_shape}"
        return f"{self.image_size}x{self.image_size} images"

    def trial_batch(self, channels: int | None = None) -> Tensor:
        """Two made-up examples, since BatchNorm can't train on one. No generator moves."""
        shape = (channels, *self.shape[1:]) if channels else self.shape
        if self.dtype.is_floating_point:
            return torch.rand(2, *shape, generator=torch.Generator().manual_seed(0)).to(self.dtype)
        # Whole numbers are mostly tokens, of which 0 is padding, and no example is all padding.
        tokens = torch.ones(2, *shape, dtype=self.dtype)
        tokens[1, ..., (shape[-1] + 1) // 2 :] = 0
        return tokens


class Network(nn.Module):
    """A trunk that runs once, and a head in which each Linear has a dropout site before it.

    The trunk turns images into (B, n) features, and the head ends in a Linear. Neither holds the
    dropout under study, so the weights are the same whatever the method. A trunk with views also
    has `views(images, count)`, which gives (count, B, n) for a count of up to 4.

    A module that is not split in two is a trunk without a head, whose sites are found by a trial.

    `channels` is the number that the trunk takes, where greyscale images have to be repeated.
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
        if head:
            self.layout = head_layout(self.head)

    @classmethod
    def around(cls, module: nn.Module, inputs: Tensor) -> Self:
        """Any module that maps a batch like `inputs` to logits."""
        network = cls(module)
        network.layout = traced_layout(module, inputs)
        return network

    @property
    def sites(self) -> list[Site]:
        return self.layout.sites

    @property
    def output_layer(self) -> nn.Linear | None:
        return self.layout.output_layer

    @property
    def memory_format(self) -> torch.memory_format:
        """Channels-last is faster, but would break a `view` in a module that we know nothing of."""
        return torch.channels_last if self.head else torch.contiguous_format

    def keep_in_eval(self, modules: Iterable[nn.Module]) -> None:
        """Have these modules, but not their children, stay in evaluation mode during training."""
        self._in_eval += modules

    def freeze_trunk(self) -> None:
        self.trunk.requires_grad_(False)
        self.keep_in_eval(self.trunk.modules())

    def head_only(self) -> "Network":
        """A network from the trunk's features to logits. It shares this one's head."""
        network = Network(nn.Identity(), *self.head)
        network.keep_in_eval(self._in_eval)
        return network

    def trunk_digest(self) -> str:
        """A hash of the trunk's weights. A file that leaves those out records it in their place."""
        digest = hashlib.sha256()
        for tensor in self.trunk.state_dict().values():
            digest.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def check_trunk(self, digest: str, file: object) -> None:
        if self.trunk_digest() != digest:
            raise ExperimentError(
                f"{file} holds only a head, and the backbone's published weights are no longer "
                "those that the head trained on: restore the older weights, or train again"
            )

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self._in_eval:
            module.training = False
        return self

    def forward(self, inputs: Tensor, views: int = 1) -> Tensor:
        """(views * B, classes) logits, view by view."""
        logits: Tensor = self.head(self.features(inputs, views))
        return logits

    @torch.no_grad()
    def infer(self, inputs: Tensor, views: int = 1) -> Tensor:
        """(B, classes) logits in full precision, averaged over the views."""
        with torch.autocast(inputs.device.type, enabled=False):
            return torch.mean(self(inputs, views).unflatten(0, (views, -1)), 0)

    def features(self, inputs: Tensor, views: int = 1) -> Tensor:
        """(views * B, n): the head's input."""
        if views > 1:
            return torch.flatten(self.trunk.views(inputs, views), 0, 1)  # type: ignore[operator]
        if not self.head:
            # A batch with one channel passes for contiguous even with channels-last strides, and
            # convolutions would keep those. Only a copy gets the usual strides.
            inputs = inputs.clone(memory_format=torch.contiguous_format)
        features: Tensor = self.trunk(inputs)
        return features


@contextmanager
def unchanged_buffers(network: nn.Module) -> Iterator[None]:
    """For a trial in training mode, which would otherwise move BatchNorm's statistics."""
    saved = [buffer.clone() for buffer in network.buffers()]
    yield
    for buffer, before in zip(network.buffers(), saved, strict=True):
        buffer.copy_(before)
