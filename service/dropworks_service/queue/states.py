"""The one table of state transitions, for experiments and sweeps."""

import secrets
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, delete, func, select, true, update

from dropworks.schemas import Status
from dropworks_service.database import rows
from dropworks_service.database.engine import now
from dropworks_service.database.tables import (
    ExperimentRow,
    IdempotencyKeyRow,
    LogRow,
    SweepRow,
    WorkRow,
)
from dropworks_service.errors import Conflict, NotFound
from dropworks_service.queue import logs

W = TypeVar("W", bound=WorkRow)

_ENDS = {Status.FAILED, Status.CANCELLED, Status.PRUNED}
TRANSITIONS: dict[Status, set[Status]] = {
    Status.QUEUED: {Status.RUNNING, Status.PAUSED, *_ENDS},
    Status.RUNNING: {Status.QUEUED, Status.PAUSED, Status.SUCCEEDED, *_ENDS},
    Status.PAUSED: {Status.QUEUED, Status.CANCELLED, Status.PRUNED},
    Status.SUCCEEDED: set(),
    Status.FAILED: set(),
    Status.CANCELLED: set(),
    Status.PRUNED: set(),
}

BATCH_MOVES = 1000
"""How many experiments a write can move without keeping other writers waiting."""

NO_LEASE: dict[str, Any] = dict.fromkeys(
    ["runner_id", "lease", "lease_expires_at", "stop_as", "stop_by"]
)
"""The values of an experiment that no runner holds."""

_ID_LETTERS = "0123456789abcdefghjkmnpqrstvwxyz"


def new_id(table: type[WorkRow]) -> str:
    """An id whose first letter names its table."""
    return ("s" if table is SweepRow else "e") + "".join(
        secrets.choice(_ID_LETTERS) for _ in range(11)
    )


def table_of(work_id: str) -> type[WorkRow]:
    return SweepRow if work_id.startswith("s") else ExperimentRow


def visible(table: type[WorkRow]) -> ColumnElement[bool]:
    """A deleted sweep keeps its row until all its experiments are gone."""
    return SweepRow.deleted.is_not(True) if table is SweepRow else true()


def find(connection: Connection, table: type[W], work_id: str) -> W | None:
    return rows.first(connection, select(table).where(table.id == work_id, visible(table)))


def get(connection: Connection, table: type[W], work_id: str) -> W:
    if (row := find(connection, table, work_id)) is None:
        raise NotFound(f"There is no {table.__tablename__.removesuffix('s')} {work_id!r}.")
    return row


def tally(connection: Connection, table: type[WorkRow]) -> dict[str, int]:
    """How many rows have each status."""
    query = select(table.status, func.count()).group_by(table.status)
    counts = {row[0]: row[1] for row in connection.execute(query)}
    return {status.value: counts.get(status, 0) for status in Status}


def change(connection: Connection, row: W, **values: Any) -> W:
    table = type(row)
    statement = update(table).where(table.id == row.id).values(values)
    return rows.one(connection, statement.returning(table))


def move(
    connection: Connection, row: W, status: Status, reason: str | None = None, **values: Any
) -> W:
    """Change the status, if the table allows it. A reason is also written to the log."""
    if status not in TRANSITIONS[row.status]:
        raise Conflict(f"{row.id} can't become {status}: its status is {row.status}.")
    if reason:
        logs.write(connection, row.id, f"{status.capitalize()}: {reason}")
    return change(connection, row, **_entering(type(row), status, reason), **values)


def reopen(connection: Connection, sweep: SweepRow, **values: Any) -> SweepRow:
    """Queue a sweep that has ended. An extension is the only way back from an end."""
    queued = _entering(SweepRow, Status.QUEUED, None)
    return change(connection, sweep, finished_at=None, **queued, **values)


def _entering(table: type[WorkRow], status: Status, reason: str | None) -> dict[str, Any]:
    """The values that go with a new status."""
    values: dict[str, Any] = {"status": status, "status_reason": reason}
    if status == Status.RUNNING:
        values["started_at"] = func.coalesce(table.started_at, now())
    if not TRANSITIONS[status]:
        values["finished_at"] = now()
    if table is ExperimentRow and status != Status.PAUSED:
        values["paused_by_asha"] = False
    return values


def may_move_to(status: Status) -> ColumnElement[bool]:
    """The experiments that can take this status at once, because they don't run."""
    able = [old for old in (Status.QUEUED, Status.PAUSED) if status in TRANSITIONS[old]]
    return ExperimentRow.status.in_(able)


def move_experiments(
    connection: Connection,
    which: ColumnElement[bool],
    status: Status,
    reason: str | None = None,
    **values: Any,
) -> None:
    """`move` for many experiments at once. Those that run or can't move are passed by."""
    which &= may_move_to(status)
    if reason:
        line = f"{status.capitalize()}: {reason}"
        logs.write_to_each(connection, select(ExperimentRow.id).where(which), line)
    values |= _entering(ExperimentRow, status, reason)
    connection.execute(update(ExperimentRow).where(which).values(values))


def check_deletable(row: WorkRow) -> None:
    if row.status.active:
        raise Conflict(f"{row.id} is {row.status}: cancel it before you delete it.")


def remove(connection: Connection, row: WorkRow) -> None:
    """Delete an experiment or a sweep, with its log and its idempotency key."""
    check_deletable(row)
    connection.execute(delete(LogRow).where(LogRow.work_id == row.id))
    connection.execute(delete(IdempotencyKeyRow).where(IdempotencyKeyRow.work_id == row.id))
    connection.execute(delete(type(row)).where(type(row).id == row.id))
