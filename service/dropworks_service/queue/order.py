"""The order of the queue."""

from sqlalchemy import ColumnElement, Connection, Select, select, tuple_, update

from dropworks.protocol import Shape
from dropworks.schemas import Status
from dropworks_service.database import rows
from dropworks_service.database.tables import ExperimentRow
from dropworks_service.queue.capacity import Capacity

_LOOK_AHEAD = 256

_shape = ExperimentRow.workers, ExperimentRow.cpus, ExperimentRow.gpus
IS_QUEUED = ExperimentRow.status == Status.QUEUED
ORDER = ExperimentRow.priority.desc(), ExperimentRow.number
# An experiment that the present nodes can't hold is skipped, or it would block all behind it.
_line = select(ExperimentRow).where(IS_QUEUED, ExperimentRow.fits).order_by(*ORDER)


def head(connection: Connection) -> ExperimentRow | None:
    return rows.first(connection, _line.limit(1))


def of_shape(shape: Shape) -> Select[ExperimentRow]:
    """The queued experiments of one shape, in order, whether the nodes can hold them or not."""
    return select(ExperimentRow).where(IS_QUEUED, _has_shape(shape)).order_by(*ORDER)


def front(connection: Connection) -> dict[str, Shape]:
    """The shapes of the first experiments in line, by id."""
    query = _line.with_only_columns(ExperimentRow.id, *_shape).limit(_LOOK_AHEAD)
    return {
        id: Shape(workers=workers, cpus=cpus, gpus=gpus)
        for id, workers, cpus, gpus in connection.execute(query)
    }


def refit(connection: Connection, capacity: Capacity) -> list[Shape]:
    """Mark which experiments the nodes can hold. Returns the shapes that they can't."""
    unfit = []
    query = select(*_shape, ExperimentRow.fits).where(IS_QUEUED).distinct()
    for workers, cpus, gpus, fitted in connection.execute(query).all():
        shape = Shape(workers=workers, cpus=cpus, gpus=gpus)
        if (fits := capacity.holds([shape])) != fitted:
            marking = update(ExperimentRow).where(IS_QUEUED, _has_shape(shape))
            connection.execute(marking.values(fits=fits))
        if not fits:
            unfit.append(shape)
    return unfit


def _has_shape(shape: Shape) -> ColumnElement[bool]:
    return tuple_(*_shape) == (shape.workers, shape.cpus, shape.gpus)
