"""How far a run has come."""

from collections.abc import Mapping

from pydantic import BaseModel

from dropworks.records import EpochMetrics


class EpochSoFar(BaseModel):
    """The place in an epoch is a count of examples, so a fork can go on with another batch size."""

    examples: int = 0
    steps: int = 0
    seconds: float = 0.0
    lr: float = 0.0
    scheduled: dict[str, float] = {}
    """The sum over these steps of each value that the method schedules."""


class Position(BaseModel):
    epoch: int = 0
    """Epochs that are complete, with their evaluation."""
    step: int = 0
    current: EpochSoFar = EpochSoFar()
    last: EpochMetrics | None = None
    best: EpochMetrics | None = None

    def finish_step(self, lr: float, examples: int, scheduled: Mapping[str, float]) -> None:
        so_far = self.current
        self.step += 1
        so_far.examples, so_far.steps, so_far.lr = so_far.examples + examples, so_far.steps + 1, lr
        for name, value in scheduled.items():
            so_far.scheduled[name] = so_far.scheduled.get(name, 0.0) + value

    def finish_epoch(self, metrics: EpochMetrics) -> None:
        self.epoch, self.current, self.last = metrics.epoch, EpochSoFar(), metrics
