"""A user's file of plugins, whose every version is new to the process that runs it."""

import secrets

SOURCE = '''\
import torch
from torch import nn
from torch.utils.data import TensorDataset

import dropworks


@dropworks.model
def tiny(blueprint):
    """One hidden layer."""
    inputs = torch.Size(blueprint.shape).numel()
    hidden = nn.Linear(inputs, 32)
    return nn.Sequential(
        nn.Flatten(), hidden, nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, blueprint.classes)
    )


@dropworks.method
class Jitter(nn.Module):
    def __init__(self, ratio: float, width: float = 1.0):
        super().__init__()
        self.deviation = ratio * width

    def forward(self, features):
        return features + self.training * self.deviation * torch.randn_like(features)


@dropworks.dataset
def blobs():
    """Two clouds of points."""
    labels = torch.arange(300) % 2
    points = torch.randn(300, 4, generator=torch.Generator().manual_seed(0)) + 2 * labels[:, None]
    return {
        "train": TensorDataset(points[:200], labels[:200]),
        "test": TensorDataset(points[200:], labels[200:]),
    }
'''


def plugin_file(folder, *edits, name="my_work.py", source=SOURCE):
    """Each edit is the old text and the new."""
    for old, new in edits:
        assert old in source
        source = source.replace(old, new)
    (folder / name).write_text(f"{source}# {secrets.token_hex(8)}\n")
    return folder / name
