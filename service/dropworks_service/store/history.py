"""Pages of experiments or sweeps, filtered and ordered."""

from sqlalchemy import Connection, Table, func, select

from dropworks.resources import HistoryQuery
from dropworks_service.store import filters
from dropworks_service.store.cursors import Cursor, Key
from dropworks_service.store.states import AnyRow
from dropworks_service.store.values import Source


def page(
    connection: Connection, table: Table, query: HistoryQuery
) -> tuple[list[AnyRow], str | None]:
    """The rows of one page, and the token for the next.

    The search reads keys only, which for the common fields one narrow index holds. Whole rows
    are read for the page alone.
    """
    source, number = Source(table, connection.dialect.name == "sqlite"), table.c.number
    filter, order_by = (query.filter or "").strip(), (query.order_by or "").strip()
    matches = filters.condition(source, query.filter or "")
    keys = filters.order(source, query.order_by or "") or [Key(table.c.created_at, True)]
    keys.append(Key(number, keys[-1].descending))
    search = select(*(key.sql.label(None) for key in keys)).select_from(table).where(matches)

    identity = repr((table.name, filter, order_by))
    if query.page_token:
        cursor = Cursor.read(query.page_token, identity, keys)
        newest = cursor.newest
        search = search.where(cursor.rest(keys), number + 0 <= newest)
    else:
        newest = connection.scalar(select(func.max(number))) or 0
    search = search.order_by(*(key.term for key in keys)).limit(query.page_size + 1)
    found = connection.execute(search).all()

    numbers = [each[-1] for each in found[: query.page_size]]
    rows = {row.number: row for row in connection.execute(select(table).where(number.in_(numbers)))}
    more = len(found) > query.page_size
    token = Cursor(newest=newest, values=list(found[-2])).token(identity) if more else None
    return [rows[each] for each in numbers], token
