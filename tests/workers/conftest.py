"""Jobs as threads of this process, which reach a real server through a proxy."""

from urllib.parse import urlsplit

import pytest

from dropworks.protocol import JobConfig, Shape, token_key
from dropworks_service.queue import jobs
from tests.support.proxy import Proxy


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/test.db"


@pytest.fixture
def proxy(service):
    with Proxy(urlsplit(service.url).port) as proxy:
        yield proxy


@pytest.fixture
def new_job(service, proxy, tmp_path):
    def new_job(kind, *, work=None, shape=None):
        with service.database.write() as connection:
            job, token = jobs.add(connection, kind, work=work, shape=shape)
        service.storage.write(token_key(job.id), token.encode())
        return JobConfig(
            id=job.id,
            url=proxy.url,
            storage=service.storage.location,
            data_dir=str(tmp_path / "data"),
            shape=shape,
            stall_seconds=600,
        )

    return new_job


@pytest.fixture
def config(new_job, monkeypatch):
    monkeypatch.setattr("dropworks_service.api.workers._LONG_POLL_SECONDS", 0.05)
    return new_job("runner", shape=Shape(workers=1, cpus=1, gpus=0))
