"""Using the index of metrics to spare a search its scan of every experiment.

The index gives a bounded number of candidates, and the search then reads those alone. Neither
engine's planner can choose this well, since it can't tell how many rows will match.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, Select, func, select

from dropworks_service.database.tables import ExperimentRow, SummaryValueRow
from dropworks_service.history.cursors import Cursor, Key
from dropworks_service.history.values import Sql

KeysQuery = Select[*tuple[Any, ...]]

CANDIDATES_FOR_EACH_ROW = 30
"""How many candidates may be read for each row that a page wants."""


def with_rare_values(connection: Connection, tests: Sequence[Sql], wanted: int) -> Sql | None:
    """The experiments that pass one of these tests of `summary_values`, if few of them do."""
    limit = wanted * CANDIDATES_FOR_EACH_ROW
    for test in tests:
        passing = select(SummaryValueRow.experiment_number).where(test).limit(limit)
        count = select(func.count()).select_from(passing.subquery())
        if connection.execute(count).scalar_one() < limit:
            return ExperimentRow.number.in_(passing)
    return None


def page_of_the_best(
    connection: Connection,
    search: KeysQuery,
    keys: Sequence[Key],
    cursor: Cursor | None,
    wanted: int,
) -> Sequence[Row[*tuple[Any, ...]]]:
    """A page that is ordered by a metric, if that metric's next best values fill it, or else none.

    They do wherever many experiments match. Where few match, the scan is quick, because it looks
    the metric up for those few alone.
    """
    place = next((at for at, key in enumerate(keys) if key.metric), None)
    if place is None or (cursor and cursor.values[place] is None):
        return []
    key, earlier = keys[place], keys[:place]
    if earlier:  # the metric orders only the rows that tie with the page's start on these
        start = cursor.values if cursor else _first_values(connection, search, earlier)
        search = search.where(*map(Key.ties, earlier, start))

    value = SummaryValueRow.value
    best = select(SummaryValueRow.experiment_number, value)
    best = best.where(SummaryValueRow.name == key.metric)
    if cursor:
        last = cursor.values[place]
        best = best.where(value <= last if key.descending else value >= last)
    best = best.order_by(value.desc() if key.descending else value)
    candidates = best.limit(wanted * CANDIDATES_FOR_EACH_ROW).subquery()
    extreme = func.min if key.descending else func.max
    worst = connection.scalar(select(extreme(candidates.c.value)))
    among = ExperimentRow.number.in_(select(candidates.c.experiment_number))
    found = connection.execute(search.where(among).limit(wanted)).all()
    # An experiment that is no candidate may tie with the worst one, and belong before it.
    return found if len(found) == wanted and found[-1][place] != worst else []


def _first_values(connection: Connection, search: KeysQuery, keys: Sequence[Key]) -> Sequence[Any]:
    """These keys of the first row. Both engines skip the join to a metric that nothing reads."""
    query = search.with_only_columns(*(key.sql.label(None) for key in keys)).order_by(None)
    return connection.execute(query.order_by(*(key.term for key in keys)).limit(1)).first() or ()
