"""Finding a finished run that a sweep's run may copy instead of training, and recording the copy.

The server knows which specs are equal. Only the runner knows its environment, so a claim offers
the runs with an equal spec, and the runner takes one whose environment equals its own.
"""

import json
from hashlib import sha256
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from dropworks.models.catalog import is_from_entry_point
from dropworks.protocol import FinishedRun, attempt_folder, key_in
from dropworks_service.database import metrics, rows
from dropworks_service.database.tables import Document, ExperimentRow, SweepRow, TrialRow
from dropworks_service.queue import logs, states

_LABELS = ("name", "tags", "priority")
_RESULT = ("summary", "environment", "step", "total_steps")
_MAX_OFFERS = 16


def spec_key(spec: Document) -> str:
    """A hash of a resolved spec without its labels and its length. A plugin counts by its hash."""
    fields = {name: value for name, value in spec.items() if name not in _LABELS}
    fields["plugins"] = [each["sha256"] for each in spec.get("plugins", ())]
    fields["training"] = spec["training"] | {"epochs": None}
    return sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def classify(connection: Connection, row: ExperimentRow) -> dict[str, Any]:
    """The columns by which a run is found again, for the start of its first attempt."""
    role = connection.scalar(select(TrialRow.role).where(TrialRow.id == row.trial_id))
    # No hash covers what a plugin's data set reads, or the code of an installed package's model.
    has_unknown_inputs = is_from_entry_point(row.spec["model"]["name"]) or any(
        each["kind"] == "dataset" for each in row.spec.get("plugins", ())
    )
    reusable = not (row.checkpoint or role == "confirmation" or has_unknown_inputs)
    return {"spec_key": spec_key(row.spec), "reusable": reusable}


def offers(connection: Connection, row: ExperimentRow) -> list[FinishedRun]:
    """The latest finished run with this run's spec in each environment, if it may reuse one."""
    if not (row.sweep_id and row.reusable) or row.checkpoint:
        return []
    latest = (
        select(func.max(ExperimentRow.number))
        .where(*_sources_for(row))
        .group_by(ExperimentRow.environment)
    )
    numbers = sorted(connection.scalars(latest))[-_MAX_OFFERS:]
    if not (numbers and states.get(connection, SweepRow, row.sweep_id).spec["reuse"]):
        return []
    found = rows.every(connection, select(ExperimentRow).where(ExperimentRow.number.in_(numbers)))
    return [FinishedRun.model_validate(each, from_attributes=True) for each in found]


def adopt(connection: Connection, row: ExperimentRow, source_id: str) -> ExperimentRow | None:
    """Give a run the result of the one whose files its runner has copied.

    None if that one was deleted meanwhile.
    """
    query = select(ExperimentRow).where(ExperimentRow.id == source_id, *_sources_for(row))
    if (source := rows.first(connection, query)) is None:
        return None
    metrics.copy_epochs(connection, source.id, row.id, last=row.spec["training"]["epochs"])
    logs.write(connection, row.id, f"Reused {source.id}, which had the same spec and environment")
    assert source.model_key
    assert source.checkpoint
    folder = attempt_folder(row.id, row.attempt)
    return states.change(
        connection,
        row,
        reused_from=source.id,
        model_key=key_in(folder, source.model_key),
        checkpoint=source.checkpoint | {"key": key_in(folder, source.checkpoint["key"])},
        **{name: getattr(source, name) for name in _RESULT},
    )


def _sources_for(row: ExperimentRow) -> list[ColumnElement[bool]]:
    # A sweep that is being deleted loses its files and its epochs before its experiments' rows.
    in_deleted_sweep = select(SweepRow.id).where(
        SweepRow.id == ExperimentRow.sweep_id, SweepRow.deleted
    )
    return [
        ExperimentRow.spec_key == row.spec_key,
        ExperimentRow.spec["training", "epochs"].as_integer() == row.spec["training"]["epochs"],
        # Only a run that has succeeded has a model. A condition on the status would tempt SQLite
        # to search the queue's index instead of the key's.
        ExperimentRow.model_key.is_not(None),
        ExperimentRow.checkpoint.is_not(None),
        ExperimentRow.reusable.expression,
        ~in_deleted_sweep.exists(),
    ]
