"""Which of an experiment's files in the storage are still needed.

Leases don't guard the storage, so each attempt writes into a folder of its own.
"""

import logging

from dropworks.storage import Storage
from dropworks_service.store import states
from dropworks_service.store.database import Database
from dropworks_service.store.tables import experiments

logger = logging.getLogger(__name__)


def folder(experiment_id: str) -> str:
    return f"experiments/{experiment_id}"


def attempt_folder(experiment_id: str, attempt: int) -> str:
    return f"{folder(experiment_id)}/attempt-{attempt}"


def prune(database: Database, storage: Storage, experiment_id: str) -> None:
    """Delete what finished attempts left, except for the checkpoint and the model.

    What a failing storage keeps goes at the next pruning of this experiment.
    """
    try:
        _prune(database, storage, experiment_id)
    except OSError as error:
        logger.warning("Files of %s were not deleted: %s", experiment_id, error)


def _prune(database: Database, storage: Storage, experiment_id: str) -> None:
    with database.read() as connection:
        row = states.find(connection, experiments, experiment_id)
    if row is None:
        storage.delete(folder(experiment_id))
        return
    needed = {row.checkpoint and row.checkpoint["key"], row.model_key}
    for attempt in range(row.attempt if row.lease else row.attempt + 1):
        old = attempt_folder(experiment_id, attempt)
        for key in {f"{old}/{name}" for name in storage.names(old)} - needed:
            storage.delete(key)
