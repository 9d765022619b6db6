"""Requests that need room in the storage."""

from unittest.mock import Mock

import numpy as np
import pytest

from dropworks.client import ApiError
from dropworks_service import experiments
from dropworks_service.queue import states
from tests.support.disks import no_file_above
from tests.support.servers import small


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/test.db"


def test_a_fork_without_room_is_refused_with_the_cause_and_leaves_nothing(
    service, client, monkeypatch
):
    monkeypatch.setattr("pathlib.Path.hardlink_to", Mock(side_effect=OSError("no hard links here")))
    source = client.submit(small())
    service.storage.write("checkpoint", bytes(9_000_000))
    with service.database.write() as connection:
        checkpoint = {"key": "checkpoint", "epoch": 1, "step": 1}
        states.change(connection, experiments.get(connection, source.id), checkpoint=checkpoint)
    with pytest.raises(ApiError) as refused, no_file_above(8_000_000):
        source.fork()
    assert refused.value.status == 507
    assert f"to the storage {service.storage.location}: File too large" in str(refused.value)
    assert (service.storage.files("experiments"), len([*client.experiments()])) == ([], 1)


def test_an_upload_that_cannot_be_stored_is_refused_with_the_cause(service, client, tmp_path):
    images = np.random.default_rng(0).integers(0, 255, (40, 8, 8), np.uint8)
    labels = np.arange(40) % 2
    np.savez(tmp_path / "own.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    service.storage.write("datasets", b"A file is in the way of the folder.")
    with pytest.raises(ApiError, match=r"can't write datasets/own.* to the storage") as refused:
        client.add_dataset("own", tmp_path / "own.npz")
    assert refused.value.status == 507
