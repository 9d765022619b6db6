"""docker-compose.yml, as Compose itself reads it."""

import json
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]


@cache
def program():
    if shutil.which("docker-compose"):
        return ["docker-compose"]
    probe = ["docker", "compose", "version"]
    if shutil.which("docker") and subprocess.run(probe, capture_output=True).returncode == 0:
        return probe[:2]
    return None


def services(**variables):
    """The services, with these variables laid over .env.example. Needs no Docker engine."""
    command = [*program(), "--env-file", ".env.example", "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(Path.home()), **variables}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise ValueError(done.stderr)
    return json.loads(done.stdout)["services"]
