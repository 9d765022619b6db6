"""Carries a run's progress to the server, on a thread, so that training never waits for it."""

import threading
import time
from contextlib import suppress

from pydantic import ValidationError

from dropworks.client.transport import ApiError, ClientError, Transport
from dropworks.protocol import Assignment, Outcome, Reply, Report
from dropworks.records import Checkpoint, DataSummary, Environment, EpochMetrics
from dropworks.training.observer import Observer

_HEARTBEAT_SECONDS = 1.0
_MIN_GAP_SECONDS = 0.25
# After a long outage, all epochs at once would be past a proxy's limit, which is often 1 MB.
_MAX_EPOCHS = 1000


class Reporter(Observer):
    """While the server is away, what happens piles up in the next report."""

    def __init__(self, server: Transport, assignment: Assignment, stall_seconds: float) -> None:
        self._server = server
        self._path = f"/experiments/{assignment.experiment_id}/report"
        self._stall_seconds = stall_seconds
        self._next = Report(lease=assignment.lease, sequence=1)
        self._lock = threading.Lock()
        self._step: int | None = None
        self._activity: str | None = None
        self._moved_at = time.monotonic()
        self._stop = False
        self._news = threading.Event()
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._send_all, name="reporter", daemon=True)
        self._thread.start()

    def on_activity(self, message: str) -> None:
        self._activity, self._moved_at = message, time.monotonic()

    def on_notice(self, message: str) -> None:
        with self._lock:
            self._next.notices.append(message)

    def on_data(self, data: DataSummary) -> None:
        with self._lock:
            self._next.data = data

    def on_start(self, environment: Environment, total_steps: int) -> None:
        with self._lock:
            self._next.environment, self._next.total_steps = environment, total_steps

    def on_step(self, step: int) -> None:
        if self._step is None:
            self._news.set()
        self._step, self._activity, self._moved_at = step, None, time.monotonic()

    def on_epoch(self, metrics: EpochMetrics, checkpoint: Checkpoint | None) -> None:
        with self._lock:
            self._next.metrics.append(metrics)
            self._next.checkpoints += [checkpoint] if checkpoint else []
        self._news.set()

    def on_checkpoint(self, checkpoint: Checkpoint) -> None:
        with self._lock:
            self._next.checkpoints.append(checkpoint)
        self._news.set()

    def should_stop(self) -> bool:
        return self._stop

    def finish(self, outcome: Outcome) -> None:
        """Return once the server has everything."""
        with self._lock:
            self._next.outcome = outcome
        self._finished.set()
        self._news.set()
        self._thread.join()

    def _send_all(self) -> None:
        while True:
            self._news.wait(_HEARTBEAT_SECONDS - _MIN_GAP_SECONDS)
            self._news.clear()
            if time.monotonic() - self._moved_at > self._stall_seconds and not self._next.outcome:
                continue  # heartbeats follow progress, so that a hung run loses its lease
            report = self._take()
            try:
                self._send(report)
            except ClientError as error:
                self._give_up(report, error)
                return
            if report.outcome:
                return
            self._finished.wait(_MIN_GAP_SECONDS)

    def _take(self) -> Report:
        with self._lock:
            report = self._next
            rest = self._next = Report(lease=report.lease, sequence=report.sequence + 1)
            if len(report.metrics) > _MAX_EPOCHS:
                rest.metrics = report.metrics[_MAX_EPOCHS:]
                del report.metrics[_MAX_EPOCHS:]
                # Neither a checkpoint nor the outcome may arrive before the epochs behind it.
                last, checkpoints = report.metrics[-1].epoch, report.checkpoints
                report.checkpoints = [each for each in checkpoints if each.epoch <= last]
                rest.checkpoints = [each for each in checkpoints if each.epoch > last]
                report.outcome, rest.outcome = None, report.outcome
                self._news.set()
        report.step, report.activity = self._step, self._activity
        return report

    def _send(self, report: Report) -> None:
        """Repeat one report until it is taken, since a later one must never land without it."""
        while True:
            try:
                answer = self._server.request("POST", self._path, json=report.model_dump())
                self._stop |= Reply.model_validate_json(answer.content).stop
                return
            except ApiError as refusal:
                if refusal.status < 500:
                    raise
            except ValidationError:
                pass  # Something answered in the server's place.
            time.sleep(_HEARTBEAT_SECONDS)

    def _give_up(self, refused: Report, error: ClientError) -> None:
        """End the attempt in the refused report's place, so that the next one repeats the gap."""
        self._stop = True
        self._finished.wait()  # An outcome has the server delete stray files, so it comes last.
        outcome = Outcome(kind="crashed", reason=f"a report did not get through: {error}")
        with suppress(ClientError):  # The server then ends the attempt at the next claim.
            self._send(Report(lease=refused.lease, sequence=refused.sequence, outcome=outcome))
