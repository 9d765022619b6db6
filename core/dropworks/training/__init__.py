"""The one training loop, usable with no server and no Ray."""

from dropworks.training.observer import Observer
from dropworks.training.run import Result, train

__all__ = ["Observer", "Result", "train"]
