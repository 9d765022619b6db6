"""An experiment's predictions, through the API, the client and the commands."""

import csv
import io
import json

import pytest
from sklearn import metrics

from dropworks.client import ApiError
from dropworks.export import load_model
from dropworks.predictions import key_beside
from dropworks.schemas import Status
from dropworks.training import train
from dropworks_service import experiments
from dropworks_service.experiments import predictions
from dropworks_service.queue import states
from tests.core.data.samples import PETS, write
from tests.support.servers import small

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
HOSTILE = '=1+1,"é"'


@pytest.fixture
def finished(service, client):
    """Trains a spec here, and gives its experiment the result."""

    def finished(**changes):
        handle, where = client.submit(spec := small(**changes)), service.settings.data_dir
        folder = f"experiments/{handle.id}/attempt-1"
        result = train(spec, data_dir=where, storage=service.storage, folder=folder)
        values = {"model_key": result.model_key, "summary": result.summary.model_dump()}
        with service.database.write() as connection:
            row = experiments.get(connection, handle.id)
            states.change(connection, row, status=Status.SUCCEEDED, **values)
        return handle, result

    return finished


def test_each_prediction_names_its_file_and_is_the_exported_models(
    service, finished, command, http, tmp_path, monkeypatch
):
    monkeypatch.setattr(predictions, "PAGE_EXAMPLES", 2)
    files = {name.replace("cat", HOSTILE): content for name, content in PETS.items()}
    folder = write(service.settings.data_dir / "pets", files)
    handle, _ = finished(dataset={"name": "pets", "image_size": 7})
    found = list(handle.predictions())
    assert [each.split for each in found] == ["val"] * 2 + ["test"] * 5
    assert all(each.file.startswith(f"{each.saved_in}/{each.label}/") for each in found)
    model = load_model(handle.export(tmp_path / "model"))
    expected = model.predict([folder / each.file for each in found])
    assert [(each.predicted, pytest.approx(each.confidence)) for each in found] == expected

    listed = [each.model_dump() for each in found]
    assert http.get(f"/experiments/{handle.id}/predictions").json() == {"items": listed}
    assert json.loads(command("predictions", handle.id, "--json")) == listed
    rows = list(csv.DictReader(io.StringIO(command("predictions", handle.id, "--csv")[1:])))
    assert [row["file"] for row in rows] == [each.file for each in found]
    assert {row["label"] for row in rows} == {f"'{HOSTILE}", "dog"}
    table = command("predictions", handle.id, "--split", "test").splitlines()
    assert [line.split()[1] for line in table] == ["example", *(each.file for each in found[2:])]


def test_the_classes_figures_are_scikit_learns(finished, command):
    handle, result = finished()
    found, confusion = list(handle.predictions("test")), handle.confusion()
    labels, answers = [each.label for each in found], [each.predicted for each in found]
    assert confusion.matrix == metrics.confusion_matrix(labels, answers).tolist()
    wanted = metrics.precision_recall_fscore_support(labels, answers, zero_division=0)
    for each, *figures in zip(confusion.classes, *wanted, strict=True):
        assert [each.precision or 0, each.recall, each.f1, each.examples] == pytest.approx(figures)
    wrong = list(handle.predictions("test", wrong=True))
    assert len(wrong) / len(found) == pytest.approx(result.summary.test_error)
    assert (found[0].file, found[0].saved_in) == (None, "train")
    shown = [line.split() for line in command("show", handle.id).splitlines()]
    assert shown[-1] == ["9", "9", *map(str, confusion.matrix[9])]


def test_a_run_without_predictions_says_why(service, client, finished, command):
    def refusal(handle, split=None):
        with pytest.raises(ApiError) as raised:
            list(handle.predictions(split))
        assert raised.value.status == 409
        return str(raised.value)

    assert "it is queued, and not succeeded" in refusal(client.submit(small()))
    final, _ = finished(dataset={"folds": 2, "fold": "all"})
    assert "it trained on every example" in refusal(final)
    handle, result = finished(dataset={"validation": 0})
    assert "has no val split" in refusal(handle, "val")
    key = key_beside(result.model_key)
    service.storage.write(key, service.storage.read(key)[:-9])
    assert "doesn't match its checksum" in refusal(handle)
    service.storage.delete(key)
    assert "a release that stored none" in refusal(handle)
    assert "has no predictions" in command("show", handle.id)
