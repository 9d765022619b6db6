"""A server for the occasion, where a program finds none."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dropworks.client import local
from dropworks.client.client import Client
from dropworks.client.transport import Unreachable
from dropworks.settings import Settings

_PROGRAM = "dropworks_service.cli.stand_in"


@contextmanager
def connect(*, trains: bool = False) -> Iterator[Client]:
    """A client of the server that is configured or running, or else of one in a child process.

    That one opens the history only, unless `trains` asks for Ray too. It ends when its input is
    closed, so it never outlives this process.
    """
    if _has_server(Settings()):
        with Client() as client:
            yield client
        return
    with subprocess.Popen(
        [sys.executable, "-P", "-m", _PROGRAM, json.dumps(trains)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,  # so that after Ctrl-C it is still there to pause the work
    ) as child:
        assert child.stdout
        started = json.loads(child.stdout.readline() or "{}")
        if "url" not in started:
            raise Unreachable(started.get("error", "The server ended while it was starting."))
        with Client(started["url"], started["token"], patience=10) as client:
            yield client


def _has_server(settings: Settings) -> bool:
    with suppress(Unreachable):
        return bool(settings.url or local.locate(settings, None, None))
    return False
