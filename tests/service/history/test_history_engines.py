"""Random filters and orders give, on each engine, what plain Python makes of the same rows."""

import operator
import random
import re
from datetime import UTC, datetime
from functools import reduce

from dropworks.schemas import HistoryQuery
from dropworks_service import history
from dropworks_service.database.tables import ExperimentRow
from dropworks_service.history import candidates
from tests.support import histories

NAMES = ["a", "B", "b", "É", "é", "100%", "a_b", "a-b", "a\\b", "it's", "[*?]", "^.$", "10", "😀"]
PATTERNS = ["%", "_", "a%", "%B", "é", "%\\%", "a\\_b", "a_b", "a\\b", "[*?]", "^.$", "%ü%", "%10%"]
LISTS = ["tags", "spec.dropout.ratios"]
TEXTS = ["name", "owner", "spec.dataset.name", "environment.versions.torch", "spec.tags.1"]
PATHS = [
    *TEXTS,
    *("status", "created_at", "started_at", "finished_at", "environment.threads"),
    *("summary.val_error", "summary.val_loss", "spec.optimizer.lr", "spec.dataset.validation"),
    *(f"spec.dropout.{key}" for key in ("samples", "views", "rescale", "ratios.1", "schedule.rho")),
]
SIGNS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def read(row, path):
    def step(holder, key):
        return (dict(enumerate(holder))).get(int(key)) if key.isdigit() else (holder or {}).get(key)

    return reduce(
        step, path.replace("tags", "spec.tags").split(".")[path[:9] == "spec.tags" :], row
    )


def typed(path, value):
    """A value's kind, in the order in which kinds sort, and what of it is compared."""
    if path.endswith("rho") and isinstance(value, str):
        return 1, float(value[:-1])
    return (2 if isinstance(value, str) else 0), value


def written(path, value):
    if path.endswith("_at"):
        value = datetime.fromtimestamp(value, UTC).isoformat()
    return "'{}'".format(value.replace("'", "''")) if isinstance(value, str) else repr(value)


def is_like(text, pattern):
    parts = re.findall(r"\\[%_\\]|.", pattern)
    regex = "".join({"%": ".*", "_": "."}.get(part, re.escape(part[-1])) for part in parts)
    return bool(re.fullmatch(regex, text, re.IGNORECASE))


def random_test(pick, rows):
    """A condition's text, and its truth for a row: True, False, or None for unknown."""
    path = pick(PATHS + LISTS)
    found = [read(row, path) for row in rows]
    present = [v for each in found for v in (each if path in LISTS else [each]) if v is not None]
    form = pick([*SIGNS, "in", "null", "like" if path in [*TEXTS, "tags"] else "="])
    if form == "null":
        return f"{path} is null", lambda row: read(row, path) in (None, [])
    if form == "=" and path in LISTS and pick([True, False]):
        whole = pick(found)
        text = ", ".join(written(path, item) for item in whole)
        return f"{path} = [{text}]", lambda row: read(row, path) == whole
    given = [pick(PATTERNS if form == "like" else present) for _ in range(3 if form == "in" else 1)]

    def holds(value):
        if form == "like":
            return is_like(value, given[0])
        pairs = [(typed(path, value), typed(path, each)) for each in given]
        return any(a[0] == b[0] and SIGNS.get(form, operator.eq)(a[1], b[1]) for a, b in pairs)

    def truth(row):
        value = read(row, path)
        return any(map(holds, value)) if path in LISTS else None if value is None else holds(value)

    text = ", ".join(written(path, each) for each in given)
    return f"{path} {form} {f'({text})' if form == 'in' else text}", truth


def random_filter(pick, rows, depth):
    form = pick(["test", "not", "and", "or"]) if depth else "test"
    if form == "test":
        return random_test(pick, rows)
    text, first = random_filter(pick, rows, depth - 1)
    if form == "not":
        return f"not ({text})", lambda row: None if first(row) is None else not first(row)
    other, second = random_filter(pick, rows, depth - 1)

    def truth(row):
        both, decisive = (first(row), second(row)), form == "or"
        return decisive if decisive in both else None if None in both else not decisive

    return f"({text}) {form} ({other})", truth


def in_order(rows, order):
    rows = rows[::-1] if order[-1][1] == "desc" else rows
    for path, direction in reversed(order):
        present = [row for row in rows if read(row, path) is not None]
        present.sort(key=lambda row: typed(path, read(row, path)), reverse=direction == "desc")
        present.sort(key=lambda row: typed(path, read(row, path))[0])
        rows = present + [row for row in rows if read(row, path) is None]
    return rows


def test_filters_and_orders_agree_with_plain_python_on_every_page(database, monkeypatch):
    monkeypatch.setattr(candidates, "CANDIDATES_FOR_EACH_ROW", 2)
    pick = random.Random(0).choice
    rows = [row | {"name": pick(NAMES)} for row in histories.rows(60)]
    histories.fill(database, rows)
    sizes = set()
    with database.read() as connection:
        for _ in range(150):
            text, truth = random_filter(pick, rows, pick([0, 1, 3]))
            order = [(pick(PATHS), pick(["asc", "desc"])) for _ in range(pick([1, 2, 3]))]
            order_by = ", ".join(map(" ".join, order))
            query, found = HistoryQuery(filter=text, order_by=order_by, page_size=17), []
            while not found or query.page_token:
                page, query.page_token = history.page(connection, ExperimentRow, query)
                found.append([row.id for row in page])
            expected = in_order([row for row in rows if truth(row)], order)
            assert [id for page in found for id in page] == [r["id"] for r in expected], query
            sizes.add(len(expected))
    assert len(sizes) > 30
