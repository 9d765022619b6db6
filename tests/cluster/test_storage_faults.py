"""A storage that can't be written, under a real server with its own Ray."""

from contextlib import suppress

import psutil
import pytest

from tests.support.disks import no_file_above
from tests.support.records import untimed
from tests.support.servers import Server, endless, small, until

pytestmark = pytest.mark.timeout(600)

ROOM = 100_000
"""Enough for a probe and for Ray's logs, and not for a checkpoint."""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("faults"), max_retries=0) as server:
        yield server


def workers(server):
    found = []
    for process in server.descendants():
        with suppress(psutil.Error):
            found += [process.pid] * "".join(process.cmdline()).startswith("ray::RayTrainWorker")
    return found


def waits_for_storage(handle):
    state = handle.get()
    assert state.status.active, state.status_reason
    return (state.status_reason or "").startswith("waiting for the storage") and state


def has_saved(server, handle, attempt):
    folder = server.home / "storage" / "experiments" / handle.id / f"attempt-{attempt}"
    return any(folder.glob("checkpoint-*"))


def health(server):
    answer = server.http.get("/healthz")
    return answer.status_code, answer.json()["storage"]


def test_no_job_starts_until_the_server_can_write_its_token(server):
    tokens = server.home / "storage" / "jobs"
    with suppress(FileNotFoundError):
        tokens.rename(server.home / "former tokens")
    tokens.write_text("A file is in the way of the folder.")
    handle = server.client.submit(small(resources={"workers": 2}))
    reason = until(lambda: waits_for_storage(handle)).status_reason
    assert "the server can't write jobs/" in reason
    assert f"to the storage {tokens.parent}" in reason
    assert health(server) == (503, False)

    tokens.unlink()
    assert (handle.wait(240).status, handle.get().attempt) == ("succeeded", 1)
    assert health(server) == (200, True)


def test_workers_stay_while_a_checkpoint_finds_no_room_and_then_go_on(server):
    spec = small(resources={"workers": 2}, training={"epochs": 4})
    undisturbed = server.client.submit(spec)
    undisturbed.wait(240)
    first, second = before = workers(server)
    with no_file_above(ROOM, first), no_file_above(ROOM, second):
        abandoned, handle = server.client.submit(spec), server.client.submit(spec)
        assert "MB) to the storage" in until(lambda: waits_for_storage(handle)).status_reason
        assert health(server) == (503, False)
        assert (abandoned.get().attempt, handle.get().attempt) == (1, 0)

        abandoned.cancel()
        until(lambda: handle.get().attempt and waits_for_storage(handle))
    assert (handle.wait(240).status, handle.get().attempt) == ("succeeded", 2)
    assert untimed(*handle.metrics()) == untimed(*undisturbed.metrics())
    assert (workers(server), health(server)) == (before, (200, True))


def test_work_moves_away_from_the_one_worker_that_cannot_write(server):
    handle = server.client.submit(endless())
    until(lambda: has_saved(server, handle, attempt=1), timeout=240)
    [worker] = until(lambda: len(found := workers(server)) == 1 and found)
    with no_file_above(ROOM, worker):
        until(lambda: handle.get().attempt == 2, timeout=240)
        until(lambda: has_saved(server, handle, attempt=2))
        assert (handle.get().status, handle.get().attempt) == ("running", 2)
        assert health(server) == (503, False)
    handle.cancel()
    until(lambda: health(server) == (200, True))
