"""The proof-of-concept network of the malicious dropout poster. Its sizes are ours."""

import math

from torch import nn

from dropworks.models.network import Blueprint, Network

_WIDTH = 32


def build(blueprint: Blueprint) -> Network:
    trunk = nn.Sequential(
        nn.Conv2d(blueprint.channels, _WIDTH, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.BatchNorm2d(_WIDTH),
        nn.Conv2d(_WIDTH, _WIDTH, 3, stride=2, padding=1),
        nn.ReLU(inplace=True),
        nn.Flatten(),
    )
    features = _WIDTH * math.ceil(blueprint.image_size / 2) ** 2
    return Network(trunk, nn.Linear(features, blueprint.classes))
