"""Which GPUs a node offers, on machines whose GPUs are made up."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import DROPWORKS, Server, small, until

pytestmark = pytest.mark.timeout(600)

OFFER = """
import json, os, sys
from dropworks_service.ray import gpus

children = []
sys.addaudithook(lambda event, details: event == "subprocess.Popen" and children.append(details[1]))
offer = gpus.offer_gpus(json.loads(sys.argv[1]))
assert "torch" not in sys.modules
probes = sum("gpu_fault" in str(command) for command in children)
print(json.dumps([offer.count, os.environ.get("CUDA_VISIBLE_DEVICES"), offer.notice, probes]))
"""


def with_gpus(gpus, environment):
    paths = [str(Path(__file__).with_name("logical_gpu")), os.environ.get("PYTHONPATH")]
    environment = {k: v for k, v in environment.items() if k != "CUDA_VISIBLE_DEVICES"}
    return environment | {"FAKE_GPUS": gpus, "PYTHONPATH": os.pathsep.join(filter(None, paths))}


def on_machine(gpus, *command, **variables):
    environment = with_gpus(gpus, os.environ) | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def offer(gpus, limit=None, **variables):
    command = sys.executable, "-c", OFFER, json.dumps(limit)
    return json.loads(on_machine(gpus, *command, **variables).stdout)


def test_a_machine_with_no_gpu_or_with_none_wanted_never_loads_torch():
    assert offer("") == offer("works", limit=0) == [0, None, None, 0]


def test_a_gpu_that_fails_is_hidden_from_ray_and_named():
    notice = "Using only GPU 1, since GPU 0 is unusable: torch crashed on it (status 139)"
    assert offer("crashes works") == [1, "1", notice, 2]


def test_the_limit_and_the_operators_own_choice_of_gpus_hold():
    assert offer("works works works", limit=1, CUDA_VISIBLE_DEVICES="2,1") == [1, "2", None, 2]


def test_a_server_hands_out_no_more_gpus_than_its_setting(tmp_path):
    server = Server(tmp_path, gpus=1)
    server.environment = with_gpus("works works", server.environment)
    with server:
        until(lambda: server.http.get("/healthz").is_success, timeout=300)
        assert "and 1 GPU " in until(lambda: server.client.queue().cluster)


def test_a_default_run_beside_an_old_card_trains_on_the_cpu_and_says_why(tmp_path):
    spec = tmp_path / "spec.json"
    spec.write_text(json.dumps(small()))
    done = on_machine("old", DROPWORKS, "run", spec, "--json", DROPWORKS_HOME=str(tmp_path))
    notice = "Training on the CPU, since GPU 0 is unusable: this card is old"
    assert notice in done.stderr.splitlines()
    assert json.loads(done.stdout)["status"] == "succeeded"
    id = json.loads(done.stdout)["id"]
    assert notice in on_machine("old", DROPWORKS, "logs", id, DROPWORKS_HOME=str(tmp_path)).stdout
    queue = on_machine("old", DROPWORKS, "queue", "--json", DROPWORKS_HOME=str(tmp_path))
    assert " and 0 GPUs " in json.loads(queue.stdout)["cluster"]
