"""A server with its own Ray, through a hang, Ray's death, a shutdown and a crash."""

import signal
from pathlib import Path

import pytest

from dropworks_service.ray.processes import is_alive
from tests.support.servers import Server, endless, small, until


@pytest.fixture(scope="module")
def own(tmp_path_factory, shared_server):
    """It runs beside the shared server, since Jobs must find their own Ray among several."""
    settings = {"lease_seconds": 4, "log_format": "json"}
    server = Server(tmp_path_factory.mktemp("own"), **settings)
    server.environment["PGPASSWORD"] = "secret"
    with server:
        yield server


def named(server, title):
    return [p for p in server.descendants() if p.is_running() and title in p.name()]


def survivors(processes):
    return list(filter(is_alive, processes))


def goes_on(handle, attempt):
    """Wait until this attempt has reported an epoch of its own, and check that none is missing."""
    until(lambda: handle.get().attempt >= attempt)
    known = len(handle.metrics())
    epochs = until(lambda: [m.epoch for m in handle.metrics()[known + 1 :]] and handle.metrics())
    assert [each.epoch for each in epochs] == list(range(1, len(epochs) + 1))


@pytest.mark.integration
def test_a_run_survives_a_frozen_runner_a_dead_head_and_a_restart(own):
    done = own.client.submit(small())
    before = done.wait(timeout=120), done.metrics(), done.logs()
    handle = own.client.submit(endless())
    goes_on(handle, 1)

    frozen = named(own, "ray::RayTrain")
    for worker in frozen:
        worker.suspend()
    goes_on(handle, 2)
    until(lambda: len(survivors(frozen)) < len(frozen))

    first_ray = own.descendants()
    named(own, "gcs_server")[0].kill()
    without_ray = {"database": True, "ray": False, "storage": True}
    until(lambda: own.http.get("/healthz").json() == without_ray)
    goes_on(handle, 3)
    assert survivors(first_ray) == []

    ray_logs = list(Path(named(own, "raylet")[0].environ()["RAY_TMPDIR"]).rglob("*.log"))
    assert ray_logs
    assert not {"PGPASSWORD", "DROPWORKS_TOKEN"} & named(own, "raylet")[0].environ().keys()
    for path in [own.log, *ray_logs]:
        assert "dw_" not in path.read_text(errors="replace"), path

    second_ray, epochs = own.descendants(), len(handle.metrics())
    assert own.stop(signal.SIGTERM) == 0
    assert survivors(second_ray) == []
    own.start()
    assert len(handle.metrics()) >= epochs
    assert "Queued: the server was stopped" in [line.text for line in handle.logs()]
    after = done.get(), done.metrics(), done.logs()
    assert after[0].model_dump(exclude={"links"}) == before[0].model_dump(exclude={"links"})
    assert after[1:] == before[1:]

    third_ray = own.descendants()
    own.stop(signal.SIGKILL)
    until(lambda: not survivors(third_ray), timeout=20)
