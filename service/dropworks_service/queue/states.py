"""The one table of state transitions, for experiments and sweeps."""

import secrets
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Table, delete, func, select, true, update

from dropworks.schemas import Status
from dropworks_service.database import tables
from dropworks_service.database.engine import now
from dropworks_service.errors import Conflict, NotFound
from dropworks_service.queue import logs

AnyRow = Row[*tuple[Any, ...]]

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


def new_id(table: Table) -> str:
    """An id whose first letter names its table."""
    return table.name[0] + "".join(secrets.choice(_ID_LETTERS) for _ in range(11))


def table_of(work_id: str) -> Table:
    return tables.sweeps if work_id.startswith("s") else tables.experiments


def visible(table: Table) -> ColumnElement[bool]:
    """A deleted sweep keeps its row until all its experiments are gone."""
    return table.c.deleted.is_not(True) if table is tables.sweeps else true()


def find(connection: Connection, table: Table, work_id: str) -> AnyRow | None:
    return connection.execute(select(table).where(table.c.id == work_id, visible(table))).first()


def get(connection: Connection, table: Table, work_id: str) -> AnyRow:
    if (row := find(connection, table, work_id)) is None:
        raise NotFound(f"There is no {table.name.removesuffix('s')} {work_id!r}.")
    return row


def tally(connection: Connection, table: Table) -> dict[str, int]:
    """How many rows have each status."""
    query = select(table.c.status, func.count()).group_by(table.c.status)
    counts = {row[0]: row[1] for row in connection.execute(query)}
    return {status.value: counts.get(status, 0) for status in Status}


def change(connection: Connection, row: AnyRow, **values: Any) -> AnyRow:
    table = table_of(row.id)
    if table is tables.experiments:
        values |= tables.copies(values)
    statement = update(table).where(table.c.id == row.id).values(values).returning(table)
    return connection.execute(statement).one()


def move(
    connection: Connection, row: AnyRow, status: Status, reason: str | None = None, **values: Any
) -> AnyRow:
    """Change the status, if the table allows it. A reason is also written to the log."""
    if status not in TRANSITIONS[row.status]:
        raise Conflict(f"{row.id} can't become {status}: its status is {row.status}.")
    if status == Status.RUNNING:
        values["started_at"] = func.coalesce(table_of(row.id).c.started_at, now())
    if not TRANSITIONS[status]:
        values["finished_at"] = now()
    if reason:
        logs.write(connection, row.id, f"{status.capitalize()}: {reason}")
    return change(connection, row, status=status, status_reason=reason, **values)


def may_move_to(status: Status) -> ColumnElement[bool]:
    """The experiments that can take this status at once, because they don't run."""
    able = [old for old in (Status.QUEUED, Status.PAUSED) if status in TRANSITIONS[old]]
    movable: ColumnElement[bool] = tables.experiments.c.status.in_(able)
    return movable


def move_experiments(
    connection: Connection,
    which: ColumnElement[bool],
    status: Status,
    reason: str | None = None,
    **values: Any,
) -> None:
    """`move` for many experiments at once. Those that run or can't move are passed by."""
    table = tables.experiments
    which &= may_move_to(status)
    if not TRANSITIONS[status]:
        values["finished_at"] = now()
    if reason:
        line = f"{status.capitalize()}: {reason}"
        logs.write_to_each(connection, select(table.c.id).where(which), line)
    statement = update(table).where(which).values(status=status, status_reason=reason, **values)
    connection.execute(statement)


def check_deletable(row: AnyRow) -> None:
    if Status(row.status).active:
        raise Conflict(f"{row.id} is {row.status}: cancel it before you delete it.")


def remove(connection: Connection, row: AnyRow) -> None:
    """Delete an experiment or a sweep, with its log and its idempotency key."""
    check_deletable(row)
    for table in (tables.logs, tables.idempotency_keys):
        connection.execute(delete(table).where(table.c.work_id == row.id))
    table = table_of(row.id)
    connection.execute(delete(table).where(table.c.id == row.id))
