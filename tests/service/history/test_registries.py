"""The history's fields come from the registries of metrics, methods and plugins."""

from dataclasses import replace

import pytest
from sqlalchemy import delete, event, func, insert, select

from dropworks.records import EpochMetrics, Summary
from dropworks.schemas import HistoryQuery
from dropworks.spec import SpecError
from dropworks.tasks import METRICS
from dropworks_service import history
from dropworks_service.database import metrics
from dropworks_service.database.tables import ExperimentRow, PluginRow, SummaryValueRow
from dropworks_service.history import candidates, fields
from dropworks_service.queue import logs
from tests.support import histories


def names(database, filter=None, order_by=None, page_size=100):
    query, found = HistoryQuery(filter=filter, order_by=order_by, page_size=page_size), []
    with database.read() as connection:
        while not found or query.page_token:
            page, query.page_token = history.page(connection, ExperimentRow, query)
            found.append([row.name for row in page])
    return [name for page in found for name in page]


def succeeded(summaries):
    """Rows that are named by their place in the list."""
    made = zip(histories.rows(len(summaries)), summaries, strict=True)
    return [row | {"name": str(at), "summary": summary} for at, (row, summary) in enumerate(made)]


@pytest.fixture
def register_skill(monkeypatch):
    def forget_fields():
        fields._read.cache_clear()
        fields._by_path.cache_clear()

    def register():
        skill = replace(METRICS["loss"], name="skill", unit="number", direction="higher")
        monkeypatch.setitem(METRICS, "skill", skill)
        forget_fields()

    yield register
    forget_fields()


def test_a_new_metric_is_searched_exported_and_logged_with_no_code_of_its_own(
    database, http, register_skill
):
    before = histories.summary()
    register_skill()
    rows = succeeded([before, *(histories.summary(val_skill=each) for each in (0.25, -0.5, 0.75))])
    histories.fill(database, rows)
    assert names(database, order_by="summary.val_skill desc") == ["3", "1", "2", "0"]
    assert names(database, "summary.val_skill < 0 or summary.val_skill is null") == ["2", "0"]
    assert http.get(f"/experiments/{rows[0]['id']}").json()["summary"]["val_skill"] is None
    assert "summary.val_skill" in http.get("/experiments/export").text.splitlines()[0]

    epoch = EpochMetrics(**dict.fromkeys(EpochMetrics.model_fields, 1), val_skill=-0.5, noise=0.125)
    with database.write() as connection:
        metrics.add_epochs(connection, rows[0]["id"], [epoch])
    header, line = http.get(f"/experiments/{rows[0]['id']}/metrics/export").text.splitlines()
    exported = dict(zip(header.split(","), line.split(","), strict=True))
    assert (exported["val_skill"], exported["noise"]) == ("-0.5", "0.125")
    assert logs.epoch_line(epoch, 9) == "epoch 1/9 | val skill -0.5000 | noise 0.125 | 1 images/s"
    assert "-0.5000" in logs.result_table(Summary(**rows[2]["summary"]))


@pytest.mark.parametrize("direction", ["asc", "desc"])
@pytest.mark.parametrize("first", ["", "owner, "])
def test_pages_by_a_metric_are_exact_where_values_tie(database, monkeypatch, first, direction):
    monkeypatch.setattr(candidates, "CANDIDATES_FOR_EACH_ROW", 2)
    values = [at * 7 % 5 / 10 for at in range(40)]
    summaries = [histories.summary(val_loss=value) for value in values]
    rows = succeeded([*summaries, None])
    histories.fill(database, rows)
    ranked = sorted(range(40), key=lambda at: (values[at], at), reverse=direction == "desc")
    ranked = sorted([*ranked, 40], key=lambda at: first and rows[at]["owner"])
    for size in (1, 3, 7):
        found = names(database, order_by=f"{first}summary.val_loss {direction}", page_size=size)
        assert found == [*map(str, ranked)]


@pytest.mark.parametrize(
    "query",
    [{"order_by": "summary.test_loss"}, {"filter": "name != '' and summary.test_loss < 0.15"}],
)
def test_the_best_or_rare_values_of_a_metric_are_found_without_a_scan(database, monkeypatch, query):
    monkeypatch.setattr(candidates, "CANDIDATES_FOR_EACH_ROW", 3)
    histories.fill(database, succeeded([histories.summary(test_loss=at / 30) for at in range(30)]))
    statements = []
    event.listen(database.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    with database.read() as connection:
        assert history.page(connection, ExperimentRow, HistoryQuery(page_size=2, **query))[0]
    [searched] = [each for each in statements if "JOIN" in each]
    assert "experiments.number IN (SELECT" in searched


def test_deleting_an_experiment_deletes_its_indexed_metrics(database):
    histories.fill(database, succeeded([histories.summary()]))
    count = select(func.count()).select_from(SummaryValueRow)
    with database.write() as connection:
        assert connection.scalar(count) > 0
        connection.execute(delete(ExperimentRow))
        assert connection.scalar(count) == 0


def test_a_plugin_methods_fields_are_searched_also_after_it_is_removed(database):
    rows = succeeded([None] * 3)
    for row, width in zip(rows, (2.5, 10), strict=False):
        row["spec"] = row["spec"] | {"dropout": {"method": "jitter", "samples": 1, "width": width}}
    histories.fill(database, rows)
    settings = {"width": {"type": "number"}, "shape": {"type": "string"}}
    plugin = {"kind": "method", "name": "jitter", "file": "my.py", "sha256": "0" * 64}
    with database.write() as connection:
        values = {"plugin": plugin | {"settings": settings}, "added_at": 0}
        connection.execute(insert(PluginRow).values(plugin | values))
        assert "spec.dropout.width" in history.columns(connection, ExperimentRow)
    assert names(database, "spec.dropout.shape = 'round'") == []
    with pytest.raises(SpecError, match=r"did you mean 'spec\.dropout\.width'"):
        names(database, "spec.dropout.widht > 3")

    with database.write() as connection:
        connection.execute(delete(PluginRow))
    assert names(database, "spec.dropout.width > 3") == ["1"]
    assert names(database, order_by="spec.dropout.width") == ["0", "1", "2"]
    with pytest.raises(SpecError, match="shape is not a field"):
        names(database, "spec.dropout.shape = 'round'")
