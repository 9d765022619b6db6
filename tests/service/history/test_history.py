import re
from pathlib import Path

import pytest
from sqlalchemy import delete, event

from dropworks.records import Summary
from dropworks.schemas import HistoryQuery, Status
from dropworks.spec import ExperimentSpec, SpecError
from dropworks.spec.sweep import SweepSpec
from dropworks_service import experiments, history, sweeps
from dropworks_service.database import metrics
from dropworks_service.database.tables import EpochRow, ExperimentRow, SweepRow
from dropworks_service.experiments.idempotency import Submission
from dropworks_service.history import filters
from dropworks_service.history.fields import Fields
from dropworks_service.history.values import Source
from dropworks_service.queue import states
from tests.support import histories
from tests.support.servers import small


def page(database, filter=None, table=ExperimentRow, **query):
    with database.read() as connection:
        rows, token = history.page(connection, table, HistoryQuery(filter=filter, **query))
    return [row.name for row in rows], token


def names(database, filter=None, **query):
    return page(database, filter, **query)[0]


def add(database, name, end=None, summary=None, **changes):
    with database.write() as connection:
        spec = ExperimentSpec.parse(small(name=name, **changes))
        row = experiments.submit(connection, spec, "admin", can_grow=False)
        if end:
            row = states.move(connection, row, Status.RUNNING, lease="held")
            row = states.move(connection, row, end, summary=summary)
        if summary:
            metrics.index_summaries(connection, {row.number: Summary(**summary)})
    return row


def test_numbers_and_percentages_compare_as_numbers(database):
    for samples, rho in ((8, "2%"), (16, "10%"), (2, 32)):
        schedule = {"kind": "periodic", "rho": rho}
        dropout = {"method": "malicious", "samples": samples, "schedule": schedule}
        add(database, str(samples), dropout=dropout)
    assert names(database, order_by="spec.dropout.samples") == ["2", "8", "16"]
    assert names(database, "spec.dropout.samples >= 8") == ["16", "8"]
    assert names(database, "spec.dropout.samples NOT IN [2.0, 8]") == ["16"]
    assert names(database, "spec.dropout.schedule.rho > 3%") == ["16"]
    assert names(database, 'spec.dropout.schedule.rho != "2.0 %"') == ["2", "16"]
    assert names(database, order_by="spec.dropout.schedule.rho desc") == ["2", "16", "8"]


def test_a_diverged_run_never_matches_or_ranks_first(database):
    add(database, "good", Status.SUCCEEDED, histories.summary(val_loss=0.05, val_error=0.05))
    diverged = add(database, "diverged", Status.FAILED)
    histories.fill(database, histories.curve(diverged.id, 3), EpochRow)
    for metric in ("summary.val_loss", "summary.val_error"):
        for filter in (f"{metric} < 0.1", f"not {metric} >= 0.1", f"{metric} != 1"):
            assert names(database, filter) == ["good"]
        for direction in ("asc", "desc"):
            assert names(database, order_by=f"{metric} {direction}") == ["good", "diverged"]
        assert names(database, f"{metric} is null") == ["diverged"]


def test_listing_reads_no_epochs(database):
    histories.fill(database, histories.rows(3))
    statements = []
    event.listen(database.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    query = HistoryQuery(filter="summary.val_loss < 1", order_by="summary.epoch")
    with database.read() as connection:
        rows, _ = history.page(connection, ExperimentRow, query)
        assert experiments.present(connection, rows, "http://localhost")
    assert statements
    assert not any("epochs" in statement for statement in statements)


def test_a_date_is_a_whole_day_and_a_time_has_a_zone(database):
    hours = {"eve": -0.5, "midnight": 0, "noon": 12, "next": 24}
    made = zip(histories.rows(4), hours.items(), strict=True)
    times = [row | {"name": n, "created_at": histories.START + 3600 * h} for row, (n, h) in made]
    histories.fill(database, times)
    for test, expected in {
        "= '2027-01-01'": "midnight noon",
        "!= '2027-01-01'": "eve next",
        "<= '2027-01-01'": "eve midnight noon",
        "> '2027-01-01'": "next",
        "< '2027-01-01'": "eve",
        ">= '2027-01-01 12:00'": "noon next",
        "= '2027-01-01T00:30+01:00'": "eve",
        "> '0001-01-01T00:00+14:00' and created_at < '9999-12-31'": "eve midnight noon next",
    }.items():
        assert names(database, f"created_at {test}", order_by="created_at") == expected.split()


def test_pages_are_stable_while_rows_arrive_and_go(database):
    histories.fill(database, histories.rows(12))
    for seed, order_by in enumerate((None, "summary.val_error", "status desc, name"), 1):
        expected = names(database, order_by=order_by, page_size=100)
        found, token = page(database, order_by=order_by, page_size=5)
        histories.fill(
            database, [r | {"name": f"{seed}{r['id']}"} for r in histories.rows(9, seed)]
        )
        with database.write() as connection:
            last = ExperimentRow.name == found[-1]
            connection.execute(delete(ExperimentRow).where(last))
        while token:
            more, token = page(database, order_by=order_by, page_size=4, page_token=token)
            found += more
        assert found == expected

    _, token = page(database, page_size=1)
    for query in (
        {"page_token": token, "filter": "owner = 'admin'"},
        {"page_token": token, "order_by": "finished_at"},
        {"page_token": token, "table": SweepRow},
        *({"page_token": damaged} for damaged in (token[:-3], f"AAAA{token[4:]}", "7", "é")),
    ):
        with pytest.raises(SpecError, match="page_token: is not from this query"):
            page(database, **query)


def test_sweeps_are_found_by_their_specs_as_written(database):
    for name, base, space in (
        ("ratio", small(dropout={"ratios": 0.3}), {"dropout.samples": {"values": [1, 8]}}),
        ("rate", small(training={"batch_size": "50"}), {"optimizer.lr": {"values": [0.1, 0.2]}}),
    ):
        spec = SweepSpec.parse({"name": name, "tags": [name], "base": base, "space": space})
        submission = Submission("admin", "/sweeps", document=None, key=None)
        sweeps.submit(database, submission, spec, spec.plan(), can_grow=False)
    for filter, expected in {
        "tags = 'rate'": ["rate"],
        "spec.base.dataset.name = 'digits' and spec.search = 'grid'": ["rate", "ratio"],
        "spec.base.dropout.ratios = 0.3": ["ratio"],
        "spec.base.training.batch_size > 100": [],
        "spec.space.optimizer.lr is not null": ["rate"],
        "spec.space.dropout.samples.values >= 8": ["ratio"],
    }.items():
        assert names(database, filter, table=SweepRow) == expected, filter


def test_every_field_can_be_searched_up_to_the_limits(database):
    histories.fill(database, histories.rows(5))
    paths = [path for path, field in Fields(ExperimentRow).by_path.items() if "*" not in path]
    for start in range(0, len(paths), filters.MAX_ORDER_FIELDS):
        some = {p: Fields(ExperimentRow).find(p) for p in paths[start:][:8]}
        filter = " and ".join(f"({path} is null or {path} is not null)" for path in some)
        order_by = ", ".join(p + "[0]" * field.is_list for p, field in some.items() if field.kinds)
        first, token = page(database, filter, order_by=order_by, page_size=2)
        assert len({*first, *names(database, filter, order_by=order_by, page_token=token)}) == 5
    deep = "spec.dropout.schedule.rho not in (1, '1%') or tags not like '%a%'"
    for level in range(filters.MAX_DEPTH - 1):
        deep = f"name != '' {'or' if level % 2 else 'and'} ({deep})"
    assert len(names(database, deep)) > 0
    assert len(names(database, f"spec.optimizer.lr not in ({','.join('1' * 1900)})")) == 5
    add(database, "a" * 200)
    assert names(database, f"name like '{'%a' * 124}%b'") == []
    assert names(database, f"name like '{'%_' * 125}'") == ["a" * 200]
    assert names(database, "name = 'x''; drop table experiments; --'") == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("status = succeeded", "at character 10: expected a number, text in quotes"),
        ("status = 'succeded'", "at character 10: status is never that: did you mean 'succeeded'"),
        ("name = 'a' and samples > 1", "at character 16: .* did you mean 'spec.dropout.samples'"),
        ("spec.dropout.sampels > 1", "did you mean 'spec.dropout.samples'"),
        ("val_eror < 1", "did you mean 'summary.val_error'"),
        ("zzzzz < 1", "start with one of id, name, status"),
        ("spec.dropout.samples = '8'", "at character 24: compare .* with a number"),
        ("summary.val_error < 5%", "is a plain number: write 0.05"),
        ("summary.val_error < 1e999", "is too large a number"),
        ("summary.val_error like '0%'", "is not text"),
        ("summary = 1", "is a section: name a field in it, such as summary.epoch"),
        ("summary = null", "write `is null`"),
        ("created_at > '01/02/2027'", "an ISO date or time"),
        ("created_at > '2027-02-30'", "an ISO date or time"),
        ("created_at > '2027-01-31+01:00'", "an ISO date or time"),
        ("name = ['a']", "a list in brackets goes after `in`"),
        ("name = 'it", "at character 8: this quote is never closed"),
        ("name = \u2018it\u2019", "at character 8: .* straight quotes"),
        ("(name = 'a'", "at the end: expected `\\)`"),
        ("name = 'a' name = 'b'", "at character 12: expected `and`, `or` or the end"),
        pytest.param(f"name like '{'%' * 251}'", "at most 250 characters", id="pattern"),
        pytest.param("not " * 900 + "name = 'a'", "limit of 12 levels", id="deep"),
        pytest.param(" or ".join(["name = 'a'"] * 65), "limit of 64 conditions", id="long"),
    ],
)
def test_a_bad_filter_is_told_where_and_why(text, message):
    with pytest.raises(SpecError, match=f"^filter: .*{message}"):
        filters.condition(Source(Fields(ExperimentRow), is_sqlite=True), text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name up", "at character 6: expected a comma, `asc`, `desc` or the end"),
        ("name, tags", "at character 7: tags is a list: order by an item"),
        ("spec.dropout", "is a section"),
        (", ".join(["name"] * 9), "at most 8 fields"),
    ],
)
def test_a_bad_order_is_told_where_and_why(text, message):
    with pytest.raises(SpecError, match=f"^order_by: .*{message}"):
        filters.order(Source(Fields(ExperimentRow), is_sqlite=True), text)


def test_the_manuals_filters_are_valid():
    manual = (Path(__file__).parents[3] / "docs/history.md").read_text()
    examples = re.findall(r"^\| `(.+?)` \|", manual.split("\n## ")[2], re.MULTILINE)
    assert len(examples) > 10
    for example in examples:
        filters.condition(Source(Fields(ExperimentRow), is_sqlite=True), example)
