"""How a caller follows and steers a training run."""

import logging

from dropworks.records import Checkpoint, DataSummary, Environment, EpochMetrics


class Observer:
    """Override what you need. With several workers, only the first one's observer is called."""

    def on_activity(self, message: str) -> None:
        """Work other than a training step moved on: a download, decoding, an evaluation."""

    def on_notice(self, message: str) -> None:
        """The run goes on, but more slowly or less exactly. By default this logs a warning."""
        logging.getLogger("dropworks").warning(message)

    def on_data(self, data: DataSummary) -> None:
        """The data was read."""

    def on_start(self, environment: Environment, total_steps: int) -> None:
        """The data and the model are ready, and the first step follows."""

    def on_step(self, step: int) -> None:
        """A step was taken. This is on the hot path."""

    def on_epoch(self, metrics: EpochMetrics, checkpoint: Checkpoint | None) -> None:
        """An epoch ended. The checkpoint, if one was due, is already whole in the storage."""

    def on_checkpoint(self, checkpoint: Checkpoint) -> None:
        """A checkpoint was written apart from an epoch's end."""

    def should_stop(self) -> bool:
        """Asked often. True ends the run at a checkpoint, on all workers at the same step."""
        return False
