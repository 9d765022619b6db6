"""The embedded Ray, in a child process that ends when the server does.

Ray's processes die with the thread that started them, and `ray.init` takes over SIGTERM, so the
server keeps it at arm's length.
"""

import json
import os
import select
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import psutil

from dropworks_service.cluster.capacity import Node
from dropworks_service.cluster.private import private_ray
from dropworks_service.errors import StartupError
from dropworks_service.settings import kept_from_jobs

_VITAL = {"gcs_server", "raylet"}


class Descendants:
    """The processes that one process has started. Some of Ray's outlive it by a minute."""

    def __init__(self, pid: int) -> None:
        self._root = psutil.Process(pid)
        self._known: set[psutil.Process] = set()

    def note(self) -> None:
        with suppress(psutil.Error):
            self._known.update(self._root.children(recursive=True))
        self._known = set(filter(_is_alive, self._known))

    def kill(self) -> None:
        for process in list(self._known):
            with suppress(psutil.Error):
                self._known.update(process.children(recursive=True))
        for process in self._known:
            with suppress(psutil.Error):
                process.kill()


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


class EmbeddedRay:
    """Starts at once. `wait` returns the dashboard's URL when Ray is up."""

    def __init__(
        self, home: Path, *, nodes: Sequence[Node] = (), dashboard_port: int | None = None
    ) -> None:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._log = home / "ray.log"
        self._scratch: str | None = None
        options = json.dumps({"nodes": [asdict(node) for node in nodes], "port": dashboard_port})
        environment = {k: v for k, v in os.environ.items() if not kept_from_jobs(k)}
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", __name__, options],
                cwd=home,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,  # so that Ctrl-C reaches the server only
            )
        self._descendants = Descendants(self.process.pid)

    def wait(self) -> str:
        assert self.process.stdout
        while not select.select([self.process.stdout], [], [], 0.5)[0] and self.is_alive():
            pass
        if not self.is_alive() or not (line := self.process.stdout.readline()):
            last = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise StartupError(f"Ray did not start: {last} (see {self._log})")
        url, self._scratch = json.loads(line)
        return str(url)

    def is_alive(self) -> bool:
        self._descendants.note()
        return self.process.poll() is None

    def stop(self) -> None:
        """End it at once: Ray keeps nothing that a restart could use."""
        self._descendants.note()
        self.process.kill()
        self._descendants.kill()
        self.process.wait()
        for pipe in filter(None, (self.process.stdin, self.process.stdout)):
            pipe.close()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)


def _own_ray(nodes: list[dict[str, int]], port: int | None) -> None:
    """Run Ray until the parent goes, which closes our input, or until a part of Ray dies."""
    ready = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    descendants = Descendants(os.getpid())
    try:
        with private_ray(Path.cwd(), nodes=[Node(**n) for n in nodes], dashboard_port=port) as ray:
            children = psutil.Process().children()
            # Further nodes may be lost. Without its head, the cluster has to start again.
            vital = [min((p for p in children if p.name() == name), key=_birth) for name in _VITAL]
            vital += [p for p in children if any("dashboard.py" in part for part in p.cmdline())]
            print(json.dumps([ray.dashboard_url, os.environ["RAY_TMPDIR"]]), file=ready, flush=True)
            while all(map(_is_alive, vital)) and not select.select([sys.stdin], [], [], 1)[0]:
                pass
            descendants.note()
            descendants.kill()
            shutil.rmtree(os.environ["RAY_TMPDIR"], ignore_errors=True)
            os._exit(0)  # an orderly shutdown would wait for the processes that are gone
    finally:
        descendants.note()
        descendants.kill()


def _birth(process: psutil.Process) -> float:
    return float(process.create_time())


if __name__ == "__main__":
    _own_ray(**json.loads(sys.argv[1]))
