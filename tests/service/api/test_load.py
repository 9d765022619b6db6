"""Readers do bounded work, and hold up neither runners nor authentication."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from dropworks.protocol import WORKER_API, Shape
from dropworks.records import EpochMetrics
from dropworks.schemas import LogLine
from dropworks_service import history
from dropworks_service.database import metrics
from dropworks_service.database.tables import EpochRow
from dropworks_service.queue import jobs, logs
from tests.support import histories
from tests.support.servers import small, until

EPOCHS = 1000


@pytest.fixture
def long_run(database, client):
    """It has ended, with a log that is longer than its curve."""
    run = client.submit(small())
    histories.fill(database, histories.curve(run.id, EPOCHS), EpochRow)
    with database.write() as connection:
        logs.write(connection, run.id, *map(str, range(EPOCHS + 250)))
    run.cancel()
    return run


@pytest.fixture
def page_sizes(monkeypatch):
    """The number of rows in each read of a curve or a log."""
    sizes = []

    def counting(read):
        def counted(*arguments, **options):
            sizes.append(len(page := read(*arguments, **options)))
            return page

        return counted

    monkeypatch.setattr(metrics, "curve", counting(metrics.curve))
    monkeypatch.setattr(logs, "read", counting(logs.read))
    return sizes


def test_a_stream_replays_a_long_run_in_pages_and_its_state_comes_last(long_run, page_sizes):
    *events, state = long_run.events()
    epochs = [each.epoch for each in events if isinstance(each, EpochMetrics)]
    lines = [each.text for each in events if isinstance(each, LogLine)]
    assert epochs == list(range(1, EPOCHS + 1))
    assert lines == [*map(str, range(EPOCHS + 250)), "Cancelled: cancelled by admin"]
    assert (len(events), state.status) == (len(epochs) + len(lines), "cancelled")
    assert max(page_sizes) <= 200


def test_a_stream_goes_on_from_the_middle_of_a_page(long_run, http):
    path = f"/experiments/{long_run.id}/events"
    events = http.get(path).text.split("\n\n")
    last_id = events[500].rpartition("\nid: ")[2]
    rest = http.get(path, headers={"Last-Event-ID": last_id}).text.split("\n\n")

    def data(some):
        return sorted(event.rpartition("\nid: ")[0] for event in some)

    assert data(rest) == data(events[501:])


def test_a_long_log_and_a_long_curve_are_read_in_pages(long_run, http, page_sizes):
    assert [line.text for line in long_run.logs()[:-1]] == [*map(str, range(EPOCHS + 250))]
    assert [each.epoch for each in long_run.metrics()] == list(range(1, EPOCHS + 1))
    exported = http.get(f"/experiments/{long_run.id}/metrics/export").text.splitlines()
    assert [int(line.partition(",")[0]) for line in exported[1:]] == list(range(1, EPOCHS + 1))
    assert max(page_sizes) <= 200


def test_runners_and_authentication_get_through_while_every_reader_is_stuck(
    service, client, http, monkeypatch
):
    run = client.submit(small())
    named = {"Authorization": f"Bearer {http.post('/tokens/lab').json()['token']}"}
    with service.database.write() as connection:
        _, token = jobs.add(connection, "runner", shape=Shape(workers=1, cpus=1, gpus=0))
    stuck, released = set(), threading.Event()

    def sticking(read):
        def stick(*arguments, **options):
            stuck.add(read)
            released.wait()
            return read(*arguments, **options)

        return stick

    monkeypatch.setattr(history, "page", sticking(history.page))
    monkeypatch.setattr(logs, "read", sticking(logs.read))

    def as_runner(path, **body):
        url, headers = f"{service.url}{WORKER_API}{path}", {"Authorization": f"Bearer {token}"}
        return http.post(url, json=body, headers=headers, timeout=20).raise_for_status().json()

    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(50))
        stack.callback(released.set)
        for _ in range(45):
            stack.enter_context(http.stream("GET", f"/experiments/{run.id}/events"))
        # A request that has been written to its socket reaches the server before a later one.
        sent = []
        trace = {"trace": lambda step, _: "send_request_body.complete" in step and sent.append(1)}
        options = {"timeout": 60, "extensions": trace}
        readers = [pool.submit(http.get, "/experiments", **options) for _ in range(50)]
        until(lambda: len(sent) == 50 and len(stuck) == 2)

        lease = as_runner("/claim")["assignment"]["lease"]
        report = f"/experiments/{run.id}/report"
        assert as_runner(report, lease=lease, sequence=1, step=7) == {"stop": False}
        paused = http.post(f"/experiments/{run.id}/pause", headers=named, timeout=20).json()
        assert (paused["step"], paused["status_reason"]) == (7, "stopping: paused by lab")
        assert httpx.get(f"{service.url}/healthz", timeout=20).json()["database"]
        assert not any(reader.done() for reader in readers)
    assert {each.result().json()["items"][0]["id"] for each in readers} == {run.id}
