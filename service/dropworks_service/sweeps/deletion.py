"""Deleting a sweep, which is hidden at once and then removed in short transactions."""

from collections.abc import Sequence

from sqlalchemy import Connection, delete, select, tuple_

from dropworks.protocol import experiment_folder
from dropworks.schemas import Status
from dropworks.storage import Storage
from dropworks_service.database import rows
from dropworks_service.database.engine import Database
from dropworks_service.database.tables import (
    EpochRow,
    ExperimentRow,
    IdempotencyKeyRow,
    LogRow,
    SweepRow,
)
from dropworks_service.experiments import files
from dropworks_service.queue import states
from dropworks_service.sweeps import lifecycle

_BATCH_RUNS = 100
_BATCH_ROWS = 5000


def delete_sweep(database: Database, storage: Storage, sweep_id: str) -> None:
    """Delete a sweep with its experiments and their files."""
    with database.write() as connection:
        sweep = lifecycle.get(connection, sweep_id)
        states.check_deletable(sweep)
        connection.execute(delete(IdempotencyKeyRow).where(IdempotencyKeyRow.work_id == sweep.id))
        sweep = states.change(connection, sweep, deleted=True)
    while _remove_batch(database, storage, sweep):
        pass


def continue_deleting(database: Database, storage: Storage) -> None:
    """Remove one more batch of a deleted sweep, since its request may have been cut short."""
    with database.read() as connection:
        sweep = rows.first(connection, select(SweepRow).where(SweepRow.deleted))
    if sweep:
        _remove_batch(database, storage, sweep)


def _remove_batch(database: Database, storage: Storage, sweep: SweepRow) -> bool:
    """True if there is more to remove."""
    with database.read() as connection:
        query = select(ExperimentRow).where(ExperimentRow.sweep_id == sweep.id)
        runs = rows.every(connection, query.limit(_BATCH_RUNS))
    if not runs:
        with database.write() as connection:
            states.remove(connection, sweep)
        return False
    # The files go first, because nothing would lead to them once their rows are gone.
    for run in runs:
        if run.attempt:
            storage.delete(experiment_folder(run.id))
    with database.write(announce=False) as connection:
        _remove_rows(connection, [run.id for run in runs])
    for run in runs:
        if run.status == Status.RUNNING:  # its runner may have saved a checkpoint meanwhile
            files.prune(database, storage, run.id)
    return True


def _remove_rows(connection: Connection, ids: Sequence[str]) -> None:
    """Delete a batch of these experiments' epochs and logs, or the experiments if none is left."""
    for table, owner in ((EpochRow, EpochRow.experiment_id), (LogRow, LogRow.work_id)):
        keys = table.__table__.primary_key.columns
        batch = select(*keys).where(owner.in_(ids)).limit(_BATCH_ROWS)
        statement = delete(table).where(owner.in_(ids), tuple_(*keys).in_(batch))
        if connection.execute(statement).rowcount == _BATCH_ROWS:
            return
    connection.execute(delete(ExperimentRow).where(ExperimentRow.id.in_(ids)))
