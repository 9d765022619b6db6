"""What ranks runs. Comparisons, ASHA and TPE all take a run's score from here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dropworks.tasks import Metric, metric_of

DEFAULT_OBJECTIVE = "val_error"
TARGET_FIELD = "val_error"
"""What `target_error` and the time to reach it refer to."""
VERDICT_FIELD = "test_error"
"""What a confirmation on fresh seeds compares."""


@dataclass(frozen=True)
class Objective:
    field: str = DEFAULT_OBJECTIVE
    """A validation metric, such as `val_error`."""
    last_epochs: int = 1

    @property
    def metric(self) -> Metric:
        return metric_of(self.field)

    def score(self, curve: Sequence[float | None]) -> float | None:
        """From the field's value in each epoch so far. None where it was not measured."""
        last = [math.nan if value is None else value for value in curve[-self.last_epochs :]]
        score = math.fsum(last) / len(last) if last else math.nan
        return score if math.isfinite(score) else None
