"""A token goes to the home's server while that lives, and never to the next owner of its port."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from dropworks.client import Client, ClientError, Unreachable
from tests.support.homes import without_ray
from tests.support.servers import small, until


@contextmanager
def newcomer(port):
    """Another program on the port. It gives the Authorization headers that it was sent."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers["Authorization"])
            self.send_error(404)

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield heard
        server.shutdown()


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("DROPWORKS_HOME", str(tmp_path))
    (tmp_path / "token").write_text("dw_the_token_of_the_tests")
    with without_ray(tmp_path, cluster_can_grow=True) as server:
        yield server


def test_no_client_or_command_sends_the_token_after_a_crash(server, monkeypatch, tmp_path):
    monkeypatch.setattr("dropworks.client.client.DEFAULT_PORT", server.port)
    by_name = server.url.replace("127.0.0.1", "localhost")
    ways = [(None, None), (None, server.token), (by_name, None), (server.url, server.token)]
    earlier = [Client(*way, patience=0) for way in ways]
    for client in earlier:
        assert client.queue().waiting == 0
    server.stop(signal.SIGKILL)

    with newcomer(server.port) as heard:
        for client in [*earlier, *(Client(*way, patience=0) for way in ways)]:
            with suppress(ClientError):
                client.queue()
            assert heard == []
        assert server.command("queue").returncode == 0  # It has DROPWORKS_TOKEN.
        assert heard == []
        with pytest.raises(Unreachable, match=f"No server runs on {tmp_path}"):
            Client(patience=0).queue()
        with suppress(ClientError):
            Client(server.url, "dw_meant_for_the_newcomer", patience=0).queue()
        assert heard == ["Bearer dw_meant_for_the_newcomer"]


def test_a_follower_passes_the_newcomer_by_and_finds_the_restarted_server(server):
    client = Client(patience=120)
    handle = client.submit(small())
    events = client.transport.events(f"/api/v1/experiments/{handle.id}/events")
    next(events)
    server.stop(signal.SIGKILL)

    with newcomer(server.port) as heard, ThreadPoolExecutor() as pool:
        cancelled = pool.submit(lambda: next(data for _, data in events if '"cancelled"' in data))
        with without_ray(server.home) as restarted:
            restarted.client.experiment(handle.id).cancel()
            until(cancelled.done)
        assert heard == []
        assert handle.id in cancelled.result()
