"""Experiments or sweeps, filtered and ordered.

A search reads keys only, and one narrow index holds those of the common fields. Whole rows are
read afterwards, for the results alone.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Select, Table, func, select

from dropworks.schemas import ExportQuery, HistoryQuery, Selection
from dropworks_service.history import filters
from dropworks_service.history.cursors import Cursor, Key
from dropworks_service.history.values import Source
from dropworks_service.queue import states
from dropworks_service.queue.states import AnyRow


def page(
    connection: Connection, table: Table, query: HistoryQuery
) -> tuple[list[AnyRow], str | None]:
    """The rows of one page, and the token for the next."""
    search, keys = _search(connection, table, query)
    identity = repr(
        [table.name, *((text or "").strip() for text in (query.filter, query.order_by))]
    )
    if query.page_token:
        cursor = Cursor.read(query.page_token, identity, keys)
        newest = cursor.newest
        # The sum keeps the planner from walking the table's wide rows by their number.
        search = search.where(cursor.rest(keys), table.c.number + 0 <= newest)
    else:
        newest = connection.scalar(select(func.max(table.c.number))) or 0
    found = connection.execute(search.limit(query.page_size + 1)).all()
    rows = numbered(connection, table, [each[-1] for each in found[: query.page_size]])
    if len(found) <= query.page_size:
        return rows, None
    return rows, Cursor(newest=newest, values=list(found[-2])).token(identity)


def matching(connection: Connection, table: Table, query: ExportQuery) -> Sequence[int]:
    """The numbers of the rows that match, in order."""
    search, _ = _search(connection, table, query)
    return connection.scalars(search.with_only_columns(table.c.number).limit(query.limit)).all()


def numbered(connection: Connection, table: Table, numbers: Sequence[int]) -> list[AnyRow]:
    """Those of the rows that still exist, in the order given."""
    found = connection.execute(select(table).where(table.c.number.in_(numbers)))
    rows = {row.number: row for row in found.all()}
    return [rows[number] for number in numbers if number in rows]


def _search(
    connection: Connection, table: Table, query: Selection
) -> tuple[Select[*tuple[Any, ...]], list[Key]]:
    """The statement that selects the order's keys, of which the last is the row's number."""
    source = Source(table, is_sqlite=connection.dialect.name == "sqlite")
    matches = filters.condition(source, query.filter or "")
    keys = filters.order(source, query.order_by or "") or [Key(table.c.created_at, descending=True)]
    keys.append(Key(table.c.number, keys[-1].descending))
    search = select(*(key.sql.label(None) for key in keys)).select_from(table).where(matches)
    search = search.where(states.visible(table))
    return search.order_by(*(key.term for key in keys)), keys
