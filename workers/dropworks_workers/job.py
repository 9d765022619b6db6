"""What all of the service's Ray Jobs share: their configuration, their connection and their end."""

import os
import sys
import time
from typing import NoReturn

from dropworks.client.transport import Transport
from dropworks.protocol import JOB_VARIABLE, WORKER_API, JobConfig, RetireRequest, token_key
from dropworks.schemas import Status
from dropworks.storage import Storage

PATIENCE_SECONDS = 24 * 3600.0
"""How long a Job retries a request while the server is down."""


def job_config() -> JobConfig:
    return JobConfig.model_validate_json(os.environ[JOB_VARIABLE])


def connect(config: JobConfig) -> Transport:
    token = Storage(config.storage).read(token_key(config.id)).decode()
    return Transport(config.url + WORKER_API, token, PATIENCE_SECONDS, known_address=True)


def ask_to_retire(server: Transport, fault: str | None = None, *, too_large: bool = False) -> None:
    """Have the dispatcher stop this Job."""
    request = RetireRequest(fault=fault, too_large=too_large)
    server.request("POST", "/retire", json=request.model_dump())


def end_as(server: Transport, status: Status) -> NoReturn:
    """End this Job so that the dashboard shows it as succeeded, failed or stopped."""
    if status not in (Status.SUCCEEDED, Status.FAILED):
        ask_to_retire(server)
        time.sleep(600)  # Only Ray can mark a Job as stopped, so wait for the dispatcher to ask it.
    sys.exit(status != Status.SUCCEEDED)
