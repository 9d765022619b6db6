"""The order of the queue."""

from typing import Any

from sqlalchemy import Connection, Select, select, update

from dropworks.protocol import Shape
from dropworks.schemas import Status
from dropworks_service.database.tables import experiments
from dropworks_service.queue.capacity import Capacity
from dropworks_service.queue.states import AnyRow

_LOOK_AHEAD = 256

_shape = experiments.c.workers, experiments.c.cpus, experiments.c.gpus
IS_QUEUED = experiments.c.status == Status.QUEUED
ORDER = experiments.c.priority.desc(), experiments.c.number
# What the present nodes could never hold stands aside, or it would block everything behind it.
_line = select(experiments).where(IS_QUEUED, experiments.c.fits).order_by(*ORDER)


def head(connection: Connection) -> AnyRow | None:
    return connection.execute(_line.limit(1)).first()


def of_shape(shape: Shape) -> Select[*tuple[Any, ...]]:
    """The queued experiments of one shape, in order, whether the nodes can hold them or not."""
    same = (column == getattr(shape, column.name) for column in _shape)
    return select(experiments).where(IS_QUEUED, *same).order_by(*ORDER)


def front(connection: Connection) -> dict[str, Shape]:
    """The shapes of the first experiments in line, by id."""
    rows = connection.execute(_line.with_only_columns(experiments.c.id, *_shape).limit(_LOOK_AHEAD))
    return {row.id: Shape.model_validate(row) for row in rows}


def refit(connection: Connection, capacity: Capacity) -> list[Shape]:
    """Mark which experiments the nodes can hold. Returns the shapes that they can't."""
    unfit = []
    for row in connection.execute(
        select(*_shape, experiments.c.fits).where(IS_QUEUED).distinct()
    ).all():
        shape = Shape.model_validate(row)
        if (fits := capacity.holds([shape])) != row.fits:
            same = [column == row._mapping[column] for column in _shape]
            connection.execute(update(experiments).where(IS_QUEUED, *same).values(fits=fits))
        if not fits:
            unfit.append(shape)
    return unfit
