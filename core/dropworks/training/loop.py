"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator

import torch

from dropworks.data.splits import Data, Split
from dropworks.errors import ExperimentError
from dropworks.records import EpochMetrics, Summary
from dropworks.training import batches, hardware
from dropworks.training.capture import CapturedStep
from dropworks.training.checkpoints import Checkpoints, EpochSoFar, State
from dropworks.training.evaluation import evaluate
from dropworks.training.observer import Observer
from dropworks.training.optimizers import learning_rates
from dropworks.training.seeds import derive, seed_device
from dropworks.training.team import Stopped, Team

_POLL_SECONDS = 0.4
_ACTIVITY_SECONDS = 0.5


class Loop:
    """Every worker runs this in step. Only the first one's observer is the caller's."""

    def __init__(
        self,
        state: State,
        data: Data,
        team: Team,
        checkpoints: Checkpoints,
        observer: Observer,
        *,
        capture: bool,
    ) -> None:
        self.state, self.data, self.team = state, data, team
        self.checkpoints, self.observer = checkpoints, observer
        self.model, self.device = state.step.model, state.step.device
        self.spec = self.model.spec
        self.metrics: list[EpochMetrics] = []
        self._width = batches.shard_width(self.spec, len(data.train), team.size)
        self._take_step: Callable[[batches.Batch], None] = (
            CapturedStep(state.step, self._width, observer.on_notice) if capture else state.step
        )
        memory = hardware.gpu_memory(self.spec, self.device) if self.device.type == "cuda" else 0
        self._resident = batches.resident_images(data.train, self.device, memory)
        self._held_out = {
            split: batches.resident_images(split, self.device, memory, evict=False)
            for split in (data.val, data.test)
        }

    def run(self) -> Summary | None:
        """Train to the end and test the kept model. None if the observer stopped it."""
        try:
            while self.state.position.epoch < self.spec.training.epochs:
                self._train_epoch()
                self._close_epoch()
            return self._test()
        except Stopped:
            if self.state.position.epoch < self.spec.training.epochs:
                self._checkpoint()
            self.team.agree()
            return None
        finally:
            self.model.eval().zero_grad()

    def _train_epoch(self) -> None:
        position, team = self.state.position, self.team
        so_far = position.current
        self.model.train()
        clock, unpolled, interval = time.perf_counter(), 0, 1
        feed, settings = self._plan_epoch()
        batch = None
        for lr, rho, examples in settings:
            if not unpolled or unpolled >= interval:
                self._check_finite("training", self.state.step.totals[0].item())
                so_far.seconds += (took := time.perf_counter() - clock)
                interval = self._poll(unpolled / took)
                clock, unpolled = time.perf_counter(), 0
            # A worker that can't read a batch repeats its last one, until the poll raises.
            with team.holding_faults() if batch else team.together():
                batch = next(feed, batch)
            assert batch is not None
            seed_device(
                self.device, derive(self.spec.training.seed, "masks", team.rank, position.step)
            )
            self._take_step(batch)
            position.step, unpolled = position.step + 1, unpolled + 1
            so_far.examples, so_far.steps = so_far.examples + int(examples), so_far.steps + 1
            so_far.lr, so_far.rho_sum = lr, so_far.rho_sum + rho
            with team.holding_faults():
                self.observer.on_step(position.step)
        self._check_finite("training", self.state.step.totals[0].item())
        so_far.seconds += time.perf_counter() - clock

    def _plan_epoch(self) -> tuple[Iterator[batches.Batch], list[list[float]]]:
        """What is left of the epoch: its batches, and each one's learning rate, ρ and size."""
        position, spec, split = self.state.position, self.spec, self.data.train
        count = len(split)
        sizes = batches.batch_sizes(count - position.current.examples, spec.training.batch_size)
        starts = position.current.examples + sizes.cumsum(0) - sizes
        span = (position.epoch + place.double() / count for place in (starts, starts + sizes))
        lrs = learning_rates(spec.optimizer, spec.training.epochs, *span)
        steps = position.step + torch.arange(len(starts))
        settings = torch.stack(
            [lrs, self.state.step.objective.rhos(steps, position.epoch), sizes], 1
        )
        margin = self.data.side - self.model.preprocessing.image_size
        drawn = batches.draw_epoch(spec, split.labels, position.epoch, margin)
        rows, counts = batches.shard(
            drawn, starts, sizes, self._width, self.team.rank, self.team.size
        )
        on_device = settings.to(self.device, torch.float32)
        return batches.feed(split, self._resident, rows, counts, on_device), settings.tolist()

    def _poll(self, steps_per_second: float) -> int:
        """Stop or write a checkpoint if it is time. Gives the steps until the next poll."""
        stop = False
        with self.team.holding_faults():
            stop = self.observer.should_stop()
        # A poll waits for the other workers, or for a GPU to run dry.
        is_free = self.device.type == "cpu" and self.team.size == 1
        interval = 1 if is_free else steps_per_second * _POLL_SECONDS
        stopping, saving, interval = self.team.agree(stop, self.checkpoints.due(), interval)
        if stopping:
            raise Stopped
        if saving:
            self._checkpoint()
        return max(int(interval), 1)

    def _checkpoint(self) -> None:
        if checkpoint := self.checkpoints.write():
            with self.team.holding_faults():
                self.observer.on_checkpoint(checkpoint)

    def _close_epoch(self) -> None:
        state, position = self.state, self.state.position
        so_far, (loss, right) = position.current, state.step.totals.tolist()
        # The first worker's statistics are the exported ones, so they are the ones to evaluate.
        self.team.follow_leader(self.model.network.buffers())
        validated = len(self.data.val) > 0
        val_loss, val_error = (
            self._evaluate(self.data.val, "validation") if validated else (None, None)
        )
        due = self.checkpoints.due(at_epoch_end=True, first=not self.metrics)
        seconds, saving = self.team.agree(so_far.seconds, due)
        metrics = EpochMetrics(
            epoch=position.epoch + 1,
            step=position.step,
            train_loss=loss / so_far.examples,
            train_error=(so_far.examples - right) / so_far.examples,
            val_loss=val_loss,
            val_error=val_error,
            lr=so_far.lr,
            rho=so_far.rho_sum / so_far.steps if self.spec.dropout.schedule else None,
            seconds=seconds,
            images_per_second=so_far.examples / seconds,
        )
        best = position.best
        if self.spec.training.keep == "best" and (
            best is None or (val_error, val_loss) < (best.val_error, best.val_loss)
        ):
            state.keep_as_best(metrics)
        position.epoch, position.current, position.last = metrics.epoch, EpochSoFar(), metrics
        state.step.totals.zero_()
        self.metrics.append(metrics)
        final = position.epoch == self.spec.training.epochs
        checkpoint = self.checkpoints.write() if saving or final else None
        with self.team.together():
            self.observer.on_epoch(metrics, checkpoint)

    def _test(self) -> Summary:
        position, data = self.state.position, self.data
        if position.best:
            self.model.network.load_state_dict(self.state.best_weights)
        kept = position.best or position.last
        assert kept is not None
        if data.val is data.test:
            loss, error = kept.val_loss, kept.val_error
        else:
            loss, error = self._evaluate(data.test, "test")
        results = {"test_loss": loss, "test_error": error, "test_examples": len(data.test)}
        return Summary.model_validate(kept.model_dump() | results)

    def _evaluate(self, split: Split, name: str) -> tuple[float, float]:
        resident, listener = self._held_out[split], self._listener(name)
        loss, error = evaluate(self.model, split, resident, self.team, self._width, listener)
        self._check_finite(name, loss)
        return loss, error

    def _listener(self, name: str) -> Callable[[], None]:
        told = time.perf_counter()

        def between_batches() -> None:
            nonlocal told
            stop = False
            with self.team.holding_faults():
                if time.perf_counter() - told > _ACTIVITY_SECONDS:
                    self.observer.on_activity(f"Evaluating on the {name} split")
                    told = time.perf_counter()
                stop = self.observer.should_stop()
            if self.team.agree(stop)[0]:
                raise Stopped

        return between_batches

    def _check_finite(self, name: str, loss: float) -> None:
        """All workers hold the same sums, so they raise together."""
        if not math.isfinite(loss):
            self.team.agree()
            epoch = min(self.state.position.epoch + 1, self.spec.training.epochs)
            raise ExperimentError(
                f"training diverged in epoch {epoch}: the {name} loss is no longer finite. "
                f"Lower optimizer.lr (now {self.spec.optimizer.lr:g})"
            )
