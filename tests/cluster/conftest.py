import os

import pytest

from tests.cluster import compose
from tests.cluster.stack import LEASE_SECONDS, Stack, missing_programs


def _need(missing):
    if missing:
        assert "CI" not in os.environ, f"CI must install {missing}"
        pytest.skip(f"Not installed: {', '.join(missing)}")


@pytest.fixture
def services():
    _need([] if compose.program() else ["Docker Compose"])
    return compose.services


@pytest.fixture(scope="package")
def shared_stack(tmp_path_factory):
    _need(missing_programs(s3=True))
    with Stack(tmp_path_factory.mktemp("stack"), s3=True, lease_seconds=LEASE_SECONDS) as stack:
        yield stack


@pytest.fixture
def stack(shared_stack):
    """A whole cluster, on PostgreSQL and S3, with an empty queue."""
    for extra in ("gpu-worker", "second-api"):
        shared_stack[extra].kill()
    if shared_stack["api"].variables:
        shared_stack["api"].restart()
    shared_stack.heal()
    for entry in shared_stack.client.queue().items:
        shared_stack.client.experiment(entry.id).cancel()
    shared_stack.until(lambda: not shared_stack.client.queue().items)
    return shared_stack
