"""What a deployment refuses or says before anything trains. None of this starts Ray."""

import os
import subprocess
import sys

import pytest
from pydantic import ValidationError
from sqlalchemy import update

from dropworks.client import ApiError
from dropworks.protocol import Shape
from dropworks_service.database.tables import JobRow
from dropworks_service.queue import cluster, jobs
from dropworks_service.queue.capacity import Capacity, Node
from dropworks_service.settings import ServerSettings
from tests.support.servers import small


def test_credentials_in_the_storages_address_are_refused_unseen():
    with pytest.raises(ValidationError, match="AWS_SECRET_ACCESS_KEY") as refusal:
        ServerSettings(storage="s3://key:hunter/2@bucket/runs")
    assert "hunter" not in str(refusal.value)
    assert ServerSettings(storage="s3://bucket/me@work?endpoint_override=127.0.0.1:9000")


def test_a_node_does_not_start_without_a_token():
    command = [sys.executable, "-m", "dropworks_service.cluster.node"]
    environment = os.environ | {"DROPWORKS_RAY_TOKEN": ""}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert "Set DROPWORKS_RAY_TOKEN" in done.stderr


def test_a_head_that_its_workers_have_yet_to_join_is_an_outage_and_no_refusal(database, client):
    with database.write() as connection:
        cluster.saw_ray(connection, Capacity((Node(0, 0),)), "head", "http://127.0.0.1:8265")
    with pytest.raises(ApiError, match="Try again") as refusal:
        client.submit(small())
    assert refusal.value.status == 503


def test_a_runner_that_never_calls_in_is_explained(database, client):
    handle = client.submit(small())
    with database.write() as connection:
        cluster.saw_ray(connection, Capacity((Node(4, 0),)), "head", "http://127.0.0.1:8265")
        jobs.add(connection, "runner", shape=Shape(workers=1, cpus=1, gpus=0))
    assert handle.get().status_reason == "waiting for its runner to start"
    with database.write() as connection:
        connection.execute(update(JobRow).values(created_at=JobRow.created_at - 60))
    assert "DROPWORKS_WORKER_URL" in handle.get().status_reason
