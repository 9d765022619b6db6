import pytest

from tests.cluster import compose
from tests.cluster.stack import LEASE_SECONDS, Stack, programs
from tests.support.programs import need


@pytest.fixture
def services():
    need({"Docker Compose": compose.program()})
    return compose.services


@pytest.fixture(scope="package")
def shared_stack(tmp_path_factory):
    need(programs(s3=True))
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
