"""What each release stored still opens, whole."""

import json
import shutil
import sqlite3
from contextlib import closing

import httpx
import pytest

from dropworks import __version__
from dropworks.export import load_model
from dropworks.storage import Storage
from dropworks.training import train
from dropworks_service.server import running
from dropworks_service.settings import ServerSettings
from tests.releases.record import FOLDER, answers


@pytest.fixture(params=sorted(FOLDER.glob("*.tar.xz")), ids=lambda path: path.name)
def home(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    return tmp_path


def stored(home, status):
    """A recorded experiment as the API showed it, and the keys of its checkpoint and model."""
    expected = json.loads((home / "expected.json").read_text())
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


def test_the_history_reads_as_it_did(home):
    expected = json.loads((home / "expected.json").read_text())
    headers = {"Authorization": f"Bearer {expected['token']}"}
    with (
        running(ServerSettings(home=home), trains=False) as service,
        httpx.Client(base_url=service.url, headers=headers) as http,
    ):
        assert_holds(answers(http, expected["answers"]), expected["answers"])


def test_a_paused_run_goes_on_from_its_checkpoint(home):
    run, checkpoint, _ = stored(home, "paused")
    storage = Storage(home / "storage")
    result = train(run["spec"], data_dir=home, storage=storage, resume=checkpoint)
    assert result.summary.step == run["total_steps"]
    assert result.metrics[0].step > run["step"] - 1 > 0


def test_a_checkpoint_and_a_model_hold_the_recorded_result(home):
    run, checkpoint, key = stored(home, "succeeded")
    result = train(run["spec"], data_dir=home, storage=Storage(home / "storage"), resume=checkpoint)
    assert result.summary.test_loss == pytest.approx(run["summary"]["test_loss"], rel=0.02)
    model = load_model(home / "storage" / key)
    assert model.classes == ["0", "1", "2"]
    kept = result.model.state_dict()
    assert all(weights.equal(kept[name]) for name, weights in model.state_dict().items())
