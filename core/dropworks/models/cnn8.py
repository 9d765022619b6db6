"""The 8-layer network of Inoue's Figures 8 and 9, with the defaults of Chainer."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from dropworks.models.network import Blueprint, Network

_WIDTHS = (64, 96, 96, 128, 128, 192)
_POOLED_BLOCKS = (2, 4)
_EPS = 2e-5


class Stem(nn.Module):
    """The first BatchNorm and convolution, fused so that the backward pass stops at the kernel.

    Training the norm's scale and shift would need the gradient with respect to the convolution's
    input, which is costly. Folding both into the kernel avoids that. The shift becomes the weights
    of an added input channel of ones, which the convolution pads with zeros just as it would pad
    the shifted image.
    """

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels, _EPS)
        self.convolution = nn.Conv2d(channels, width, 3, padding=1)

    def forward(self, images: Tensor) -> Tensor:
        norm, kernel = self.norm, self.convolution.weight
        # With only one or three channels, the channels-last layout can't fill a SIMD register, so
        # BatchNorm is faster on the contiguous (channels-first) layout.
        normalized = functional.batch_norm(
            images.contiguous(),
            norm.running_mean,
            norm.running_var,
            training=norm.training,
            eps=_EPS,
        )
        inputs = functional.pad(normalized, (0, 0, 0, 0, 0, 1), value=1)
        shift = (kernel * norm.bias[:, None, None]).sum(1, keepdim=True)
        kernel = torch.cat([kernel * norm.weight[:, None, None], shift], 1)
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        return functional.conv2d(inputs, kernel, self.convolution.bias, padding=1)


class Trunk(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(Stem(channels, _WIDTHS[0]), nn.ReLU(inplace=True))
        for block, (in_width, width) in enumerate(pairwise(_WIDTHS), 2):
            self.blocks.append(nn.BatchNorm2d(in_width, _EPS))
            self.blocks.append(nn.Conv2d(in_width, width, 3, padding=1))
            # Max-pooling before the ReLU gives the same result as after it, and the ReLU then runs
            # on a quarter as many values.
            if block in _POOLED_BLOCKS:
                self.blocks.append(nn.MaxPool2d(2, ceil_mode=True))
            self.blocks.append(nn.ReLU(inplace=True))
        self.pool = nn.MaxPool2d(2, ceil_mode=True)
        self.norm = nn.BatchNorm2d(_WIDTHS[-1], _EPS)

    def forward(self, images: Tensor) -> Tensor:
        return torch.flatten(self.norm(self.pool(self.blocks(images))), 1)

    def views(self, images: Tensor, count: int) -> Tensor:
        """View v is mirrored before the last pool if v & 2, and after the last norm if v & 1."""
        maps = self.blocks(images)
        views = []
        for view in range(0, count, 2):
            pooled = self.norm(self.pool(maps.flip(-1) if view else maps))
            views += [pooled, pooled.flip(-1)]
        return torch.stack([view.flatten(1) for view in views[:count]])


def build(blueprint: Blueprint) -> Network:
    features = _WIDTHS[-1] * math.ceil(blueprint.image_size / 8) ** 2
    network = Network(
        Trunk(blueprint.channels),
        nn.Linear(features, 512),
        nn.ReLU(),
        nn.Linear(512, blueprint.classes),
    )
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
            nn.init.zeros_(layer.bias)
    return network
