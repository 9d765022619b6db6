"""Work on several nodes, which come and go."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from dropworks.client import ApiError
from tests.support.records import untimed
from tests.support.servers import endless, small

pytestmark = pytest.mark.timeout(600)

_SET_MAXIMUM = """
import sys
from ray._raylet import GcsClient
from ray.core.generated.autoscaler_pb2 import ClusterConfig, NodeGroupConfig

nodes = [NodeGroupConfig(resources={"CPU": 1}, max_count=int(count)) for count in sys.argv[2:]]
config = ClusterConfig(node_group_configs=nodes).SerializeToString()
GcsClient(address=sys.argv[1]).report_cluster_config(config)
"""


@contextmanager
def at_most(stack, nodes):
    """Tell Ray the most nodes of one CPU that it may have, as its autoscaler does."""
    command = [sys.executable, "-c", _SET_MAXIMUM, f"127.0.0.1:{stack.ports['gcs']}"]
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": stack.ray_token}
    subprocess.run([*command, str(nodes)], env=os.environ | token, check=True)
    try:
        yield
    finally:
        subprocess.run(command, env=os.environ | token, check=True)


def test_two_workers_span_the_nodes_and_outlive_the_loss_of_one(stack):
    spec = small(resources={"workers": 2}, training={"epochs": 8, "batch_size": 16})
    disturbed, undisturbed = stack.client.submit(spec), stack.client.submit(spec)
    stack.trains(disturbed, steps=30)
    _, *workers = stack.runner_of(disturbed)
    for node in ("cpu-worker", "second-cpu-worker"):
        assert len(set(workers) & set(stack[node].processes())) == 1

    stack["second-cpu-worker"].kill()
    stack.until(lambda: "waiting for nodes" in (disturbed.get().status_reason or ""))
    with pytest.raises(ApiError, match="the cluster has 1 CPU and 0 GPUs on 2 nodes"):
        stack.client.submit(spec)
    stack.heal()

    ended = [stack.ended(disturbed), stack.ended(undisturbed)]
    assert [(each.status, each.attempt) for each in ended] == [("succeeded", 2), ("succeeded", 1)]
    assert untimed(*disturbed.metrics()) == untimed(*undisturbed.metrics())
    assert untimed(ended[0].summary) == untimed(ended[1].summary)


def test_a_cluster_that_can_grow_is_asked_for_a_gpu_which_two_halves_then_share(stack):
    half = endless(resources={"gpus_per_worker": 0.5}, training={"batch_size": 8})
    with pytest.raises(ApiError, match="the cluster has 2 CPUs and 0 GPUs"):
        stack.client.submit(half)
    stack["api"].restart(DROPWORKS_CLUSTER_CAN_GROW="true")
    first, second, third = (stack.client.submit(half) for _ in range(3))
    stack.until(lambda: "waiting for nodes" in first.get().status_reason)
    later = stack.client.submit(small(resources={"workers": 2}))
    assert stack.ended(later).status == "succeeded"
    # A pending placement group is what an autoscaler acts on.
    [wanted] = stack.until(lambda: stack.listed("placement_groups", state="PENDING"))
    assert wanted["bundles"][0]["unit_resources"]["GPU"] == 0.5

    stack["gpu-worker"].start(PYTHONPATH=str(Path(__file__).with_name("logical_gpu")))
    stack.until(stack["gpu-worker"].is_healthy)
    for handle in (first, second):
        stack.trains(handle)
        assert stack.runner_of(handle)[1] in stack["gpu-worker"].processes()
    assert third.get().status_reason == "waiting for 1 CPU and 0.5 GPUs to come free"
    first.cancel()
    assert stack.trains(third).attempt == 1


def test_a_request_above_the_autoscalers_maximum_fails_after_one_job(stack):
    def runners():
        return {job["submission_id"] for job in stack.ray.get("/api/jobs/").json() if is_ours(job)}

    def is_ours(job):
        return (job["metadata"] or {}).get("job_name") == "runner: 5 workers with 1 CPU each"

    stack["api"].restart(DROPWORKS_CLUSTER_CAN_GROW="true")
    with at_most(stack, nodes=4):
        handles = [stack.client.submit(small(resources={"workers": 5})) for _ in range(3)]
        stack.until(lambda: len(runners()) > 1 or not handles[-1].get().status.active)
    for state in (handle.get() for handle in handles):
        assert state.status == "failed"
        assert "5 workers with 1 CPU each, which is more than" in state.status_reason
    assert len(runners()) == 1
