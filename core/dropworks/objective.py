"""What ranks runs. Comparisons, ASHA and TPE all take a run's score from here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dropworks.tasks import Metric, metric_of
from dropworks.tasks.base import Scale

DEFAULT_OBJECTIVE = "val_error"
TARGET_FIELD = "val_error"
"""What `target_error` and the time to reach it refer to."""
_BOUNDED_MARGIN = 0.01
_RELATIVE_MARGIN = 0.02


@dataclass(frozen=True)
class Objective:
    field: str = DEFAULT_OBJECTIVE
    """A validation metric, such as `val_error`."""
    last_epochs: int = 1

    @property
    def metric(self) -> Metric:
        return metric_of(self.field)

    @property
    def test_field(self) -> str:
        """The same metric on the test split, which a confirmation on fresh seeds compares."""
        return f"test_{self.metric.name}"

    def score(self, curve: Sequence[float | None]) -> float | None:
        """From the field's value in each epoch so far. None where it was not measured."""
        last = [math.nan if value is None else value for value in curve[-self.last_epochs :]]
        score = math.fsum(last) / len(last) if last else math.nan
        return score if math.isfinite(score) else None


def default_margin(scale: Scale, trivial: float) -> float:
    """The largest difference that doesn't matter, given the trivial prediction's score."""
    return _BOUNDED_MARGIN if scale.bounded else _RELATIVE_MARGIN * abs(trivial)
