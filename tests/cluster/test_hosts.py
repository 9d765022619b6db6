"""A cluster of two hosts, each with its own name and network, that share a folder."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest

from dropworks.client import Client, ClientError
from tests.cluster import network
from tests.cluster.stack import LEASE_SECONDS, Container
from tests.support.programs import need
from tests.support.servers import DROPWORKS, small, until

pytestmark = pytest.mark.timeout(600)

TOKEN = "dw_the_token_of_the_tests"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The server and Ray's head are on the first host, and each host offers one core."""
    need(network.requirements())
    folder = tmp_path_factory.mktemp("hosts")
    with ExitStack() as stack:
        first, second = stack.enter_context(network.two_hosts(folder))
        # Ray's sockets lie below this folder, and a socket's path is limited to about 100 bytes.
        scratch = tempfile.mkdtemp(prefix="dw-", dir="/tmp")
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        url = f"http://{first.address}:8470"
        environment = {k: v for k, v in os.environ.items() if "proxy" not in k.lower()} | {
            "DROPWORKS_HOME": str(folder / "home"),
            "DROPWORKS_TOKEN": TOKEN,
            "DROPWORKS_RAY_TOKEN": "the_token_of_ray",
            "DROPWORKS_RAY_ADDRESS": f"http://{first.address}:8265",
            "DROPWORKS_LEASE_SECONDS": str(2 * LEASE_SECONDS),
            "RAY_health_check_period_ms": "500",
            "RAY_health_check_timeout_ms": "4000",
            "RAY_health_check_failure_threshold": "3",
            "TMPDIR": scratch,
        }

        def start(host, name, *command):
            own = environment | {"RAY_TMPDIR": f"{scratch}/{host.name}"}
            container = Container(host.command(*command), own, None, folder / f"{name}.log")
            stack.callback(container.kill)
            container.start()
            return container

        node = sys.executable, "-m", "dropworks_service.cluster.node", "--cpus", 1, "--host"
        start(first, "head", *node, first.address)
        server = start(first, "server", DROPWORKS, "serve", "--host", first.address)
        stack.enter_context(first.network())
        client = stack.enter_context(Client(url, TOKEN, patience=120))
        until(lambda: nodes(client) == 1, pause=0.2)
        worker = start(second, "worker", *node, second.address, "--join", f"{first.address}:6379")
        until(lambda: nodes(client) == 2, pause=0.2)
        yield SimpleNamespace(
            client=client, second=second, server=server, worker=worker, environment=environment
        )


def nodes(client):
    with suppress(ClientError):
        return int(client.queue().cluster.split()[-2])


def test_workers_on_two_hosts_train_together_and_outlast_a_partition(cluster):
    client, worker = cluster.client, cluster.worker
    handle = client.submit(small(resources={"workers": 2}, training={"epochs": 30}))

    def first_epoch():
        assert "was lost" not in (log := cluster.server.log.read_text()), log
        return handle.metrics()

    # At this rate the run would take minutes, so it can't end before the partition begins.
    with cluster.second.throttled("50mbit"):
        until(first_epoch, timeout=240)
        cluster.second.cable("down")
    until(lambda: "waiting for nodes" in (handle.get().status_reason or ""))
    cluster.second.cable("up")

    def ended():
        if worker.process.poll() is not None:  # Ray ends a node that it has given up on
            worker.start()
        return not (state := handle.get()).status.active and state

    state = until(ended, timeout=240, pause=0.2)
    assert (state.status, state.attempt) == ("succeeded", 2)
    assert [each.epoch for each in handle.metrics()] == list(range(1, 31))
    assert state.summary.test_error < 0.1


def test_a_command_on_the_second_host_is_sent_to_the_server_on_the_first(cluster):
    def queue(**variables):
        command = cluster.second.command(DROPWORKS, "queue")
        environment = cluster.environment | variables
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    refused, url = queue(), cluster.client.transport.url
    assert refused.returncode != 0
    assert "alder" in refused.stderr
    assert f"DROPWORKS_URL={url}" in refused.stderr
    assert queue(DROPWORKS_URL=url).returncode == 0
