"""A runner is told whether its GPU was asked for. Only then is an unusable one a fault."""

import pytest

from dropworks.protocol import Shape
from dropworks.spec import ExperimentSpec
from dropworks_service import experiments
from dropworks_service.queue import cluster, jobs, leases
from dropworks_service.queue.capacity import Capacity, Node
from dropworks_service.settings import ServerSettings
from tests.support.servers import small


@pytest.mark.parametrize("asked", [None, 1])
def test_a_runner_is_told_the_gpus_as_they_were_asked_for(database, asked):
    spec = ExperimentSpec.parse(small(resources={"gpus_per_worker": asked}))
    with database.write() as connection:
        cluster.saw_ray(connection, Capacity((Node(4, 1),)), "head", "http://127.0.0.1:8265")
        row = experiments.submit(connection, spec, "admin", can_grow=False)
        runner, _ = jobs.add(connection, "runner", shape=Shape(workers=1, cpus=1, gpus=1))
        assignment = leases.claim(connection, runner, ServerSettings())
    assert row.spec["resources"]["gpus_per_worker"] == 1
    assert assignment.spec["resources"]["gpus_per_worker"] == asked
