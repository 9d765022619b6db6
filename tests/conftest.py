import os
from pathlib import Path

import httpx
import pytest
from hypothesis import settings as hypothesis_settings

from dropworks.client import Client
from dropworks_service.database.engine import Database
from dropworks_service.database.migration import migrate
from dropworks_service.queue import cluster
from dropworks_service.queue.capacity import Capacity, Node
from dropworks_service.server import running
from dropworks_service.settings import ServerSettings
from tests.support import postgresql
from tests.support.programs import need
from tests.support.servers import Server

TESTS = Path(__file__).parent

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark what needs a cluster, a browser or PostgreSQL, before `-m` selects by the mark."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if (
            item.path.parent in (TESTS / "cluster", TESTS / "browser")
            or "postgres" in item.fixturenames
            or parameters.get("database_url") == "postgresql"
        ):
            item.add_marker(pytest.mark.integration)


@pytest.fixture(scope="session", autouse=True)
def _apart_from_the_users_own(tmp_path_factory):
    for name in [name for name in os.environ if name.startswith("DROPWORKS_")]:
        del os.environ[name]
    os.environ["DROPWORKS_HOME"] = str(tmp_path_factory.mktemp("home"))
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    # On a busy machine, a runner's threads would spend its CPU time spinning on each other.
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), allow_plugins=True) as server:
        yield server


@pytest.fixture
def server(shared_server):
    """`dropworks serve` with an embedded Ray of two CPUs. A test finds its queue empty."""
    yield shared_server
    client = shared_server.client
    for entry in client.queue().items:
        shared_server.http.post(f"/api/v1/sweeps/{entry.sweep_id}/cancel")
        shared_server.http.post(f"/api/v1/experiments/{entry.id}/cancel")


@pytest.fixture(scope="session")
def postgres():
    need({"PostgreSQL": postgresql.programs()})
    with postgresql.PostgreSQL() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/test.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def database(database_url):
    """An empty, migrated database that has seen a Ray of four CPUs, on each engine."""
    database = Database(database_url)
    migrate(database)
    with database.write() as connection:
        cluster.saw_ray(connection, Capacity((Node(4, 0),)), "head", "http://127.0.0.1:8265")
    yield database
    database.close()


@pytest.fixture
def service(database, database_url, tmp_path):
    """The API over `database`, in this process, with no Ray: what is submitted stays queued."""
    settings = ServerSettings(home=tmp_path / "home", database_url=database_url)
    with running(settings, trains=False) as service:
        yield service


@pytest.fixture
def client(service):
    with Client(service.url, service.settings.admin_token(), patience=0) as client:
        yield client


@pytest.fixture
def http(service):
    headers = {"Authorization": f"Bearer {service.settings.admin_token()}"}
    with httpx.Client(base_url=f"{service.url}/api/v1", headers=headers, verify=False) as http:
        yield http
