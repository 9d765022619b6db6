"""Carries a run's progress to the server, on a thread, so that training never waits for it."""

import threading
import time

from dropworks.client.transport import ApiError, Transport
from dropworks.protocol import Assignment, Outcome, Reply, Report
from dropworks.records import Checkpoint, DataSummary, Environment, EpochMetrics
from dropworks.training.observer import Observer

_HEARTBEAT_SECONDS = 1.0
_MIN_GAP_SECONDS = 0.25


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
            with self._lock:
                report = self._next
                self._next = Report(lease=report.lease, sequence=report.sequence + 1)
            report.step, report.activity = self._step, self._activity
            self._send(report)
            if report.outcome:
                return
            self._finished.wait(_MIN_GAP_SECONDS)

    def _send(self, report: Report) -> None:
        """Repeat one report until it is taken, since a later one must never land without it."""
        while True:
            try:
                answer = self._server.request("POST", self._path, json=report.model_dump())
            except ApiError as refusal:
                if refusal.status >= 500:
                    time.sleep(_HEARTBEAT_SECONDS)
                    continue
                self._stop, self._next.lease = True, ""  # refused, so none after it may count
            else:
                self._stop |= Reply.model_validate_json(answer.content).stop
            return
