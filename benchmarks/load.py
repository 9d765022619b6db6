"""The server under load: its memory, and how long a runner's report waits at worst.

There is no Ray. A thread stands in for a runner and reports 20 times a second, and the sweeps'
results are written straight to the database between the steps that are timed.
"""

import asyncio
import multiprocessing
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count
from pathlib import Path

import httpx
import psutil

from benchmarks.timing import report
from dropworks.client import Client, SweepHandle
from dropworks.protocol import WORKER_API, Shape
from dropworks.schemas import API
from dropworks_service import sweeps
from dropworks_service.database.engine import Database
from dropworks_service.database.tables import EpochRow, LogRow
from dropworks_service.queue import cluster, jobs, order, states
from dropworks_service.queue.capacity import Capacity, Node
from dropworks_service.server import running
from dropworks_service.service import Service
from dropworks_service.settings import ServerSettings
from tests.support import histories, postgresql
from tests.support.servers import endless, free_port
from tests.support.sweeps import Stage, succeed_all, wide_sweep

STREAMS, EPOCHS, STREAM_SECONDS = 100, 20_000, 8
SWEEPS = [(100, 100), (2000, 5)]


class Peaks:
    """The highest value of each probe. A thread polls the probe while the `of` block runs."""

    def __init__(self) -> None:
        self.highest: dict[str, float] = defaultdict(float)

    @contextmanager
    def of(self, name: str, probe: Callable[[], float]) -> Iterator[None]:
        done = threading.Event()

        def keep_probing() -> None:
            while not done.wait(0.05):
                self.highest[name] = max(self.highest[name], probe())

        self.highest[name] = max(self.highest[name], probe())
        (thread := threading.Thread(target=keep_probing)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def _bearer(url: str, token: str) -> httpx.Client:
    return httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=None)


def _seconds(request: Callable[[], httpx.Response]) -> float:
    began = time.perf_counter()
    request().raise_for_status()
    return time.perf_counter() - began


def _start_run(database: Database, client: Client) -> tuple[str, Callable[[], float]]:
    """A running experiment's id, and a function that times one report on it."""
    with database.write() as connection:
        cluster.saw_ray(connection, Capacity((Node(4, 0),)), "head", "http://127.0.0.1:8265")
        _, token = jobs.add(connection, "runner", shape=Shape(workers=1, cpus=1, gpus=0))
    run, steps = client.submit(endless()), count(1)
    runner = _bearer(client.transport.url + WORKER_API, token)
    lease = runner.post("/claim", json={}).json()["assignment"]["lease"]

    def send() -> httpx.Response:
        body = {"lease": lease, "sequence": (step := next(steps)), "step": step}
        return runner.post(f"/experiments/{run.id}/report", json=body)

    return run.id, lambda: _seconds(send)


def _serve(settings: ServerSettings, port: int) -> None:
    with running(settings, port=port, trains=False):
        threading.Event().wait()


async def _follow(port: int, request: str) -> None:
    """Open the event streams. Half of the clients read everything, and the others never read."""

    async def stream(reads: bool) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with closing(writer):
            writer.write(request.encode())
            while reads and await reader.read(2**16):
                pass
            await asyncio.Event().wait()

    with suppress(TimeoutError):
        streams = asyncio.gather(*(stream(reads=at % 2 == 0) for at in range(STREAMS)))
        await asyncio.wait_for(streams, STREAM_SECONDS)


def _streams(settings: ServerSettings) -> None:
    port, token = free_port(), settings.admin_token()
    url = f"http://127.0.0.1:{port}"
    server = multiprocessing.get_context("spawn").Process(target=_serve, args=(settings, port))
    with ExitStack() as stack:
        server.start()
        stack.callback(server.kill)
        client = stack.enter_context(Client(url, token, patience=60))
        named = _bearer(
            url + API, client.transport.request("POST", f"{API}/tokens/lab").json()["token"]
        )
        database = stack.enter_context(closing(Database(settings.database)))
        id, timed_report = _start_run(database, client)
        histories.fill(database, histories.curve(id, EPOCHS), EpochRow)
        line = {"work_id": id, "at": 0, "text": "x" * 100}
        histories.fill(database, [line] * EPOCHS, LogRow)

        def megabytes() -> float:
            return psutil.Process(server.pid).memory_info().rss / 1e6

        idle, peaks = megabytes(), Peaks()
        headers = f"Host: localhost\r\nAuthorization: Bearer {token}\r\n\r\n"
        with (
            peaks.of("memory", megabytes),
            peaks.of("report", timed_report),
            peaks.of("request", lambda: _seconds(lambda: named.get(f"/experiments/{id}"))),
        ):
            asyncio.run(_follow(port, f"GET {API}/experiments/{id}/events HTTP/1.1\r\n{headers}"))
    print(f"{STREAMS} streams on a run of {EPOCHS:,} epochs, of which half never read")
    report(
        "The server's memory, idle and at most", f"{idle:.0f} MB, {peaks.highest['memory']:.0f} MB"
    )
    report("Longest request with a named token", f"{peaks.highest['request']:.2f} s")
    report("Longest report", f"{peaks.highest['report']:.2f} s")


def _tick_until_stable(service: Service, sweep: SweepHandle) -> None:
    """Repeat the database work of a dispatcher tick until the sweep stops changing."""
    before = None
    while before != (before := sweep.get().model_dump(exclude={"status_reason"})):
        with service.database.write() as connection:
            order.refit(connection, cluster.read(connection).capacity)
            order.front(connection)
        sweeps.advance_all(service.database, service.storage)


def _sweeps(
    service: Service, client: Client, timed_report: Callable[[], float], points: int, seeds: int
) -> None:
    peaks, stage = Peaks(), Stage(service, error=None)

    def queued(**fields: object) -> SweepHandle:
        with peaks.of("submission", timed_report):
            sweep = client.submit(wide_sweep(points, seeds, **fields))
        with peaks.of("ticks that queue its trials", timed_report):
            _tick_until_stable(service, sweep)
        return sweep

    sweep = queued()
    for action in (sweep.pause, sweep.resume):
        with peaks.of(action.__name__, timed_report):
            action()
    while succeed_all(service.database, sweep):
        with peaks.of("ticks that end trials and plan the confirmation", timed_report):
            _tick_until_stable(service, sweep)
    with peaks.of("verdict", timed_report):
        assert stage.driver(sweep).request("POST", "/conclude").json()
    with peaks.of("deletion", timed_report):
        sweep.delete()

    sweep = queued(time_limit="1h")
    stage.do(states.change, stage.do(sweeps.get, sweep.id), status="running", started_at=0)
    with peaks.of("time limit", timed_report):
        sweeps.advance_all(service.database, service.storage)
    assert sweep.get().experiments["pruned"]
    with peaks.of("cancellation", timed_report):
        sweep.cancel()

    print(f"Longest report beside a sweep of {points:,} points by {seeds} seeds, during its")
    for name, seconds in peaks.highest.items():
        report(name, f"{seconds:.2f} s", "1 s at most")


def _engine(name: str, new_database: Callable[[Path], str]) -> None:
    print(f"\n## {name}")
    with tempfile.TemporaryDirectory() as home:
        _streams(ServerSettings(home=Path(home), database_url=new_database(Path(home))))
    with tempfile.TemporaryDirectory() as home:
        settings = ServerSettings(home=Path(home), database_url=new_database(Path(home)))
        with (
            running(settings, trains=False) as service,
            Client(service.url, settings.admin_token()) as client,
        ):
            _, timed_report = _start_run(service.database, client)
            for points, seeds in SWEEPS:
                _sweeps(service, client, timed_report, points, seeds)


def main() -> None:
    _engine("SQLite", lambda home: f"sqlite:///{home}/dropworks.db")
    if not postgresql.programs():
        print("\nPostgreSQL is not installed, so it is left out.")
        return
    with postgresql.PostgreSQL() as server:
        _engine("PostgreSQL", lambda _: server.new_database())
