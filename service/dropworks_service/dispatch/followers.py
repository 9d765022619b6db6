"""Which work gets a follower: a light Job that shows it in the Ray dashboard, under its name."""

from collections.abc import Sequence

from sqlalchemy import Connection, select, update

from dropworks.schemas import ACTIVE, Status
from dropworks_service.database import rows
from dropworks_service.database.tables import ExperimentRow, JobRow, SweepRow, WorkRow
from dropworks_service.queue import states

# Starting a Job costs Ray about a second of CPU, which a short experiment should not wait for.
_DELAY_SECONDS = 2.0
_SHOWN_AGAIN = 10
_TABLES: tuple[type[WorkRow], ...] = SweepRow, ExperimentRow


def next_to_show(
    connection: Connection, followers: Sequence[JobRow], now: float, *, ended_too: bool
) -> WorkRow | None:
    """Running work first, then the newest that has ended. One follower starts at a time."""
    if any(job.seen_at is None and job.retired_at is None for job in followers):
        return None
    followed = {job.work_id for job in followers if job.retired_at is None}
    for running in (True, False) if ended_too else (True,):
        for table in (ExperimentRow,) if running else _TABLES:
            status = table.status == Status.RUNNING if running else table.status.not_in(ACTIVE)
            due = table.needs_follower, status, table.started_at < now - _DELAY_SECONDS
            query = select(table).where(*due).order_by(table.number.desc()).limit(1)
            if (row := rows.first(connection, query)) is not None:
                if row.id not in followed:
                    return row
                states.change(connection, row, needs_follower=False)
    return None


def show_latest_again(connection: Connection) -> None:
    """A restarted Ray has forgotten its Jobs."""
    for table in _TABLES:
        shown = table.ray_job_id.is_not(None) | table.needs_follower
        latest = select(table.id).where(shown).order_by(table.number.desc()).limit(_SHOWN_AGAIN)
        again = table.id.in_(connection.scalars(latest).all())
        connection.execute(update(table).where(shown).values(ray_job_id=None, needs_follower=again))
