"""Which of an experiment's files in the storage are still needed."""

import logging

from dropworks import predictions
from dropworks.protocol import attempt_folder, experiment_folder
from dropworks.storage import Storage
from dropworks_service.database.engine import Database
from dropworks_service.database.tables import ExperimentRow
from dropworks_service.queue import states

logger = logging.getLogger(__name__)


def prune(database: Database, storage: Storage, experiment_id: str) -> None:
    """Delete what finished attempts left, except for the checkpoint, the model and its predictions.

    What a failing storage keeps goes at the next pruning of this experiment.
    """
    try:
        _prune(database, storage, experiment_id)
    except OSError as error:
        logger.warning("Files of %s were not deleted: %s", experiment_id, error)


def _prune(database: Database, storage: Storage, experiment_id: str) -> None:
    with database.read() as connection:
        row = states.find(connection, ExperimentRow, experiment_id)
    if row is None:
        storage.delete(experiment_folder(experiment_id))
        return
    needed = {row.checkpoint and row.checkpoint["key"], row.model_key}
    needed.add(row.model_key and predictions.key_beside(row.model_key))
    for attempt in range(row.attempt if row.lease else row.attempt + 1):
        old = attempt_folder(experiment_id, attempt)
        for key in {f"{old}/{name}" for name in storage.names(old)} - needed:
            storage.delete(key)
