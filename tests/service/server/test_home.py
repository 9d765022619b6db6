"""A home that several hosts share. The hosts of tests/cluster/test_hosts.py are real ones."""

import os
import signal
import time
from contextlib import contextmanager

import pytest

from dropworks.client import Client, Unreachable
from dropworks_service.errors import StartupError
from dropworks_service.server import running
from dropworks_service.settings import ServerSettings
from tests.support.homes import without_ray


@pytest.fixture
def host(monkeypatch, tmp_path):
    monkeypatch.setenv("DROPWORKS_HOME", str(tmp_path))

    @contextmanager
    def host(name, *, sees_locks=True):
        with monkeypatch.context() as patch:
            patch.setattr("socket.gethostname", lambda: name)
            if not sees_locks:
                patch.setattr("fcntl.flock", lambda *_: None)
            yield

    return host


def command(**settings):
    with running(ServerSettings(**settings), trains=False) as service:
        return Client(service.url, service.settings.admin_token()).queue()


def test_a_second_host_is_sent_to_the_server_until_that_has_crashed(host, tmp_path, monkeypatch):
    with without_ray(tmp_path) as server:
        tunnel = f"ssh -L {server.port}:127.0.0.1:{server.port} {os.uname().nodename}"
        directions = f"{tunnel}`, set DROPWORKS_URL={server.url} and set DROPWORKS_TOKEN"
        with host("birch"), monkeypatch.context() as patch:
            patch.setattr("sqlite3.dbapi2.connect", None)
            with pytest.raises(StartupError, match=directions):
                command()
            with pytest.raises(Unreachable, match=directions):
                Client(patience=0).queue()
            assert Client(server.url, server.token).queue().waiting == 0
        with host("birch", sees_locks=False), pytest.raises(StartupError, match=directions):
            command()

        server.process.send_signal(signal.SIGSTOP)
        try:
            [file] = (tmp_path / "servers").iterdir()
            os.waitpid(server.process.pid, os.WUNTRACED)
            os.utime(file, (0, 0))
            with host("birch"), pytest.raises(StartupError, match=directions):
                command()
        finally:
            server.stop(signal.SIGKILL)

    os.utime(file, (time.time() - 29.5,) * 2)
    with host("birch"):
        assert command().waiting == 0


def test_commands_share_the_database_on_one_host_and_take_turns_across_hosts(host):
    with host("alder"), running(ServerSettings(), trains=False):
        assert command().waiting == 0
        with host("birch"), pytest.raises(StartupError, match="A command on alder has"):
            command()
    with host("birch"):
        assert command().waiting == 0


def test_hosts_share_a_home_whose_database_is_postgresql(host, postgres):
    url = postgres.new_database()
    with host("alder"), running(ServerSettings(database_url=url), trains=False), host("birch"):
        assert command(database_url=url).waiting == 0
