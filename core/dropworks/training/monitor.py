"""What goes on around the loop: timing, reports, stops, checkpoints and divergence."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dropworks.errors import ExperimentError, Stopped
from dropworks.records import EpochMetrics
from dropworks.training.batches import Batch, EpochPlan
from dropworks.training.checkpoints import Checkpoints
from dropworks.training.observer import Observer
from dropworks.training.state import State
from dropworks.training.workers import WorkerGroup

_POLL_SECONDS = 0.4
_ACTIVITY_SECONDS = 0.5


class Monitor:
    """All workers call each method together, and so they stop, save and fail at the same step."""

    def __init__(
        self, state: State, workers: WorkerGroup, checkpoints: Checkpoints, observer: Observer
    ) -> None:
        self._state, self._workers = state, workers
        self._checkpoints, self._observer = checkpoints, observer
        self.epochs: list[EpochMetrics] = []
        """Those that were completed under this monitor."""

    @contextmanager
    def saving_at_a_stop(self) -> Iterator[None]:
        """Leave the block with a checkpoint when the observer asks to stop."""
        try:
            yield
        except Stopped:
            if self._state.position.epoch < self._state.spec.training.epochs:
                self._write_checkpoint()
            self._workers.sync()

    def steps(self, plan: EpochPlan) -> Iterator[tuple[Batch, list[float]]]:
        """The plan's steps, timed and reported. Raises `Stopped` between two of them."""
        position, workers = self._state.position, self._workers
        began, unpolled, interval = time.perf_counter(), 0, 0
        batch = None
        for settings in plan.settings:
            if unpolled >= interval:
                seconds = self._count_training_time(began)
                interval = self._poll(unpolled / seconds)
                began, unpolled = time.perf_counter(), 0
            # A worker that can't read a batch repeats its last one, until the next poll raises.
            with workers.deferring_errors() if batch else workers.failing_together():
                batch = next(plan.batches, batch)
            assert batch is not None
            yield batch, settings
            unpolled += 1
            with workers.deferring_errors():
                self._observer.on_step(position.step)
        self._count_training_time(began)
        [position.current.seconds] = workers.sync(position.current.seconds)

    def during_evaluation(self, split: str) -> Callable[[], None]:
        """A function to call between batches. It gives signs of life, and raises `Stopped`."""
        reported_at = time.perf_counter()

        def between_batches() -> None:
            nonlocal reported_at
            stop = False
            with self._workers.deferring_errors():
                if time.perf_counter() - reported_at > _ACTIVITY_SECONDS:
                    self._observer.on_activity(f"Evaluating on the {split} split")
                    reported_at = time.perf_counter()
                stop = self._observer.should_stop()
            if self._workers.sync(stop)[0]:
                raise Stopped

        return between_batches

    def end_epoch(self, metrics: EpochMetrics) -> None:
        """Report the epoch, together with a checkpoint if one is due."""
        [due] = self._workers.sync(self._checkpoints.due(at_epoch_end=True, first=not self.epochs))
        self.epochs.append(metrics)
        is_last = metrics.epoch == self._state.spec.training.epochs
        checkpoint = self._checkpoints.write() if due or is_last else None
        with self._workers.failing_together():
            self._observer.on_epoch(metrics, checkpoint)

    def check_finite(self, split: str, loss: float) -> None:
        if not math.isfinite(loss):
            # A deferred error may be the real cause, so that is raised first.
            self._workers.sync()
            spec = self._state.spec
            epoch = min(self._state.position.epoch + 1, spec.training.epochs)
            raise ExperimentError(
                f"training diverged in epoch {epoch}: the {split} loss is no longer finite. "
                f"Lower optimizer.lr (now {spec.optimizer.lr:g})"
            )

    def _count_training_time(self, began: float) -> float:
        # Reading the loss waits for the device, so the time includes all steps that were queued.
        self.check_finite("training", self._state.step.totals[0].item())
        seconds = time.perf_counter() - began
        self._state.position.current.seconds += seconds
        return seconds

    def _poll(self, steps_per_second: float) -> int:
        """Stop or write a checkpoint if it is time. Gives the number of steps to the next poll."""
        stop, workers = False, self._workers
        with workers.deferring_errors():
            stop = self._observer.should_stop()
        # A poll has to wait for a GPU or for other workers. Without those, it costs nothing.
        is_free = workers.device.type == "cpu" and workers.size == 1
        interval = 1 if is_free else steps_per_second * _POLL_SECONDS
        stopping, saving, interval = workers.sync(stop, self._checkpoints.due(), interval)
        if stopping:
            raise Stopped
        if saving:
            self._write_checkpoint()
        return max(int(interval), 1)

    def _write_checkpoint(self) -> None:
        if checkpoint := self._checkpoints.write():
            with self._workers.deferring_errors():
                self._observer.on_checkpoint(checkpoint)
