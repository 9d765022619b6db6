import time

import httpx

from dropworks.protocol import Assignment, Outcome
from dropworks_workers.runner.reporter import Reporter
from tests.support.servers import until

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
