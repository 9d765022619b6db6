"""The embedded Ray, in a child process that ends when the server does.

Ray's processes die with the thread that started them, and `ray.init` takes over SIGTERM, so Ray
is not started in the server's own process.
"""

import json
import logging
import os
import select
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

from dropworks_service.credentials import kept_from_jobs
from dropworks_service.errors import StartupError
from dropworks_service.ray.private import private_ray
from dropworks_service.ray.processes import Descendants, is_alive

logger = logging.getLogger(__name__)

_VITAL = {"gcs_server", "raylet"}


class EmbeddedRay:
    """Starts at once. `wait` returns the dashboard's URL when Ray is up."""

    def __init__(self, home: Path, cpus: int | None, gpus: int | None) -> None:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._log = home / "ray.log"
        self._scratch: str | None = None
        environment = {k: v for k, v in os.environ.items() if not kept_from_jobs(k)}
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", __name__, json.dumps([cpus, gpus])],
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
        url, self._scratch, notices = json.loads(line)
        for notice in notices:
            logger.warning("%s", notice)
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


def _run_ray(cpus: int | None, gpus: int | None) -> None:
    """Run Ray until the parent goes, which closes our input, or until a part of Ray dies."""
    ready = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    descendants = Descendants(os.getpid())
    notices: list[str] = []
    try:
        with private_ray(Path.cwd(), cpus=cpus, gpus=gpus, notify=notices.append) as url:
            children = psutil.Process().children()
            vital = [p for p in children if p.name() in _VITAL]
            vital += [p for p in children if any("dashboard.py" in part for part in p.cmdline())]
            print(json.dumps([url, os.environ["RAY_TMPDIR"], notices]), file=ready, flush=True)
            while all(map(is_alive, vital)) and not select.select([sys.stdin], [], [], 1)[0]:
                pass
            descendants.note()
            descendants.kill()
            shutil.rmtree(os.environ["RAY_TMPDIR"], ignore_errors=True)
            os._exit(0)  # an orderly shutdown would wait for the processes that are gone
    finally:
        descendants.note()
        descendants.kill()


if __name__ == "__main__":
    _run_ray(*json.loads(sys.argv[1]))
