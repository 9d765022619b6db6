"""Real `dropworks serve` processes, and what tests need to steer them."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from dropworks.client import Client
from dropworks.nested import merged
from dropworks_service.credentials import ray_token_file

DROPWORKS = str(Path(sys.executable).with_name("dropworks"))


def small(**changes):
    """A spec that trains in a blink, on the one shape that keeps the shared runners warm."""
    spec = {
        "dataset": {"name": "digits"},
        "model": {"name": "mlp"},
        "training": {"epochs": 2},
        "resources": {"cpus_per_worker": 1},
    }
    return merged(spec, changes)


def endless(**changes):
    return merged(small(training={"epochs": 100_000}), changes)


def until(condition, timeout=120, pause=0.05):
    """Wait for a condition, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return value


def log_of(handle):
    return "\n".join(line.text for line in handle.logs())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def addresses(processes):
    """Both ends of each socket that these processes hold."""
    found = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            for each in process.net_connections():
                found.update(end.ip for end in (each.laddr, each.raddr) if end)
    return {address.removeprefix("::ffff:") for address in found}


class Server:
    """Settings are given by their names in lower case, without the prefix."""

    def __init__(self, home, **settings):
        self.home, self.port = Path(home), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = self.home / "server.log"
        self.home.mkdir(exist_ok=True)
        (self.home / "data").mkdir(exist_ok=True)
        settings = {"home": home, "cpus": 2, "token": "dw_the_token_of_the_tests"} | settings
        self.token = settings["token"]
        self.environment = os.environ | {
            f"DROPWORKS_{name.upper()}": str(value) for name, value in settings.items()
        }
        self.client = Client(self.url, self.token, patience=60)
        headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        with self.log.open("ab") as log:
            command = [DROPWORKS, "serve", "--port", str(self.port)]
            self.process = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)
        until(self._answers)
        return self

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(httpx.TransportError):
            return self.http.get("/healthz")

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(90)

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def ray_job(self, handle, part=""):
        """What Ray has of the Job behind a link. Empty at first: the link comes sooner."""
        dashboard, _, job = handle.get().links.dashboard.partition("/#/jobs/")
        if not job:
            return {}
        headers = {"Authorization": f"Bearer {ray_token_file(self.home / 'ray').read_text()}"}
        answer = httpx.get(f"{dashboard}/api/jobs/{job}{part}", headers=headers, timeout=60)
        return {} if answer.status_code == 404 else answer.raise_for_status().json()

    def until_job_is(self, handle, status):
        until(lambda: self.ray_job(handle).get("status") == status, pause=0.2)

    def command(self, *arguments, **options):
        """Run `dropworks` on this server's home."""
        command = [DROPWORKS, *map(str, arguments)]
        return subprocess.run(
            command, env=self.environment, capture_output=True, text=True, timeout=240, **options
        )
