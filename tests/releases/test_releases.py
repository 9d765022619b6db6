"""What each release stored still opens, whole."""

import json
import shutil
import sqlite3
from contextlib import closing

import httpx
import pytest
from alembic import command
from alembic.runtime.migration import MigrationContext
from sqlalchemy import MetaData, func, select

from dropworks import __version__
from dropworks.export import load_model
from dropworks.nested import flattened
from dropworks.recipe import RECIPE
from dropworks.spec import ExperimentSpec
from dropworks.spec.configuration import training_key
from dropworks.spec.sweep import SweepSpec
from dropworks.storage import Storage
from dropworks.training import train
from dropworks_service.database.engine import Database
from dropworks_service.database.migration import alembic_config, migrate
from dropworks_service.database.tables import ExperimentRow, SweepRow, TrialRow
from dropworks_service.server import running
from dropworks_service.settings import ServerSettings
from tests.releases.record import FOLDER, answers
from tests.support.servers import Server
from tests.support.sweeps import runs_of

ARCHIVES = sorted(path.name.removesuffix(".tar.xz") for path in FOLDER.glob("*.tar.xz"))


def only(*archives):
    return pytest.mark.parametrize("archive", archives)


@pytest.fixture(params=ARCHIVES)
def archive(request):
    return request.param


@pytest.fixture
def home(archive, tmp_path):
    shutil.unpack_archive(FOLDER / f"{archive}.tar.xz", tmp_path, filter="data")
    return tmp_path


def recorded(home):
    return json.loads((home / "expected.json").read_text())


def stored(home, status):
    """A recorded experiment as the API showed it, and the keys of its checkpoint and model."""
    expected = recorded(home)
    id = expected["ids"][status]
    with closing(sqlite3.connect(home / "dropworks.db")) as database:
        query = "SELECT checkpoint, model_key FROM experiments WHERE id = ?"
        checkpoint, model = database.execute(query, [id]).fetchone()
    return expected["answers"][f"experiments/{id}"], json.loads(checkpoint)["key"], model


def assert_holds(found, expected):
    """Later releases may add fields."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    else:
        assert found == (pytest.approx(expected) if isinstance(expected, float) else expected)


def test_this_release_is_recorded():
    assert (FOLDER / f"{__version__}.tar.xz").exists()


@pytest.fixture
def stored_database(home, database_url):
    """The URL of the recorded database, or of a copy on PostgreSQL at the same revision."""
    file = f"sqlite:///{home}/dropworks.db"
    if database_url.startswith("sqlite"):
        return file
    source, target, config = Database(file), Database(database_url), alembic_config()
    with source.read() as reader, target.write() as writer:
        config.attributes["connection"] = writer
        command.upgrade(config, MigrationContext.configure(reader).get_current_revision())
        (old := MetaData()).reflect(reader)
        (new := MetaData()).reflect(writer)
        for table in new.sorted_tables:
            writer.execute(table.delete())
            for row in reader.execute(old.tables[table.name].select()).mappings():
                writer.execute(table.insert(), {k: v for k, v in row.items() if v is not None})
            if (serial := table.autoincrement_column) is not None and serial.server_default:
                sequence = func.pg_get_serial_sequence(table.name, serial.name)
                writer.execute(select(func.setval(sequence, func.max(serial))))
    source.close()
    target.close()
    return database_url


def test_the_history_reads_as_it_did(home, stored_database):
    headers = {"Authorization": f"Bearer {recorded(home)['token']}"}
    with (
        running(ServerSettings(home=home, database_url=stored_database), trains=False) as service,
        httpx.Client(base_url=service.url, headers=headers) as http,
    ):
        expected = recorded(home)["answers"]
        comparisons = [path for path in expected if path.endswith("/comparison")]
        for path in comparisons:
            # A comparison's figures and outcome must stay, and its prose is written anew.
            del expected[path]["notes"], expected[path]["verdict"]["sentence"]
        assert_holds(answers(http, expected), expected)
        for path in comparisons:
            report = http.get(f"/api/v1/{path.removesuffix('comparison')}report")
            assert "seeds only" in report.raise_for_status().text


def test_a_search_still_knows_its_trials_by_their_keys(stored_database):
    database = Database(stored_database)
    migrate(database)
    with database.read() as connection:
        trials = connection.execute(select(TrialRow)).all()
    database.close()
    assert trials
    assert all(trial.key == training_key(ExperimentSpec.parse(trial.spec)) for trial in trials)


@only("0.1.0-sweeps")
def test_specs_of_the_first_release_keep_their_meaning(stored_database):
    database = Database(stored_database)
    migrate(database)
    with database.read() as connection:
        runs, trials, sweeps = (
            connection.execute(select(table)).all() for table in (ExperimentRow, TrialRow, SweepRow)
        )
    database.close()
    for row in (*runs, *trials):
        resolved = ExperimentSpec.parse(row.spec).model_dump(mode="json")
        for part in ("dataset", "dropout"):
            assert flattened(resolved[part]) == flattened(row.spec[part])
        assert row.spec["dataset"]["fit"] == "crop"
        assert row.spec["dataset"]["duplicates"] == "keep"
    assert {run.environment["recipe"] for run in runs if run.environment} == {"1"}
    assert all(trial.key == training_key(ExperimentSpec.parse(trial.spec)) for trial in trials)
    dropouts = [trial.spec["dropout"] for trial in trials]
    assert {(each["method"], each["samples"], each["backbone"]) for each in dropouts} >= {
        ("none", 2, None),
        ("standard", 2, "auto"),
    }
    planned = [each.spec for row in sweeps for _, each in SweepSpec.parse(row.spec).plan()]
    assert all(type(row.spec["base"]["training"]["epochs"]) is int for row in sweeps)
    assert {(each.dataset.fit, each.dataset.validation_from) for each in planned} == {
        ("crop", "subset")
    }
    assert {each.dataset.duplicates for each in planned} == {"keep"}


@pytest.mark.integration
@pytest.mark.timeout(900)
@only("0.1.0-sweeps")
def test_paused_sweeps_finish_with_no_trial_repeated(home, stored_database):
    with Server(home, database_url=stored_database) as server:
        client = server.client
        before = {run.id: run for run in client.experiments("status = 'succeeded'")}
        sweeps = [client.sweep(id) for id in recorded(home)["paused_sweeps"]]
        for sweep in sweeps:
            sweep.resume()
        assert [sweep.wait().status for sweep in sweeps] == ["succeeded"] * 2
        searched, other = (runs_of(client, sweep) for sweep in sweeps)
    assert sorted(run.spec["dropout"]["samples"] for run in searched) == [1, 2, 3, 4, 5]
    assert {run.status for run in (*searched, *other)} == {"succeeded"}
    kept = [run for run in searched if run.id in before]
    assert len(kept) >= 2
    assert all(run.summary == before[run.id].summary for run in kept)


@only(*(name for name in ARCHIVES if name != "0.1.0"))
def test_a_model_predicts_as_it_did(home):
    found = load_model(home / "wide.safetensors").predict(sorted(home.glob("wide/*/*.png")))
    assert_holds([list(each) for each in found], recorded(home)["predictions"])


def test_a_paused_run_goes_on_from_its_checkpoint(home):
    run, checkpoint, _ = stored(home, "paused")
    storage = Storage(home / "storage")
    result = train(run["spec"], data_dir=home, storage=storage, resume=checkpoint)
    assert result.summary.step == run["total_steps"]
    assert result.metrics[0].step > run["step"] - 1 > 0
    began = run["environment"].get("recipe", "1")
    assert result.environment.recipe == (RECIPE if began == RECIPE else f"{began}+{RECIPE}")


def test_a_checkpoint_and_a_model_hold_the_recorded_result(home):
    run, checkpoint, key = stored(home, "succeeded")
    result = train(run["spec"], data_dir=home, storage=Storage(home / "storage"), resume=checkpoint)
    assert result.summary.test_loss == pytest.approx(run["summary"]["test_loss"], rel=0.02)
    model = load_model(home / "storage" / key)
    assert model.classes == ["0", "1", "2"]
    assert model.spec.dataset.duplicates == run["spec"]["dataset"].get("duplicates", "keep")
    kept = result.model.state_dict()
    assert all(weights.equal(kept[name]) for name, weights in model.state_dict().items())
