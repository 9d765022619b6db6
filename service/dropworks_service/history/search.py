"""Experiments or sweeps, filtered and ordered.

A search reads keys only. One narrow index holds those of the common fields, and the table
`summary_values` holds the metrics. Whole rows are read afterwards, for the results alone.
"""

import re
from collections.abc import Sequence
from typing import TypeVar

from sqlalchemy import Connection, func, select

from dropworks.schemas import ExportQuery, HistoryQuery, Selection
from dropworks_service.database import rows
from dropworks_service.database.tables import ExperimentRow, PluginRow, WorkRow
from dropworks_service.history import candidates, filters
from dropworks_service.history.cursors import Cursor, Key
from dropworks_service.history.fields import ANY_KIND, Field, Fields
from dropworks_service.history.values import Source
from dropworks_service.queue import states

W = TypeVar("W", bound=WorkRow)


def page(connection: Connection, table: type[W], query: HistoryQuery) -> tuple[list[W], str | None]:
    """The rows of one page, and the token for the next."""
    search, keys, source = _search(connection, table, query)
    texts = ((text or "").strip() for text in (query.filter, query.order_by))
    identity = repr([table.__tablename__, *texts])
    cursor = Cursor.read(query.page_token, identity, keys) if query.page_token else None
    if cursor:
        newest = cursor.newest
        # Adding zero keeps the planner from walking the table's wide rows by their number.
        search = search.where(cursor.rest(keys), table.number + 0 <= newest)
    else:
        newest = connection.scalar(select(func.max(table.number))) or 0
    wanted = query.page_size + 1
    if (few := candidates.with_rare_values(connection, source.required_values, wanted)) is not None:
        found = connection.execute(search.where(few).limit(wanted)).all()
    elif not (found := candidates.page_of_the_best(connection, search, keys, cursor, wanted)):
        found = connection.execute(search.limit(wanted)).all()
    shown = numbered(connection, table, [each[-1] for each in found[: query.page_size]])
    if len(found) < wanted:
        return shown, None
    return shown, Cursor(newest=newest, values=list(found[-2])).token(identity)


def matching(connection: Connection, table: type[WorkRow], query: ExportQuery) -> Sequence[int]:
    """The numbers of the rows that match, in order."""
    search, *_ = _search(connection, table, query)
    return connection.scalars(search.with_only_columns(table.number).limit(query.limit)).all()


def numbered(connection: Connection, table: type[W], numbers: Sequence[int]) -> list[W]:
    """Those of the rows that still exist, in the order given."""
    found = rows.every(connection, select(table).where(table.number.in_(numbers)))
    by_number = {row.number: row for row in found}
    return [by_number[number] for number in numbers if number in by_number]


def columns(connection: Connection, table: type[WorkRow]) -> dict[str, tuple[str | int, ...]]:
    """The keys of the fields that an export has as columns, by their paths."""
    return Fields(table, _fields_of_plugins(connection)).columns()


def _search(
    connection: Connection, table: type[WorkRow], query: Selection
) -> tuple[candidates.KeysQuery, list[Key], Source]:
    """The statement that selects the order's keys, of which the last is the row's number."""
    fields = _fields_for(connection, table, f"{query.filter} {query.order_by}")
    source = Source(fields, is_sqlite=connection.dialect.name == "sqlite")
    matches = filters.condition(source, query.filter or "")
    newest_first = [Key(table.__table__.c.created_at, descending=True)]
    keys = filters.order(source, query.order_by or "") or newest_first
    keys.append(Key(table.__table__.c.number, keys[-1].descending))
    search = select(*(key.sql.label(None) for key in keys)).select_from(source.joined())
    search = search.where(matches, states.visible(table))
    return search.order_by(*(key.term for key in keys)), keys, source


def _fields_for(connection: Connection, table: type[WorkRow], text: str) -> Fields:
    """The table's fields, with the plugins' where the text names others than the built-in ones."""
    built_in = Fields(ExperimentRow)
    named = dict.fromkeys(re.findall(r"dropout\.([A-Za-z_]\w*)", text, re.ASCII))
    if not named:
        return Fields(table)
    added = _fields_of_plugins(connection)
    for name in named:
        if name not in added and not built_in.find(f"spec.dropout.{name}"):
            # Experiments outlive their plugin, and the version of it that had this field.
            source = Source(built_in, is_sqlite=connection.dialect.name == "sqlite")
            value = source.value(Field(("spec", "dropout", name), ANY_KIND))
            if not connection.scalar(select(ExperimentRow.id).where(~value.is_null()).limit(1)):
                break  # each such look reads every row, and the filter is about to be refused
            added |= {name}
    return Fields(table, added)


def _fields_of_plugins(connection: Connection) -> frozenset[str]:
    methods = connection.scalars(select(PluginRow.plugin).where(PluginRow.kind == "method"))
    return frozenset(name for method in methods for name in method["settings"])
