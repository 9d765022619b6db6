"""The interface of a task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

if TYPE_CHECKING:
    from torch import Tensor

Direction = Literal["lower", "higher"]


@dataclass(frozen=True)
class Metric:
    """A mean over examples. It is recorded as `train_NAME`, `val_NAME` and `test_NAME`."""

    name: str
    description: str
    unit: Literal["fraction", "nats", "number"]
    """A fraction is shown as a percentage, and a difference of two fractions in points."""
    direction: Direction
    """Which values are better."""
    total: Callable[[Tensor, Tensor], Tensor]
    """The sum over a batch, from its outputs and targets. Padding must add nothing to it."""

    def cost(self, value: float) -> float:
        """The value, with the sign that makes lower better."""
        return value if self.direction == "lower" else -value

    def format(self, value: float) -> str:
        return f"{value:.2%}" if self.unit == "fraction" else f"{value:.4f}"

    def format_difference(self, value: float) -> str:
        return f"{value * 100:+z.2f}" if self.unit == "fraction" else f"{value:+z.4f}"


class Task(ABC):
    metrics: ClassVar[tuple[Metric, ...]]
    """The first is `loss`. In training, the loss that was minimised is recorded in its place."""
    selection: ClassVar[tuple[Metric, ...]]
    """What chooses the best epoch. A later metric breaks ties."""
    padding: ClassVar[int]
    """The target of a row that only fills a batch up."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor, *, label_smoothing: float) -> Tensor:
        """For (M, B, ...) outputs: the mean over the M samples, summed over the B examples."""
