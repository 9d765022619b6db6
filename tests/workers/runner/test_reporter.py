import threading
import time

import httpx
import pytest

from dropworks.protocol import Assignment, Outcome, Shape
from dropworks.records import Checkpoint, EpochMetrics
from dropworks_service import experiments
from dropworks_workers.job import connect
from dropworks_workers.runner.reporter import Reporter
from tests.support.proxy import Answer
from tests.support.servers import endless, until

ASSIGNMENT = Assignment(experiment_id="e", lease="lease", spec={}, folder="f", resume=None)


class Listener:
    def __init__(self):
        self.steps = []

    def request(self, method, path, json):
        self.steps.append(json["step"])
        return httpx.Response(200, json={"stop": False})


def test_heartbeats_stop_while_a_run_hangs_and_return_with_its_progress():
    server = Listener()
    reporter = Reporter(server, ASSIGNMENT, stall_seconds=0)
    reporter.on_step(1)
    time.sleep(1.2)
    assert server.steps == []
    reporter._stall_seconds = 60
    reporter.on_step(2)
    assert until(lambda: server.steps)[0] == 2
    reporter.finish(Outcome(kind="stopped"))


@pytest.fixture
def handle(client):
    return client.submit(endless())


@pytest.fixture
def reporter(new_job, handle):
    server = connect(new_job("runner", shape=Shape(workers=1, cpus=1, gpus=0)))
    claim = server.request("POST", "/claim", json={}).json()
    return Reporter(server, Assignment(**claim["assignment"]), stall_seconds=600)


def test_what_piled_up_in_an_outage_passes_a_proxys_limit_on_size(service, reporter, handle, proxy):
    back = threading.Event()

    def intercept(request):
        back.wait()
        return request.size > 250_000 and Answer(413)

    proxy.intercept = intercept
    for epoch in range(1, 2501):
        metrics = EpochMetrics(**dict.fromkeys(EpochMetrics.model_fields, 1) | {"epoch": epoch})
        saved = epoch % 600 == 0 and Checkpoint(key=f"at-{epoch}", epoch=epoch, step=epoch)
        reporter.on_epoch(metrics, saved)
    back.set()
    reporter.finish(Outcome(kind="failed", reason="the end"))
    with service.database.read() as connection:
        row = experiments.get(connection, handle.id)
    assert (row.status_reason, row.checkpoint["epoch"]) == ("the end", 2400)
    assert [metrics.epoch for metrics in handle.metrics()] == list(range(1, 2501))


def test_a_notice_reaches_the_experiments_log(reporter, handle):
    reporter.on_notice("Training eagerly")
    reporter.finish(Outcome(kind="stopped"))
    assert "Training eagerly" in [line.text for line in handle.logs()]
