"""What the commands say of a sweep's answer and of any runs, through the API. Runs are scripted."""

import csv
import io
import json

import numpy as np
import pytest
from sqlalchemy import insert, update
from typer.testing import CliRunner

from dropworks.client import ClientError
from dropworks_service.cli import app
from dropworks_service.database.tables import ExperimentRow, SweepRow
from tests.support import histories
from tests.support.classifiers import Classifiers
from tests.support.servers import small
from tests.support.sweeps import Stage, runs_of, small_sweep

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def command(service, tmp_path, monkeypatch):
    monkeypatch.setenv("DROPWORKS_URL", service.url)
    monkeypatch.setenv("DROPWORKS_TOKEN", service.settings.admin_token())
    monkeypatch.chdir(tmp_path)

    def command(*words):
        result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return command


@pytest.fixture
def sweep(service, client):
    document = small_sweep([1, 8], epochs=4, seeds=[0, 1, 2], margin=0.02)
    return Classifiers(service).concluded(client.submit(document))


def test_the_history_knows_a_sweeps_verdict_and_winner(command, client, sweep):
    client.submit(small_sweep(name="waiting"))
    assert f"\n{sweep.comparison().verdict.sentence}\n" in command("show", sweep.id)
    _, line = command("list", "--sweeps", "-f", "verdict.outcome = 'better'").splitlines()
    assert line.split()[5:7] == ["better", "samples=8"]
    exported = io.StringIO(command("list", "--sweeps", "--csv"))
    shown = [
        (r["verdict.outcome"], r["verdict.recommended.params"]) for r in csv.DictReader(exported)
    ]
    assert shown == [("", ""), ("better", '{"dropout.samples": 8}')]


def test_a_sweep_that_stored_no_verdict_still_shows_and_exports_it(command, service, sweep):
    sentence = sweep.get().verdict.sentence
    with service.database.write() as connection:
        connection.execute(update(SweepRow).values(verdict=None))
    assert command("show", sweep.id).endswith(f"\n{sentence}\n")
    assert command("export", sweep.id, "best.safetensors") == "best.safetensors\n"


def test_a_report_and_a_model_are_named_for_the_sweep_and_replace_no_file(command, sweep):
    assert command("export", sweep.id[:6]) == f"{sweep.id}.safetensors\n"
    assert command("report", sweep.id[:6]) == f"{sweep.id}.html\n"
    with pytest.raises(FileExistsError, match="--force"):
        command("report", sweep.id)
    assert command("report", sweep.id, "--force") == f"{sweep.id}.html\n"


def test_an_objective_chosen_afterwards_says_so_and_has_its_own_margin(command, sweep):
    own = json.loads(command("compare", sweep.id, "--objective", "val_error", "--json"))
    assert (own["margin"], own["planned_objective"]) == (0.02, None)
    assert "afterwards" not in own["verdict"]["sentence"]
    other = sweep.comparison(objective="val_f1")
    assert (other.margin, other.planned_objective) == (0.01, "val_error")
    shown = command("compare", sweep.id, "--objective", "val_loss")
    assert "its test loss differs" in shown
    assert "chosen afterwards" in shown
    assert "by validation error" in shown
    assert "chosen afterwards" in command("compare", sweep.id, "--last-epochs", 2)


def test_confirmation_runs_count_and_one_can_be_the_baseline(client, sweep):
    fresh = sweep.comparison().verdict.confirmation.experiment_ids
    found = client.compare([fresh[0], *(run.id for run in runs_of(client, sweep))])
    assert [(row.label, row.n, row.is_baseline) for row in found.items] == [
        ("samples=8", 6, True),
        ("samples=1", 6, False),
    ]
    assert found.verdict.sentence.startswith("Use the baseline, samples=8.")


def test_runs_on_other_seeds_and_cpu_counts_compare_under_their_names(command, service, client):
    def submit(name, seed, cpus, schedule):
        changes = {"training": {"seed": seed}, "optimizer": {"lr_schedule": schedule}}
        return client.submit(small(name=name, resources={"cpus_per_worker": cpus}, **changes)).id

    ids = [submit("mlp", seed, 1, "constant") for seed in (1, 2)]
    ids += [submit("tuned", seed, 1, "cosine") for seed in (5, 6)]
    Classifiers(service).drain()
    spec = client.experiment(ids[0]).get().spec
    spec["resources"]["cpus_per_worker"] = 2
    with service.database.write() as connection:
        connection.execute(update(ExperimentRow).filter_by(id=ids[0]).values(spec=spec))
    shown = command("compare", *ids)
    rows = sorted(line.split()[:3] for line in shown.splitlines()[1:3])
    assert rows == [
        ["mlp:", "optimizer.lr_schedule.kind=constant", "2"],
        ["tuned:", "optimizer.lr_schedule.kind=cosine", "2"],
    ]
    assert "incomplete" not in shown
    assert "compared unpaired" in shown


def test_pruned_challengers_are_called_pruned(command, service, client):
    ids = [client.submit(small(dropout={"samples": samples})).id for samples in (1, 8)]
    Classifiers(service).drain()
    with service.database.write() as connection:
        connection.execute(update(ExperimentRow).filter_by(id=ids[1]).values(status="pruned"))
    shown = command("compare", *ids)
    assert "samples=8 (pruned)" in shown
    assert "every configuration but the baseline was pruned" in shown


def test_equal_errors_without_predictions_still_have_an_interval(command, service, client):
    sweep = client.submit(small_sweep(seeds=[0, 1, 2], confirmation=0))
    Stage(service, lambda spec: 0.025).drain()
    difference = sweep.comparison().items[1].difference
    assert difference.mean == 0
    assert difference.ci_high > 0.005
    assert "±0.00" not in command("compare", sweep.id)


def test_too_many_experiments_are_refused_in_plain_words(command, service, http):
    with service.database.write() as connection:
        connection.execute(insert(ExperimentRow), list(histories.rows(1001)))
    with pytest.raises(ClientError, match="at most 1,000 experiments: choose fewer"):
        command("compare", "--filter", "attempt >= 0")
    refusal = http.get("/comparison", params={"experiment": [f"e{n}" for n in range(1001)]})
    assert refusal.status_code == 422
    assert refusal.json()["detail"].startswith("A comparison takes at most 1,000 experiments")


def test_a_model_that_always_says_cat_gets_no_verdict(command, service, client):
    cats = Classifiers(service, lambda spec: 0, (np.arange(600) < 30).astype(int), bias=20)
    sweep = cats.concluded(client.submit(small_sweep(seeds=[0, 1, 2])))
    shown = command("compare", sweep.id)
    assert "neither beats a prediction that ignores the input" in shown
    assert "ignores the input scores 5.00% on validation" in shown
    assert "±0.00" not in shown
    assert sweep.get().verdict.recommended is None


def test_one_metric_ranks_chooses_the_kept_epoch_and_decides(command, service, client):
    document = small_sweep([1, 8], seeds=[0, 1, 2], objective="val_loss")
    document["base"]["training"]["keep"] = "best"
    sweep = Classifiers(service).concluded(client.submit(document))
    assert {run.spec["training"]["monitor"] for run in runs_of(client, sweep)} == {"val_loss"}
    header, *_, sentence = command("compare", sweep.id).splitlines()
    assert {"val_loss", "test_loss"} < set(header.split())
    assert "its test loss differs" in sentence


def test_a_row_describes_the_kept_model_and_not_the_last_epoch(service, client):
    run = client.submit(small(training={"keep": "best"}))
    Classifiers(service).drain()
    kept = run.get().summary.model_dump() | {"epoch": 1, "val_error": 0.125, "test_error": 0.25}
    with service.database.write() as connection:
        connection.execute(update(ExperimentRow).filter_by(id=run.id).values(summary=kept))
    [row] = client.compare([run.id]).items
    assert (row.mean, row.test.mean) == (0.125, 0.25)


def labels(client, path, values, **base):
    base = small(dataset={"name": "cifar10"}, **{"model": {"name": "cnn8"}} | base)
    sweep = client.submit({"base": base, "space": {path: {"values": values}}, "seeds": [0]})
    return [row.label for row in sweep.comparison().items]


def test_a_label_shows_all_that_a_setting_changes(client):
    assert labels(client, "dropout.samples", [1, 8])[1] == "samples=8 views=true"
    assert labels(client, "dropout.method", ["standard", "none"], dropout={"samples": 8}) == [
        "method=standard samples=8 ratios=[0.4, 0.3] views=true",
        "method=none",
    ]
    [plain] = client.experiments("spec.dropout.method = 'none'")
    assert (plain.spec["dropout"]["samples"], plain.spec["dropout"]["views"]) == (1, False)
    _, pretrained = labels(client, "model.pretrained", [False, True], model={"name": "squeezenet"})
    changed = {part.partition("=")[0] for part in pretrained.split()}
    assert changed >= {"pretrained", "image_size", "optimizer.name", "lr"}
