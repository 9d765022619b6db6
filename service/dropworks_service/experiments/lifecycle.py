"""What users do to experiments: submit, read, stop, resume and fork."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, insert, select

from dropworks.protocol import Shape
from dropworks.records import Checkpoint
from dropworks.schemas import Experiment, Status
from dropworks.spec import ExperimentSpec
from dropworks_service.database import metrics, rows
from dropworks_service.database.engine import now
from dropworks_service.database.tables import ExperimentRow
from dropworks_service.errors import Conflict
from dropworks_service.queue import cluster, logs, states
from dropworks_service.queue.states import NO_LEASE
from dropworks_service.queue.waiting import Waiting

# The seconds that a runner has to stop before it is stopped by force. A run that will be resumed
# gets more, since saving a large model's checkpoint takes a while.
_STOP_SECONDS = {Status.CANCELLED: 10, Status.PRUNED: 10, Status.PAUSED: 60, Status.QUEUED: 60}


def submit(
    connection: Connection, spec: ExperimentSpec, owner: str, *, can_grow: bool, **values: Any
) -> ExperimentRow:
    """Queue an experiment, with its resources filled in from what the cluster has."""
    capacity = cluster.read(connection).capacity
    shape = capacity.shape_for(spec.resources, can_grow=can_grow)
    row = _new_row(spec, owner, shape, fits=capacity.holds([shape])) | values
    statement = insert(ExperimentRow).values(created_at=now(), **row)
    return rows.one(connection, statement.returning(ExperimentRow))


def submit_all(
    connection: Connection, specs: Sequence[ExperimentSpec], owner: str, shape: Shape, **values: Any
) -> None:
    """Queue experiments of one shape, which wait for nodes if the cluster can't hold it now."""
    fits = cluster.read(connection).capacity.holds([shape])
    new = [_new_row(spec, owner, shape, fits=fits) | values for spec in specs]
    connection.execute(insert(ExperimentRow).values(created_at=now()), new)


def _new_row(spec: ExperimentSpec, owner: str, shape: Shape, *, fits: bool) -> dict[str, Any]:
    document = spec.model_dump(mode="json")
    document["resources"].update(cpus_per_worker=shape.cpus, gpus_per_worker=shape.gpus)
    return (
        {"id": states.new_id(ExperimentRow), "status": Status.QUEUED, **shape.model_dump()}
        | {"name": spec.name, "owner": owner, "priority": spec.priority, "spec": document}
        | {"fits": fits, "gpus_by_default": spec.resources.gpus_per_worker is None}
    )


def get(connection: Connection, experiment_id: str) -> ExperimentRow:
    return states.get(connection, ExperimentRow, experiment_id)


def present(connection: Connection, found: Sequence[ExperimentRow], url: str) -> list[Experiment]:
    """Rows as the API shows them. `url` is the server's."""
    seen = cluster.read(connection)
    waiting = Waiting(connection, seen)
    summaries = metrics.summaries([row.summary for row in found])
    return [
        Experiment.model_validate(
            {
                **vars(row),
                "summary": summary,
                "status_reason": waiting.reason(row),
                "links": seen.links(url, f"experiments/{row.id}", row.ray_job_id),
            }
        )
        for row, summary in zip(found, summaries, strict=True)
    ]


def stop(connection: Connection, row: ExperimentRow, status: Status, reason: str) -> ExperimentRow:
    """Cancel, pause, prune or requeue. A running experiment gets there when its runner stops."""
    if status in (row.status, row.stop_as):
        return row
    if row.status != Status.RUNNING:
        return states.move(connection, row, status, reason, **NO_LEASE)
    if row.stop_as and not states.TRANSITIONS[row.stop_as]:
        return row  # nothing overrides a cancellation
    return _ask_to_stop(connection, row, status, reason, stop_by=now() + _STOP_SECONDS[status])


def _ask_to_stop(
    connection: Connection, row: ExperimentRow, status: Status, reason: str, **values: Any
) -> ExperimentRow:
    """Replace any earlier request to the experiment's runner."""
    return states.change(
        connection, row, stop_as=status, status_reason=reason, paused_by_asha=False, **values
    )


def stop_all(
    connection: Connection, which: ColumnElement[bool], status: Status, reason: str
) -> None:
    """Cancel, pause or prune these experiments, where they have not ended."""
    for row in _running(connection, which):
        stop(connection, row, status, reason)
    states.move_experiments(connection, which, status, reason, **NO_LEASE)


def requeue_running(connection: Connection, reason: str) -> bool:
    """Have the runners hand their experiments back. True for as long as any still runs."""
    for row in (running := _running(connection)):
        if not row.stop_as:
            stop(connection, row, Status.QUEUED, reason)
    return bool(running)


def resume(connection: Connection, row: ExperimentRow) -> ExperimentRow:
    if row.stop_as == Status.PAUSED:  # its runner may have begun to stop, so let it finish that
        return _ask_to_stop(connection, row, Status.QUEUED, "resumed")
    if row.status.active:
        return row
    if row.status != Status.PAUSED:
        raise Conflict(f"{row.id} has ended ({row.status}): fork it, or submit its spec again.")
    return states.move(connection, row, Status.QUEUED)


def resume_all(connection: Connection, which: ColumnElement[bool]) -> None:
    for row in _running(connection, which):
        resume(connection, row)
    states.move_experiments(connection, which, Status.QUEUED)


def _running(connection: Connection, *where: ColumnElement[bool]) -> Sequence[ExperimentRow]:
    query = select(ExperimentRow).where(ExperimentRow.status == Status.RUNNING, *where)
    return rows.every(connection, query)


def inherit(connection: Connection, fork: ExperimentRow, checkpoint: Checkpoint) -> ExperimentRow:
    """Start a new experiment from a copy of another's checkpoint, with its metrics up to there."""
    assert fork.forked_from
    metrics.copy_epochs(connection, fork.forked_from, fork.id, last=checkpoint.epoch)
    logs.write(connection, fork.id, f"Forked from {fork.forked_from} at step {checkpoint.step}")
    return states.change(connection, fork, checkpoint=checkpoint.model_dump(), step=checkpoint.step)
