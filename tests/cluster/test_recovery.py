"""`kill -9` of each part of the service, while an experiment trains."""

import re
import time

import pytest

from tests.cluster.stack import LEASE_SECONDS
from tests.cluster.undisturbed import differences
from tests.support.servers import endless, small

pytestmark = pytest.mark.timeout(600)

LONG = endless(training={"batch_size": 8})
FOUR_SLOW_EPOCHS = small(dropout={"samples": 2}, training={"epochs": 4, "batch_size": 1})


def resumed_from(handle):
    log = "\n".join(line.text for line in handle.logs())
    [step] = re.findall(r"Attempt \d+, from step (\d+)", log)
    return int(step)


def assert_undisturbed(stack, handle):
    assert stack.trains(handle).attempt == 1
    assert not [line for line in handle.logs() if "lost" in line.text]
    epochs = [metrics.epoch for metrics in handle.metrics()]
    assert epochs == list(range(1, len(epochs) + 1))


@pytest.mark.parametrize("part", ["api", "database"])
def test_an_outage_longer_than_a_lease_costs_no_work(stack, part):
    handle = stack.client.submit(LONG)
    stack.trains(handle)
    if part == "api":
        stack["api"].kill()
    else:
        stack.postgres.process.kill()
        stack.until(
            lambda: stack.health() == (503, {"database": False, "ray": True, "storage": True})
        )
    time.sleep(LEASE_SECONDS + 0.5)
    stack.until(lambda: len(stack.files_of(handle.id)) > 3)  # checkpoints that none has heard of

    stack.heal()
    healed = time.time()
    stack.until(lambda: stack.sql("SELECT dispatched_at FROM cluster")[0][0] > healed)
    assert_undisturbed(stack, handle)
    stack.until(lambda: len(stack.files_of(handle.id)) <= 3)


def test_of_two_servers_one_dispatches_and_the_other_takes_over(stack):
    def dispatcher():
        return stack.sql("SELECT dispatcher FROM cluster")[0][0]

    handle, first = stack.client.submit(LONG), dispatcher()
    stack["second-api"].restart()
    stack.trains(handle)
    assert dispatcher() == first

    stack["api"].kill()
    stack.until(lambda: dispatcher() != first)
    assert_undisturbed(stack, handle)
    handle.cancel()
    later = stack.client.submit(LONG)
    stack.until(lambda: stack.ray.get("/api/jobs/").text.count(later.id))  # a dispatcher's doing
    assert stack.health() == (200, {"database": True, "ray": True, "storage": True})


def test_two_epochs_a_kill_and_two_more_equal_four(stack):
    handle = stack.client.submit(FOUR_SLOW_EPOCHS)
    stack.trains(handle)
    _, worker = stack.runner_of(handle)
    stack.until(lambda: len(handle.metrics()) >= 2, pause=0.02)
    worker.kill()
    assert stack.ended(handle).attempt == 2
    assert resumed_from(handle) >= handle.metrics()[0].step
    assert differences(handle) == []


def test_when_rays_head_dies_the_job_is_queued_again_and_resumes(stack):
    handle = stack.client.submit(FOUR_SLOW_EPOCHS)
    stack.until(handle.metrics, pause=0.02)
    _, worker = stack.runner_of(handle)
    worker.suspend()  # or it would finish before it has missed the head
    [store] = [each for each in stack["ray-head"].processes() if each.name() == "gcs_server"]
    store.kill()
    assert stack.health() == (503, {"database": True, "ray": False, "storage": True})
    stack.until(lambda: handle.get().status == "queued")

    assert stack.ended(handle).attempt == 2
    assert resumed_from(handle) > 0
    assert differences(handle) == []
    assert not worker.is_running()
