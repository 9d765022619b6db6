"""Which work gets a follower: a light Job that shows it in the Ray dashboard, under its name."""

from sqlalchemy import Connection, select, update

from dropworks.schemas import ACTIVE, Status
from dropworks_service.database.tables import experiments, sweeps
from dropworks_service.queue import states
from dropworks_service.queue.states import AnyRow

# Starting a Job costs Ray about a second of CPU, which a short experiment should not wait for.
_DELAY_SECONDS = 2.0
_SHOWN_AGAIN = 10


def next_unshown(
    connection: Connection, followers: list[AnyRow], now: float, *, ended_too: bool
) -> AnyRow | None:
    """Running work first, then the newest that has ended. One follower starts at a time."""
    if any(job.seen_at is None and job.retired_at is None for job in followers):
        return None
    followed = {job.work_id for job in followers if job.retired_at is None}
    for running in (True, False) if ended_too else (True,):
        for table in (experiments,) if running else (sweeps, experiments):
            status = table.c.status == Status.RUNNING if running else table.c.status.not_in(ACTIVE)
            due = table.c.needs_follower, status, table.c.started_at < now - _DELAY_SECONDS
            query = select(table).where(*due).order_by(table.c.number.desc()).limit(1)
            if (row := connection.execute(query).first()) is not None:
                if row.id not in followed:
                    return row
                states.change(connection, row, needs_follower=False)
    return None


def show_latest_again(connection: Connection) -> None:
    """A restarted Ray has forgotten its Jobs."""
    for table in (experiments, sweeps):
        shown = table.c.ray_job_id.is_not(None) | table.c.needs_follower
        latest = select(table.c.id).where(shown).order_by(table.c.number.desc()).limit(_SHOWN_AGAIN)
        again = table.c.id.in_(connection.scalars(latest).all())
        connection.execute(update(table).where(shown).values(ray_job_id=None, needs_follower=again))
