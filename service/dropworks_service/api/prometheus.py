"""Prometheus metrics, and a log line for each request."""

import logging
import time
from collections.abc import Iterator

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dropworks.protocol import WORKER_API
from dropworks_service.database.engine import Database
from dropworks_service.database.tables import ExperimentRow, SweepRow
from dropworks_service.queue import cluster, jobs, states
from dropworks_service.queue.plan import Runner

logger = logging.getLogger("dropworks_service.requests")
router = APIRouter(tags=["operations"])

_RUNNER_STATES = ("starting", "idle", "busy", "blocked")


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def get_prometheus_metrics(request: Request) -> Response:
    """The queue, the runners and the requests' times, in Prometheus's text format."""
    return Response(generate_latest(request.app.state.registry), media_type=CONTENT_TYPE_LATEST)


class StoreCollector(Collector):
    """Gauges that are read from the database, so every server on it reports the same."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        with self._database.read() as connection:
            for table in (ExperimentRow, SweepRow):
                yield _gauge(table.__tablename__, "status", states.tally(connection, table))
            doing = [_state(runner) for runner in jobs.runners(connection)]
            seen = cluster.read(connection)
        yield _gauge("runners", "state", {state: doing.count(state) for state in _RUNNER_STATES})
        yield GaugeMetricFamily("dropworks_ray_up", "Whether Ray answers", seen.ray_is_up)
        writable = not seen.storage_fault and "blocked" not in doing
        yield GaugeMetricFamily("dropworks_storage_up", "Whether it can be written", writable)


def _state(runner: Runner) -> str:
    if runner.storage_fault:
        return "blocked"
    return "busy" if runner.busy else "idle" if runner.ready else "starting"


def _gauge(name: str, label: str, counts: dict[str, int]) -> Metric:
    family = GaugeMetricFamily(f"dropworks_{name}", f"{name} by {label}", labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family


class Timing:
    """Times each request up to its response's start. It logs no query, which may hold a login."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._seconds = Histogram(
            "dropworks_request_seconds",
            "Time to answer a request",
            ["handler", "status"],
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                seconds, status = time.perf_counter() - started, message["status"]
                method, path = scope["method"], scope["path"]
                handler = getattr(scope.get("endpoint"), "__name__", "none")
                self._seconds.labels(handler, status).observe(seconds)
                routine = status < 500 and (method == "GET" or path.startswith(WORKER_API))
                fields = {"method": method, "path": path, "status": status, "seconds": seconds}
                level = logging.DEBUG if routine or status == 503 else logging.INFO
                logger.log(level, "%s %a %d", method, path, status, extra={"fields": fields})
            await send(message)

        await self._app(scope, receive, timed)
