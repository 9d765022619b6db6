"""A sweep's report in each format, and the model that it recommends."""

import csv
import re

import pytest

from dropworks import checksums
from dropworks.client import ApiError, ClientError
from dropworks.comparison import table
from dropworks.spec import documents
from tests.support.classifiers import HOSTILE, Classifiers
from tests.support.sweeps import small_sweep

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def answered(service, client, **fields):
    sweep = client.submit(small_sweep([1, 2, 8], epochs=4, seeds=[0, 1, 2], **fields))
    return Classifiers(service).concluded(sweep)


@sqlite_only
def test_every_format_shows_the_terminals_cells_and_keeps_text_text(service, client, tmp_path):
    sweep = answered(service, client, name=HOSTILE)
    found = sweep.comparison()
    page, markdown, latex = (
        sweep.report(tmp_path / f"report.{suffix}").read_text() for suffix in ("HTML", "md", "tex")
    )
    _, best, *_ = table.cells(found)
    assert "".join(f"<td>{cell.replace('<', '&lt;')}</td>" for cell in best) in page
    assert f"| {' | '.join(best)} |".replace("<", r"\<") in markdown
    assert f"samples=8 & 3 & {found.items[0].mean * 100:.2f}\\% $\\pm$" in latex
    assert "<img" not in page
    assert markdown.startswith('# =1+1 \\<img src="https://example.invalid/x.png"\\> \\| \\*a\\*')
    assert r"{*}a{*} \textbackslash{}input\{b\} 5\%" in latex

    with sweep.report(tmp_path / "report.csv").open(encoding="utf-8-sig") as file:
        first, _, baseline = csv.DictReader(file)
    assert (first["recommended"], baseline["baseline"]) == ("True", "True")
    assert float(first["difference_high"]) == found.items[0].difference.ci_high

    fenced = re.search(r"^````yaml\n(.*)^````$", markdown, re.MULTILINE | re.DOTALL)
    again = client.submit(documents.parse(fenced[1].encode()))
    assert again.get().spec == sweep.get().spec


def test_the_method_gives_the_looks_and_counts_earlier_confirmations(service, client, tmp_path):
    first, second = answered(service, client), answered(service, client)
    texts = [sweep.report(tmp_path / "report.md").read_text() for sweep in (first, second)]
    assert "1 look, at 3 pairs of runs, with an interval of 96%" in texts[0]
    assert "No earlier confirmation on this server used this test split" in texts[0]
    assert "also served the confirmation of 1 earlier sweep" in texts[1]


@sqlite_only
def test_a_sweep_exports_the_model_that_it_recommends(service, client, tmp_path):
    sweep = answered(service, client)
    use = sweep.comparison().verdict.recommended
    model = sweep.export(tmp_path / "model.safetensors").read_bytes()
    assert (use.label, checksums.metadata(model)["experiment"]) == ("samples=8", use.experiment_id)


@sqlite_only
def test_before_any_result_there_is_a_report_and_no_model(client, http, tmp_path):
    sweep = client.submit(small_sweep())
    assert "<h1>No verdict yet</h1>" in sweep.report(tmp_path / "report.html").read_text()
    with pytest.raises(ApiError, match=r"recommends no model\. No verdict yet"):
        sweep.export(tmp_path / "model.safetensors")
    with pytest.raises(ClientError, match=r"one of \.html, \.md, \.tex, \.csv"):
        sweep.report(tmp_path / "report.pdf")
    refusal = http.get(f"/sweeps/{sweep.id}/report", params={"format": "pdf"})
    assert (refusal.status_code, "markdown" in refusal.json()["detail"]) == (422, True)
    assert [path.name for path in tmp_path.glob("[rm]*")] == ["report.html"]


@sqlite_only
def test_a_race_with_folds_is_described_and_exports_its_final_fit(service, client, tmp_path):
    sweep = client.submit(small_sweep([1, 2, 4, 8], epochs=4, seeds="auto", folds=2))
    page = Classifiers(service).concluded(sweep).report(tmp_path / "report.html").read_text()
    for words in (
        "<h1>Use samples=8</h1>",
        "(eliminated)",
        "They raced over seeds",
        "cross-validated in 2 folds",
        "4 looks, at 4, 8, 12 and 16 pairs of runs, with intervals of 99.5%, 99.2%, 98.8% and",
    ):
        assert words in page
    model = sweep.export(tmp_path / "model.safetensors").read_bytes()
    fit = client.experiment(checksums.metadata(model)["experiment"]).get()
    assert (fit.spec["dataset"]["fold"], fit.spec["dropout"]["samples"]) == ("all", 8)
    assert "afterwards" in sweep.comparison(objective="val_auc").verdict.sentence
    mixed = client.compare(run.id for run in client.experiments(order_by="created_at"))
    assert ["fold=all" in row.label for row in mixed.items].count(True) == 1
