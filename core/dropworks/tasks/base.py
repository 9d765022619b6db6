"""The interface of a task."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

Direction = Literal["lower", "higher"]
Unit = Literal["fraction", "nats", "number"]
Array = NDArray[Any]
Floats = NDArray[np.float64]
Columns = Mapping[str, Array]
"""The predictions on a split: named arrays with a row for each example. One is `label`."""


@dataclass(frozen=True)
class Scale:
    """How the values of a metric are read and shown."""

    unit: Unit
    """A fraction is shown as a percentage, and a difference of two fractions in points."""
    direction: Direction
    """Which values are better."""
    bounded: bool
    """Whether its values lie in a fixed range, whose length is about 1."""

    def cost(self, value: float) -> float:
        """The value, with the sign that makes lower better."""
        return value if self.direction == "lower" else -value

    @property
    def points(self) -> str:
        """What follows a difference in a sentence."""
        return " points" if self.unit == "fraction" else ""

    def format(self, value: float) -> str:
        return f"{value:.2%}" if self.unit == "fraction" else f"{value:z.4f}"

    def format_difference(self, value: float) -> str:
        return f"{value * 100:+z.2f}" if self.unit == "fraction" else f"{value:+z.4f}"

    def format_width(self, value: float) -> str:
        """A distance such as half an interval, which is never rounded down to nothing."""
        return self.format_difference(max(abs(value), 1e-4)).removeprefix("+")


@dataclass(frozen=True, kw_only=True)
class Metric(Scale):
    """It is recorded as `val_NAME` and `test_NAME`. It has either `each` or `weighted`."""

    name: str
    description: str
    needs: tuple[str, ...]
    """The columns that it reads."""
    each: Callable[[Columns], Array] | None = None
    """For a mean over examples: the (examples,) values."""
    weighted: Callable[[Columns, Floats | None], Floats] | None = None
    """For any other: the (resamples,) scores under (examples, resamples) weights, or under none."""
    total: Callable[[Tensor, Tensor], Tensor] | None = None
    """For one that training records as `train_NAME`: the sum over a batch, without its padding."""
    shows_learning: bool = True
    """False if a model that has learned nothing can score well, as it can on calibration."""

    @property
    def is_mean(self) -> bool:
        return self.each is not None

    def resampled(self, columns: Columns, weights: Floats | None) -> Floats:
        """A score for each column of (examples, resamples) weights. NaN where it is undefined."""
        if self.each:
            values = self.each(columns).astype(np.float64)
            if weights is None:
                return np.asarray(values.mean(keepdims=True))
            return np.asarray(values @ weights / weights.sum(0))
        assert self.weighted
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.weighted(columns, weights)

    def score(self, columns: Columns, weights: Array | None = None) -> float:
        """With (examples,) weights, each example counts that many times."""
        counts = None if weights is None else weights.astype(np.float64)[:, None]
        return float(self.resampled(columns, counts)[0])


class Task(ABC):
    name: ClassVar[str]
    metrics: ClassVar[tuple[Metric, ...]]
    """The first is `loss`. In training, the loss that was minimised is recorded in its place."""
    selection: ClassVar[tuple[Metric, ...]]
    """What chooses the best epoch by default. A later metric breaks ties."""
    padding: ClassVar[int]
    """The target of a row that only fills a batch up."""

    @abstractmethod
    def loss(
        self,
        outputs: Tensor,
        targets: Tensor,
        *,
        label_smoothing: float,
        weights: Tensor | None = None,
    ) -> Tensor:
        """For (M, B, ...) outputs: the mean over the M samples, summed over the B examples."""

    @abstractmethod
    def columns(self, outputs: Array, targets: Array) -> dict[str, Array]:
        """What a model predicted, from its (examples, ...) outputs: all that the metrics need."""

    @abstractmethod
    def trivial_output(self, train_targets: Array, outputs: int) -> Array:
        """The one output that is best for all training examples, and ignores the input."""

    @property
    def training_metrics(self) -> tuple[Metric, ...]:
        return tuple(metric for metric in self.metrics if metric.total)

    def scores(self, columns: Columns, weights: Array | None = None) -> dict[str, float | None]:
        """Every metric by its name. None where it is undefined, as AUC is with a single class."""
        found = {metric.name: metric.score(columns, weights) for metric in self.metrics}
        return {name: score if math.isfinite(score) else None for name, score in found.items()}

    def trivial_scores(
        self, train_targets: Array, targets: Array, outputs: int
    ) -> dict[str, float | None]:
        """The scores on `targets` of a model that always gives the trivial output."""
        distinct, counts = np.unique(targets, axis=0, return_counts=True)
        output = self.trivial_output(train_targets, outputs)
        return self.scores(self.columns(np.tile(output, (len(distinct), 1)), distinct), counts)
