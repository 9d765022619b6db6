"""The services of docker-compose.yml, each with its own command and variables, as processes.

Only addresses and folders are replaced, so that all stays on loopback. PostgreSQL is the
machine's own. The head, two CPU workers of one core each and one API run from the start.
"""

import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil
import psycopg

from dropworks.client import Client
from dropworks_service.ray.processes import Descendants
from tests.cluster import compose
from tests.support import postgresql
from tests.support.balancer import Balancer
from tests.support.s3 import S3
from tests.support.servers import free_port, until

LEASE_SECONDS = 5
"""For tests, whose outages have to outlast a lease."""
_REPLICAS = {"cpu-worker": ["cpu-worker", "second-cpu-worker"], "api": ["api", "second-api"]}
# By default Ray takes 20 s to call a node dead.
_QUICK_RAY = {
    "RAY_health_check_initial_delay_ms": "1000",
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_failure_threshold": "3",
}


def programs(*, s3):
    return {
        "PostgreSQL": postgresql.programs(),
        "Docker Compose": compose.program(),
        "SeaweedFS": shutil.which("weed") or not s3,
        "curl": shutil.which("curl"),
    }


class Container:
    """A process that takes all of its descendants with it, as a container would."""

    def __init__(self, command, environment, health, log):
        self.command, self.environment, self.health, self.log = command, environment, health, log
        self.process, self.variables = None, {}

    def start(self, **variables):
        self.variables = variables
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                env=self.environment | variables,
                cwd=self.log.parent,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def kill(self):
        if self.process and self.process.poll() is None:
            descendants = Descendants(self.process.pid)
            descendants.note()
            self.process.kill()
            descendants.kill()
            self.process.wait()
        self.process = None

    def is_healthy(self):
        direct = os.environ | {"no_proxy": "*"}
        return subprocess.run(self.health, env=direct, capture_output=True).returncode == 0

    def restart(self, **variables):
        if self.process:
            self.process.terminate()
            assert self.process.wait(60) == 0
        self.start(**variables)
        until(self.is_healthy, pause=0.2)

    def processes(self):
        with suppress(psutil.Error):
            return psutil.Process(self.process.pid).children(True) if self.process else []
        return []


class Stack(ExitStack):
    """Settings go to the API, by their names in lower case and without the prefix."""

    def __init__(self, folder, *, s3, **settings):
        super().__init__()
        self.folder, self._on_s3 = Path(folder), s3
        self._settings = {f"DROPWORKS_{key.upper()}": str(value) for key, value in settings.items()}
        self.token, self.ray_token = secrets.token_hex(24), secrets.token_hex(24)
        self.password = f"p@ss/{secrets.token_hex(8)}"
        self.ports = {name: free_port() for name in ("gcs", "dashboard", "api", "second-api")}
        self.containers = {}

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def _start(self):
        # Ray's sockets lie below this folder, and a socket's path is limited to about 100 bytes.
        self._scratch = tempfile.mkdtemp(prefix="dw-", dir="/tmp")
        self.callback(shutil.rmtree, self._scratch, ignore_errors=True)
        self.postgres = self.enter_context(postgresql.PostgreSQL())
        self.s3 = self.enter_context(S3(self.folder / "s3")) if self._on_s3 else None
        self._balancer = self.enter_context(Balancer([self.ports["api"], self.ports["second-api"]]))
        services = self._services()
        database = services.pop("postgres")["environment"]
        user, name = database["POSTGRES_USER"], database["POSTGRES_DB"]
        with psycopg.connect(self.postgres.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE USER {user}")
            connection.execute(f"CREATE DATABASE {name} OWNER {user}")
        self.database_url = self.postgres.url(name)
        for kind, service in services.items():
            for name in _REPLICAS.get(kind, [kind]):
                self.containers[name] = self._container(name, service)
                self.callback(self[name].kill)

        url = f"http://127.0.0.1:{self._balancer.port}"
        self.client = self.enter_context(Client(url, self.token, patience=120))
        self.ray = httpx.Client(
            base_url=f"http://127.0.0.1:{self.ports['dashboard']}",
            headers={"Authorization": f"Bearer {self.ray_token}"},
            trust_env=False,
        )
        self.enter_context(self.ray)
        self.heal()

    def __getitem__(self, name):
        return self.containers[name]

    def _services(self):
        variables = {"CPU_WORKER_CPUS": "1", "GPU_WORKER_CPUS": "4", "GPU_WORKER_GPUS": "1"}
        if self.s3:
            variables |= {"DROPWORKS_STORAGE": self.s3.location("stack"), **self.s3.credentials}
        return compose.services(
            POSTGRES_PASSWORD=self.password,
            DROPWORKS_TOKEN=self.token,
            DROPWORKS_RAY_TOKEN=self.ray_token,
            **variables,
        )

    def _container(self, name, service):
        ports, health_port = self.ports, free_port()
        here = {
            "0.0.0.0": "127.0.0.1",
            "/var/lib/dropworks": str(self.folder),
            "postgres:5432": f"127.0.0.1:{self.postgres.port}",
            "ray-head:6379": f"127.0.0.1:{ports['gcs']}",
            "ray-head:8265": f"127.0.0.1:{ports['dashboard']}",
            "api:8470": f"127.0.0.1:{self._balancer.port}",
            "8470": str(ports.get(name)),
            "8265": str(ports["dashboard"]),
            "52365": str(health_port),
        }
        pattern = "|".join(rf"(?<!\w){re.escape(old)}(?!\w)" for old in here)

        def local(text):
            return re.sub(pattern, lambda found: here[found[0]], text)

        command = [*map(local, service["command"])]
        environment = {k: v for k, v in os.environ.items() if not k.startswith("DROPWORKS_")}
        environment |= {key: local(value) for key, value in service["environment"].items()}
        environment |= {
            "DROPWORKS_HOME": str(self.folder / name),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "TMPDIR": self._scratch,
        }
        if name.endswith("api"):
            environment |= self._settings
        else:  # each container has all ports to itself, and processes don't
            command += [f"--health-port={health_port}", f"--port={ports['gcs']}"]
            command += [f"--dashboard-port={ports['dashboard']}"]
            environment |= {"RAY_TMPDIR": self._scratch, **_QUICK_RAY}
        health = [*map(local, service["healthcheck"]["test"][1:])]
        return Container(command, environment, health, self.folder / f"{name}.log")

    def heal(self):
        """Start what is down, and wait until the API sees the whole cluster."""
        if self.postgres.process.poll() is not None:
            self.postgres.start()
        needed = [self[name] for name in ("ray-head", *_REPLICAS["cpu-worker"], "api")]
        for container in needed:
            if container.process is None:
                container.start()
        for container in needed:
            self.until(container.is_healthy)
        self.until(lambda: self.client.queue().cluster == "2 CPUs and 0 GPUs on 3 nodes")

    def until(self, condition, timeout=240, pause=0.2):
        """Wait, and meanwhile restart what ends by itself, as `restart: unless-stopped` does."""

        def look():
            for container in self.containers.values():
                if container.process and container.process.poll() is not None:
                    container.start(**container.variables)
            return condition()

        return until(look, timeout, pause)

    def health(self):
        answer = httpx.get(f"{self.client.transport.url}/healthz", trust_env=False, timeout=30)
        return answer.status_code, answer.json()

    def files_of(self, experiment_id):
        """What the storage holds of an experiment, without the random parts of the names."""
        folder = f"experiments/{experiment_id}"
        if self.s3:
            names = self.s3.names(f"stack/{folder}")
        else:
            names = [p.name for p in (self.folder / "storage" / folder).rglob("*") if p.is_file()]
        return sorted(name.partition("-")[0] for name in names)

    def sql(self, query, *arguments):
        with psycopg.connect(self.database_url) as connection:
            return connection.execute(query, arguments).fetchall()

    def listed(self, kind, **only):
        """What Ray's state API has of actors, placement groups and so on."""
        answer = self.ray.get(
            f"/api/v0/{kind}", params={"limit": 10000, "detail": 1}
        ).raise_for_status()
        found = answer.json()["data"]["result"]["result"]
        return [each for each in found if only.items() <= each.items()]

    def runner(self, runner_id):
        """The process of a runner's Job, then those of its workers."""
        job = self.ray.get(f"/api/jobs/{runner_id}").json()
        workers = self.listed("actors", job_id=job["job_id"], class_name="RayTrainWorker")
        pids = [job["driver_info"]["pid"], *(each["pid"] for each in workers if each["pid"])]
        ours = {p.pid: p for container in self.containers.values() for p in container.processes()}
        return [ours[int(pid)] for pid in pids]

    def runner_of(self, handle):
        return self.runner(
            *self.sql("SELECT runner_id FROM experiments WHERE id = %s", handle.id)[0]
        )

    def trains(self, handle, steps=1):
        """Wait until an experiment has taken some more steps, and return its state."""
        goal = handle.get().step + steps

        def advanced():
            state = handle.get()
            assert state.status.active, f"{state.status}: {state.status_reason}"
            return state.status == "running" and state.step >= goal and state

        return self.until(advanced)

    def ended(self, handle):
        return self.until(lambda: not (state := handle.get()).status.active and state)
