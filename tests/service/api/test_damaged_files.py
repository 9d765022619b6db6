"""A checkpoint or a model that was damaged in the storage goes no further."""

import pytest

from dropworks.client import ApiError, handles
from dropworks.errors import ExperimentError
from dropworks.schemas import Status
from dropworks.training import train
from dropworks_service import experiments
from dropworks_service.queue import states
from tests.support.servers import small

DAMAGE = {
    "doesn't match its checksum": lambda whole: whole[:9000] + bytes(1000) + whole[10_000:],
    "bytes, not": lambda whole: whole[:-1000],
}
pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def trained(service, client):
    """An experiment that has succeeded, and the result whose files it has."""
    handle = client.submit(small())
    result = train(small(), storage=service.storage, folder=f"experiments/{handle.id}/attempt-1")
    files = {"checkpoint": result.checkpoint.model_dump(), "model_key": result.model_key}
    with service.database.write() as connection:
        row = experiments.get(connection, handle.id)
        states.change(connection, row, status=Status.SUCCEEDED, **files)
    return handle, result


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_checkpoint_is_not_forked(service, client, trained, cause):
    handle, result = trained
    key = result.checkpoint.key
    service.storage.write(key, DAMAGE[cause](service.storage.read(key)))
    with pytest.raises(ApiError, match=f"{key} is damaged: .*{cause}.* submit the"):
        handle.fork({"training": {"epochs": 3}})
    assert len(list(client.experiments())) == 1


def test_a_checkpoint_that_is_gone_gets_advice_that_can_work(service, trained):
    handle, result = trained
    service.storage.delete(result.checkpoint.key)
    with pytest.raises(ApiError, match=r"not in the storage\. Restore it"):
        handle.fork({"training": {"epochs": 3}})


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_model_is_not_exported(service, trained, cause, tmp_path, monkeypatch):
    (handle, result), target = trained, tmp_path / "model"
    whole = service.storage.read(result.model_key)
    assert handle.export(target).read_bytes() == whole
    service.storage.write(result.model_key, DAMAGE[cause](whole))
    with pytest.raises(ApiError, match=f"is damaged: .*{cause}"):
        handle.export(target)
    monkeypatch.setattr(handles, "blocks", lambda *_: [DAMAGE[cause](whole)])
    with pytest.raises(ExperimentError, match=f"The download .* is damaged: .*{cause}"):
        handle.export(target)
    assert target.read_bytes() == whole
