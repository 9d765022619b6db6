"""Two hidden layers, each followed by a dropout site."""

import math

from torch import nn

from dropworks.models.network import Blueprint, Network

_WIDTH = 256


def build(blueprint: Blueprint) -> Network:
    inputs = math.prod(blueprint.shape)
    return Network(
        nn.Sequential(nn.Flatten(), nn.Linear(inputs, _WIDTH), nn.ReLU()),
        nn.Linear(_WIDTH, _WIDTH),
        nn.ReLU(),
        nn.Linear(_WIDTH, blueprint.classes),
    )
