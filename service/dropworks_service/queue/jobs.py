"""The Ray Jobs that should be alive: runners, sweep drivers and followers."""

import re
import secrets
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

from dropworks.protocol import JobKind, Shape
from dropworks.schemas import Status
from dropworks_service.credentials import digest, new_secret
from dropworks_service.database import rows
from dropworks_service.database.engine import now
from dropworks_service.database.tables import ExperimentRow, JobRow, WorkRow
from dropworks_service.queue import states
from dropworks_service.queue.plan import Runner


def add(
    connection: Connection,
    kind: JobKind,
    *,
    work: WorkRow | None = None,
    shape: Shape | None = None,
) -> tuple[JobRow, str]:
    """A new Job's row, and its token. The id holds the work's name, for the dashboard's list."""
    name = re.sub(r"[^A-Za-z0-9]+", "-", f"{work.name[:60]}-{work.id}" if work else kind).strip("-")
    token = new_secret()
    statement = insert(JobRow).values(
        id=f"{name}-{secrets.token_hex(3)}",
        kind=kind,
        work_id=work.id if work else None,
        digest=digest(token),
        created_at=now(),
        **(shape.model_dump() if shape else {}),
    )
    job = rows.one(connection, statement.returning(JobRow))
    if work:
        states.change(connection, work, ray_job_id=job.id, needs_follower=False)
    return job, token


def withdraw(connection: Connection, job: JobRow) -> None:
    """Undo `add`, for a Job that was never submitted."""
    remove(connection, job.id)
    if job.work_id and (work := states.find(connection, states.table_of(job.work_id), job.work_id)):
        states.change(connection, work, ray_job_id=None, needs_follower=job.kind == "follower")


def alive(connection: Connection) -> Sequence[JobRow]:
    return rows.every(connection, select(JobRow).order_by(JobRow.created_at))


def find(connection: Connection, job_id: str) -> JobRow | None:
    return rows.first(connection, select(JobRow).where(JobRow.id == job_id))


def with_token(connection: Connection, token: str) -> JobRow | None:
    return rows.first(connection, select(JobRow).where(JobRow.digest == digest(token)))


def runners(connection: Connection) -> list[Runner]:
    """The runners that have not been asked to retire."""
    working = select(ExperimentRow.runner_id).where(ExperimentRow.status == Status.RUNNING)
    busy = set(connection.scalars(working))
    time = connection.execute(select(now())).scalar_one()
    query = select(JobRow).where(JobRow.kind == "runner", JobRow.retired_at.is_(None))
    return [
        Runner(
            row.id,
            Shape.model_validate(row),
            busy=row.id in busy,
            ready=row.seen_at is not None,
            storage_fault=row.storage_fault,
            idle_for=time - (row.worked_at or row.created_at),
        )
        for row in rows.every(connection, query)
    ]


def change(connection: Connection, job_id: str, **values: Any) -> None:
    connection.execute(update(JobRow).where(JobRow.id == job_id).values(values))


def check_in(connection: Connection, runner_id: str, storage_fault: str | None) -> JobRow | None:
    """Note that a runner asked for work. None if it is no longer known."""
    statement = update(JobRow).where(JobRow.id == runner_id).returning(JobRow)
    return rows.first(connection, statement.values(seen_at=now(), storage_fault=storage_fault))


def storage_fault(connection: Connection) -> str | None:
    """Why some runner can't write to the storage."""
    return next((r.storage_fault for r in runners(connection) if r.storage_fault), None)


def retire(connection: Connection, job_id: str, fault: str | None = None) -> None:
    """Have the dispatcher end a Job. A runner without a fault gets time to leave by itself."""
    statement = update(JobRow).where(JobRow.id == job_id, JobRow.retired_at.is_(None))
    connection.execute(statement.values(retired_at=now(), fault=fault))


def restart_silence_timers(connection: Connection) -> None:
    """After an outage in which no Job could reach the server, count every Job as just seen."""
    connection.execute(update(JobRow).where(JobRow.seen_at.is_not(None)).values(seen_at=now()))


def remove(connection: Connection, job_id: str) -> None:
    connection.execute(delete(JobRow).where(JobRow.id == job_id))
