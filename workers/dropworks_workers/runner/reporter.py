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
    """Collects events in the next report. During an outage of the server, that report grows."""

    def __init__(self, server: Transport, assignment: Assignment, stall_seconds: float) -> None:
        self._server = server
        self._path = f"/experiments/{assignment.experiment_id}/report"
        self._stall_seconds = stall_seconds
        self._pending = Report(lease=assignment.lease, sequence=1)
        self._lock = threading.Lock()
        self._step: int | None = None
        self._activity: str | None = None
        self._progressed_at = time.monotonic()
        self._stop = False
        self._send_now = threading.Event()
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._send_all, name="reporter", daemon=True)
        self._thread.start()

    def on_activity(self, message: str) -> None:
        self._activity, self._progressed_at = message, time.monotonic()

    def on_notice(self, message: str) -> None:
        with self._lock:
            self._pending.notices.append(message)

    def on_data(self, data: DataSummary) -> None:
        with self._lock:
            self._pending.data = data

    def on_start(self, environment: Environment, total_steps: int) -> None:
        with self._lock:
            self._pending.environment, self._pending.total_steps = environment, total_steps

    def on_step(self, step: int) -> None:
        if self._step is None:
            self._send_now.set()
        self._step, self._activity, self._progressed_at = step, None, time.monotonic()

    def on_epoch(self, metrics: EpochMetrics, checkpoint: Checkpoint | None) -> None:
        with self._lock:
            self._pending.metrics.append(metrics)
            self._pending.checkpoints += [checkpoint] if checkpoint else []
        self._send_now.set()

    def on_checkpoint(self, checkpoint: Checkpoint) -> None:
        with self._lock:
            self._pending.checkpoints.append(checkpoint)
        self._send_now.set()

    def should_stop(self) -> bool:
        return self._stop

    def finish(self, outcome: Outcome) -> None:
        """Return once the server has everything."""
        with self._lock:
            self._pending.outcome = outcome
        self._finished.set()
        self._send_now.set()
        self._thread.join()

    def _send_all(self) -> None:
        while True:
            self._send_now.wait(_HEARTBEAT_SECONDS - _MIN_GAP_SECONDS)
            self._send_now.clear()
            is_stalled = time.monotonic() - self._progressed_at > self._stall_seconds
            if is_stalled and not self._pending.outcome:
                continue  # A run that hangs sends no heartbeat, and so loses its lease.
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
        """Detach the report that is due, and start the one after it."""
        with self._lock:
            report = self._pending
            rest = self._pending = Report(lease=report.lease, sequence=report.sequence + 1)
            if len(report.metrics) > _MAX_EPOCHS:
                rest.metrics = report.metrics[_MAX_EPOCHS:]
                del report.metrics[_MAX_EPOCHS:]
                # Neither a checkpoint nor the outcome may arrive before the epochs behind it.
                last, checkpoints = report.metrics[-1].epoch, report.checkpoints
                report.checkpoints = [each for each in checkpoints if each.epoch <= last]
                rest.checkpoints = [each for each in checkpoints if each.epoch > last]
                report.outcome, rest.outcome = None, report.outcome
                self._send_now.set()
        report.step, report.activity = self._step, self._activity
        return report

    def _send(self, report: Report) -> None:
        """Retry until the server accepts the report, since a later one must not arrive first."""
        while True:
            try:
                answer = self._server.request("POST", self._path, json=report.model_dump())
                self._stop |= Reply.model_validate_json(answer.content).stop
                return
            except ApiError as refusal:
                if refusal.status < 500:
                    raise
            except ValidationError:
                pass  # A proxy answered in the server's place.
            time.sleep(_HEARTBEAT_SECONDS)

    def _give_up(self, refused: Report, error: ClientError) -> None:
        """Report a crash in place of the refused report. The next attempt redoes what it held."""
        self._stop = True
        # At an outcome the server deletes unreported files, so training has to stop writing first.
        self._finished.wait()
        outcome = Outcome(kind="crashed", reason=f"a report did not get through: {error}")
        with suppress(ClientError):  # The server then ends the attempt at the next claim.
            self._send(Report(lease=refused.lease, sequence=refused.sequence, outcome=outcome))
