"""Two hidden layers, each followed by a dropout site."""

from torch import nn

from dropworks.models.network import Blueprint, Network

_WIDTH = 256


def build(blueprint: Blueprint) -> Network:
    pixels = blueprint.channels * blueprint.image_size**2
    return Network(
        nn.Sequential(nn.Flatten(), nn.Linear(pixels, _WIDTH), nn.ReLU()),
        nn.Linear(_WIDTH, _WIDTH),
        nn.ReLU(),
        nn.Linear(_WIDTH, blueprint.classes),
    )
