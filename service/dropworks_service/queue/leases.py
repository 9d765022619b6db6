"""What runners do to experiments. Every write is conditional on the lease that a claim gave."""

import secrets
from typing import Any

from sqlalchemy import Connection, or_, select, update

from dropworks.messages import counted
from dropworks.protocol import Assignment, Outcome, Report, Shape, attempt_folder
from dropworks.records import Summary
from dropworks.schemas import Status
from dropworks_service.database import metrics, rows
from dropworks_service.database.engine import now
from dropworks_service.database.tables import ExperimentRow, JobRow
from dropworks_service.queue import cluster, continuation, jobs, logs, order, reuse, states
from dropworks_service.queue.states import NO_LEASE
from dropworks_service.settings import ServerSettings


def claimable(connection: Connection, runner: JobRow) -> ExperimentRow | None:
    """The head of the queue, if it has the runner's shape: a claim never jumps it."""
    if runner.storage_fault or cluster.read(connection).storage_fault:
        return None
    head = order.head(connection)
    matches = head and Shape.model_validate(head) == Shape.model_validate(runner)
    return head if matches and runner.retired_at is None else None


def held_by(connection: Connection, runner_id: str) -> ExperimentRow | None:
    held = ExperimentRow.status == Status.RUNNING, ExperimentRow.runner_id == runner_id
    return rows.first(connection, select(ExperimentRow).where(*held))


def claim(connection: Connection, runner: JobRow, settings: ServerSettings) -> Assignment | None:
    """Lease the head of the queue to a runner.

    If the runner already holds a lease and has never reported, the answer to its last claim was
    lost, so it gets that assignment again. If it has reported, it has abandoned that attempt. It
    then needs a new lease, or its new reports would be taken for duplicates of the old ones.
    """
    row = held_by(connection, runner.id)
    if row and row.report_sequence:
        release(connection, row, "its runner dropped it", settings)
        row = None
    if row is None:
        if (row := claimable(connection, runner)) is None:
            return None
        row = _start_attempt(connection, row, runner, settings)
    assert row.lease
    left_open = {"resources": {**row.spec["resources"], "gpus_per_worker": None}}
    return Assignment(
        experiment_id=row.id,
        lease=row.lease,
        spec=row.spec | left_open if row.gpus_by_default else row.spec,
        folder=attempt_folder(row.id, row.attempt),
        resume=row.checkpoint["key"] if row.checkpoint else None,
        offers=reuse.offers(connection, row),
    )


def _start_attempt(
    connection: Connection, row: ExperimentRow, runner: JobRow, settings: ServerSettings
) -> ExperimentRow:
    if not row.attempt:
        row = continuation.take_over(connection, row)
    position = row.checkpoint or {"epoch": 0, "step": 0}
    metrics.remove_epochs(connection, row.id, after=position["epoch"])
    if row.attempt:
        logs.write(connection, row.id, f"Attempt {row.attempt + 1}, from step {position['step']}")
    jobs.change(connection, runner.id, seen_at=now(), worked_at=now())
    return states.move(
        connection,
        row,
        Status.RUNNING,
        attempt=row.attempt + 1,
        attempts_without_progress=row.attempts_without_progress + 1,  # a later checkpoint resets it
        runner_id=runner.id,
        lease=secrets.token_hex(16),
        lease_expires_at=now() + settings.lease_seconds,
        report_sequence=0,
        step=position["step"],
        needs_follower=row.sweep_id is None,
        **({} if row.attempt else reuse.classify(connection, row)),
    )


def record(
    connection: Connection, row: ExperimentRow, report: Report, settings: ServerSettings
) -> ExperimentRow | None:
    """Renew the lease and commit what the runner reports. None where the lease is lost."""
    if row.lease != report.lease:
        return None
    expiry = now() + settings.lease_seconds
    if row.status == Status.QUEUED:  # the lease ran out, but nobody took it over
        row = states.move(connection, row, Status.RUNNING, lease_expires_at=expiry)
    assert row.runner_id
    jobs.change(connection, row.runner_id, seen_at=now(), worked_at=now())
    if report.sequence <= row.report_sequence:
        return states.change(connection, row, lease_expires_at=expiry)

    reported = report.model_dump(include={"step", "total_steps", "data", "environment"})
    values = {name: value for name, value in reported.items() if value is not None}
    if not row.stop_as:
        values["status_reason"] = report.activity
    if report.checkpoints:
        values["checkpoint"] = (latest := report.checkpoints[-1]).model_dump()
        if latest.step > (row.checkpoint["step"] if row.checkpoint else 0):
            values["attempts_without_progress"] = 0
    if report.data:
        logs.write(connection, row.id, *report.data.lines())
    if environment := report.environment:
        each = f"{counted(row.workers, 'worker')} × {counted(environment.threads, 'thread')}"
        line = f"Training on {environment.device}: {each}, {environment.precision}"
        logs.write(connection, row.id, line)
        if row.checkpoint and row.environment != values["environment"]:
            values["reusable"] = False  # No single environment gives its result.
    if report.notices:
        logs.write(connection, row.id, *report.notices)
    if report.metrics:
        epochs = row.spec["training"]["epochs"]
        metrics.add_epochs(connection, row.id, report.metrics)
        logs.write(connection, row.id, *(logs.epoch_line(each, epochs) for each in report.metrics))
    row = states.change(
        connection, row, lease_expires_at=expiry, report_sequence=report.sequence, **values
    )
    return _finish(connection, row, report.outcome, settings) if report.outcome else row


def _finish(
    connection: Connection, row: ExperimentRow, outcome: Outcome, settings: ServerSettings
) -> ExperimentRow:
    if outcome.kind == "failed":
        if row.checkpoint and continuation.is_borrowed(row.id, row.checkpoint["key"]):
            logs.write(connection, row.id, f"Starting anew, since it can't go on: {outcome.reason}")
            row = states.change(connection, row, checkpoint=None)
            return _end_without_using_a_retry(connection, row)
        return states.move(connection, row, Status.FAILED, outcome.reason, **NO_LEASE)
    if outcome.kind == "blocked":
        return _requeue_for_storage(connection, row, outcome.reason)
    if outcome.reused_from:
        return _finish_as_reused(connection, row, outcome.reused_from)
    if outcome.summary is None:
        return release(connection, row, outcome.reason or "its runner stopped", settings)
    result = outcome.model_dump(include={"summary", "model_key"})
    return _succeed(connection, row, outcome.summary, **result)


def _finish_as_reused(connection: Connection, row: ExperimentRow, source_id: str) -> ExperimentRow:
    if (adopted := reuse.adopt(connection, row, source_id)) is None:
        logs.write(connection, row.id, f"Can't reuse {source_id}, since it has been deleted")
        return _end_without_using_a_retry(connection, row)
    return _succeed(connection, adopted, Summary.model_validate(adopted.summary))


def _succeed(
    connection: Connection, row: ExperimentRow, kept: Summary, **values: Any
) -> ExperimentRow:
    logs.write(connection, row.id, logs.result_table(kept))
    metrics.index_summaries(connection, {row.number: kept})
    return states.move(connection, row, Status.SUCCEEDED, **values, **NO_LEASE)


def _requeue_for_storage(
    connection: Connection, row: ExperimentRow, storage_fault: str | None
) -> ExperimentRow:
    """No reason is stored, since `Waiting` shows the runner's fault for as long as it lasts."""
    assert row.runner_id
    jobs.change(connection, row.runner_id, storage_fault=storage_fault)
    logs.write(connection, row.id, f"Attempt {row.attempt} was stopped: {storage_fault}")
    return _end_without_using_a_retry(connection, row)


def _end_without_using_a_retry(connection: Connection, row: ExperimentRow) -> ExperimentRow:
    status, reason = (row.stop_as, row.status_reason) if row.stop_as else (Status.QUEUED, None)
    attempts = max(row.attempts_without_progress - 1, 0)
    return states.move(
        connection, row, status, reason, attempts_without_progress=attempts, **NO_LEASE
    )


def release(
    connection: Connection,
    row: ExperimentRow,
    cause: str,
    settings: ServerSettings,
    *,
    renewable: bool = False,
) -> ExperimentRow:
    """End an attempt without a result: as the user asked, or else for a retry, while any remain."""
    if row.stop_as:
        return _end_without_using_a_retry(connection, row)
    if row.attempts_without_progress > settings.max_retries:
        return _give_up(connection, row, cause)
    reason = f"attempt {row.attempt} was lost ({cause})"
    return states.move(connection, row, Status.QUEUED, reason, **({} if renewable else NO_LEASE))


def count_failed_start(
    connection: Connection, shape: Shape, cause: str, settings: ServerSettings
) -> None:
    """A runner died before its first claim. That counts against the experiment it was for."""
    if (row := rows.first(connection, order.of_shape(shape).limit(1))) is None:
        return
    reason = f"its runner did not start ({cause})"
    attempts = row.attempts_without_progress + 1
    row = states.change(connection, row, attempts_without_progress=attempts, status_reason=reason)
    if attempts > settings.max_retries:
        _give_up(connection, row, reason)


def fail_too_large(connection: Connection, shape: Shape) -> None:
    """End the experiments of a shape that Ray's autoscaler may never provide."""
    reason = (
        f"resources: asks for {shape}, which is more than the cluster's autoscaler may add. "
        "Ask for less, or raise the autoscaler's maximum"
    )
    for row in rows.every(connection, order.of_shape(shape)):
        states.move(connection, row, Status.FAILED, reason, **NO_LEASE)


def _give_up(connection: Connection, row: ExperimentRow, cause: str) -> ExperimentRow:
    attempts = counted(row.attempts_without_progress, "attempt")
    reason = f"gave up after {attempts} without progress: {cause}"
    return states.move(connection, row, Status.FAILED, reason, **NO_LEASE)


def expire(connection: Connection, settings: ServerSettings) -> None:
    """Take experiments back from runners that have gone silent, or that won't stop."""
    late = or_(ExperimentRow.lease_expires_at < now(), ExperimentRow.stop_by < now())
    query = select(ExperimentRow).where(ExperimentRow.status == Status.RUNNING, late)
    for row in rows.every(connection, query):
        if row.stop_as and row.runner_id:
            jobs.retire(connection, row.runner_id, fault="it did not stop when asked")
        release(connection, row, "its runner went silent", settings, renewable=True)


def extend(connection: Connection, settings: ServerSettings) -> None:
    """Give every lease its full time again, after an outage in which none could be renewed."""
    held = update(ExperimentRow).where(ExperimentRow.status == Status.RUNNING)
    connection.execute(held.values(lease_expires_at=now() + settings.lease_seconds))
