"""Running a statement that gives whole rows, as instances of their table's class."""

from collections.abc import Sequence
from typing import TypeVar

from sqlalchemy import Connection
from sqlalchemy.orm import Session
from sqlalchemy.sql.selectable import TypedReturnsRows

from dropworks_service.database.tables import Row

R = TypeVar("R", bound=Row)


def every(connection: Connection, statement: TypedReturnsRows[R]) -> Sequence[R]:
    """The session lasts for this statement alone, so no later statement changes these rows."""
    with Session(connection, join_transaction_mode="rollback_only") as session:
        return session.scalars(statement, execution_options={"synchronize_session": False}).all()


def first(connection: Connection, statement: TypedReturnsRows[R]) -> R | None:
    return next(iter(every(connection, statement)), None)


def one(connection: Connection, statement: TypedReturnsRows[R]) -> R:
    [row] = every(connection, statement)
    return row
