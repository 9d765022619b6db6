"""Starts the embedded Ray again when it dies."""

import logging
import threading
import time
from contextlib import suppress
from typing import Self

import httpx

from dropworks_service.errors import StartupError
from dropworks_service.ray.api import RayApi
from dropworks_service.ray.embedded import EmbeddedRay
from dropworks_service.service import Service

logger = logging.getLogger(__name__)


class Supervisor:
    """Keeps an embedded Ray running, and `service.ray` pointing at it."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="ray", daemon=True)
        self._ray = self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        if self._thread.is_alive():
            self._thread.join()
        self._ray.stop()

    def wait(self) -> None:
        self._connect()
        self._thread.start()

    def _start(self) -> EmbeddedRay:
        settings = self._service.settings
        return EmbeddedRay(settings.ray_home, settings.cpus, settings.gpus)

    def _connect(self) -> None:
        ray = RayApi(self._ray.wait(), self._service.settings.dashboard_token())
        for _ in range(100):  # the dashboard listens a moment before it knows the nodes
            with suppress(httpx.HTTPError):
                ray.nodes()
                break
            time.sleep(0.1)
        self._service.ray = ray

    def _watch(self) -> None:
        while not self._done.wait(2):
            if not self._ray.is_alive():
                logger.warning("The embedded Ray has died, and is started again")
                self._service.ray = None
                self._ray.stop()
                self._ray = self._start()
                try:
                    self._connect()
                except StartupError as error:
                    logger.error("%s", error)
