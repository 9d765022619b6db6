"""Storing and reading metrics. They are kept by name, so a new metric needs no migration."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, delete, insert, literal, select

from dropworks.records import EpochMetrics, Summary
from dropworks_service.database.tables import Document, EpochRow, SummaryValueRow

_FIXED_FIELDS = [getattr(EpochRow, name) for name in EpochMetrics.model_fields]


def add_epochs(connection: Connection, experiment_id: str, epochs: Iterable[EpochMetrics]) -> None:
    rows = [
        epoch.model_dump(include=set(EpochMetrics.model_fields)) | {"metrics": _measured(epoch)}
        for epoch in epochs
    ]
    connection.execute(insert(EpochRow).values(experiment_id=experiment_id), rows)


def remove_epochs(connection: Connection, experiment_id: str, after: int) -> None:
    later = EpochRow.experiment_id == experiment_id, EpochRow.epoch > after
    connection.execute(delete(EpochRow).where(*later))


def copy_epochs(connection: Connection, source_id: str, target_id: str, last: int) -> None:
    columns = [*_FIXED_FIELDS, EpochRow.metrics]
    earlier = select(literal(target_id), *columns).where(
        EpochRow.experiment_id == source_id, EpochRow.epoch <= last
    )
    connection.execute(insert(EpochRow).from_select([EpochRow.experiment_id, *columns], earlier))


def curve(
    connection: Connection, experiment_id: str, after: int = 0, limit: int | None = None
) -> list[EpochMetrics]:
    """An experiment's epochs in order, each with null for the metrics that it did not measure."""
    query = select(EpochRow.metrics, *_FIXED_FIELDS).order_by(EpochRow.epoch).limit(limit)
    later = EpochRow.experiment_id == experiment_id, EpochRow.epoch > after
    names, nulls = list(EpochMetrics.model_fields), dict.fromkeys(EpochMetrics.described_values())
    return [
        EpochMetrics.model_validate(nulls | measured | dict(zip(names, fixed, strict=True)))
        for measured, *fixed in connection.execute(query.where(*later)).all()
    ]


def last_epochs(
    connection: Connection, experiment_id: str, count: int | None, up_to: int | None = None
) -> list[dict[str, float]]:
    """The step, seconds and metrics of the last `count` epochs, or of all for None, in order."""
    query = select(EpochRow.step, EpochRow.seconds, EpochRow.metrics)
    query = query.where(EpochRow.experiment_id == experiment_id)
    if up_to is not None:
        query = query.where(EpochRow.epoch <= up_to)
    latest_first = connection.execute(query.order_by(EpochRow.epoch.desc()).limit(count)).all()
    return [
        measured | {"step": step, "seconds": seconds}
        for step, seconds, measured in reversed(latest_first)
    ]


def summaries(documents: Sequence[Document | None]) -> list[Summary | None]:
    """Stored summaries, with null for the metrics that were registered after they were written."""
    nulls: dict[str, Any] = dict.fromkeys(Summary.described_values())
    return [Summary.model_validate(nulls | each) if each else None for each in documents]


def index_summaries(connection: Connection, by_number: Mapping[int, Summary]) -> None:
    """Make the history able to search these experiments by the metrics in their summaries."""
    if rows := [
        {"name": name, "experiment_number": number, "value": value}
        for number, summary in by_number.items()
        for name, value in _measured(summary).items()
    ]:
        connection.execute(insert(SummaryValueRow), rows)


def _measured(epoch: EpochMetrics) -> dict[str, float]:
    values = epoch.values.items()
    return {name: value for name, value in values if value is not None and math.isfinite(value)}
