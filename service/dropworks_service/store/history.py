"""Pages of experiments or sweeps."""

from sqlalchemy import Connection, Table, select

from dropworks.resources import HistoryQuery
from dropworks_service.store.states import AnyRow


def page(
    connection: Connection, table: Table, query: HistoryQuery
) -> tuple[list[AnyRow], str | None]:
    """The rows of one page, newest first, and the token for the next."""
    statement = select(table).order_by(table.c.number.desc()).limit(query.page_size + 1)
    if query.page_token:
        statement = statement.where(table.c.number < int(query.page_token))
    rows = list(connection.execute(statement))
    more = len(rows) > query.page_size
    return rows[: query.page_size], str(rows[-2].number) if more else None
