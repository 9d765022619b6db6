import csv
import io
import json

import pytest
from typer.testing import CliRunner

from dropworks.client import ApiError
from dropworks.records import EpochMetrics
from dropworks_service.api import exports
from dropworks_service.cli import app
from dropworks_service.database.tables import EpochRow
from tests.support import histories
from tests.support.servers import small


def table(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def exported(client, *arguments, **options):
    client.export_history(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def test_an_export_holds_what_the_pages_hold(database, client, monkeypatch):
    monkeypatch.setattr(exports, "_BATCH", 7)
    histories.fill(database, histories.rows(40))
    query = {"filter": "spec.dropout.samples >= 2", "order_by": "summary.val_error desc"}
    listed = list(client.experiments(**query))
    lines = exported(client, **query, format="jsonl").splitlines()
    assert [json.loads(line) for line in lines] == [run.model_dump(mode="json") for run in listed]
    rows = table(exported(client, **query))
    assert [row["id"] for row in rows] == [run.id for run in listed]
    assert float(rows[0]["summary.val_error"]) == listed[0].summary.val_error
    assert json.loads(rows[0]["spec.dropout.ratios"]) == listed[0].spec["dropout"]["ratios"]
    assert json.loads(rows[0]["environment.versions"]) == listed[0].environment.versions
    assert rows[-1]["summary.val_error"] == ""
    assert table(exported(client, **query, limit=3)) == rows[:3]
    assert exported(client, "name = 'nobody'").count(b"\n") == 1
    with pytest.raises(ApiError, match="did you mean 'status'"):
        exported(client, "statsu = 'failed'")


def test_users_text_stays_text(client):
    formulas = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "\uff1d1", "'quoted"]
    plain = ['a,"b";=c', "Über ρ", "two\u2028lines"]
    for name in formulas + plain:
        client.submit(small(name=name, tags=[name], priority=-1))
    rows = table(exported(client, order_by="created_at"))
    assert [row["name"] for row in rows] == [f"'{name}" for name in formulas] + plain
    assert [json.loads(row["spec.tags"])[0] for row in rows] == formulas + plain
    assert {row["spec.priority"] for row in rows} == {"-1"}
    lines = exported(client, order_by="created_at", format="jsonl").decode().splitlines()
    assert [json.loads(line)["name"] for line in lines] == formulas + plain


def test_metrics_are_a_line_for_each_epoch(database, client, tmp_path):
    handle = client.submit(small())
    histories.fill(database, histories.curve(handle.id, 3), EpochRow)
    rows = table(handle.export_metrics(tmp_path / "metrics.csv").read_bytes())
    assert [EpochMetrics.model_validate(row) for row in rows] == handle.metrics() != []


def test_list_exports_all_rows_to_standard_output(database, service, client):
    histories.fill(database, histories.rows(25))
    sweep = client.submit({"base": small(), "space": {"dropout.samples": {"values": [1, 2]}}})
    token = service.settings.admin_token()
    runner = CliRunner(env={"DROPWORKS_URL": service.url, "DROPWORKS_TOKEN": token})

    def listed(*options):
        return runner.invoke(app, ["list", *options])

    assert len(table(listed("--csv", "-f", "sweep_id is null").stdout_bytes)) == 25
    assert len(listed("--jsonl", "--limit", "4").stdout.splitlines()) == 4
    [row] = table(listed("--csv", "--sweeps").stdout_bytes)
    assert (row["id"], json.loads(row["spec.base"])) == (sweep.id, small())
    assert listed("--csv", "--jsonl").exit_code == 2
