"""The one training loop, usable with no server and no Ray."""

from dropworks.training.job import Result, train
from dropworks.training.observer import Observer

__all__ = ["Observer", "Result", "train"]
