"""The history through REST: 100,000 experiments on both databases, and 10,000 against MLflow.

MLflow is included if the variable `MLFLOW` holds the path of an `mlflow` executable, which should
be installed in a separate environment.
"""

import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median, quantiles

import httpx

from benchmarks import history_mlflow
from benchmarks.timing import report, side_by_side
from dropworks_service.database.engine import Database
from dropworks_service.database.migration import migrate
from dropworks_service.database.tables import EpochRow
from dropworks_service.server import running
from dropworks_service.settings import ServerSettings
from tests.support import histories
from tests.support.postgresql import PostgreSQL

LARGE, SMALL, EPOCHS = 100_000, 10_000, 2000

_CIFAR = "spec.dataset.name = 'cifar10' and spec.model.name = 'cnn8'"
COMMON = {
    "newest": ("", ""),
    "status": ("status = 'failed'", ""),
    "best of all": ("", "summary.val_error"),
    "status, samples and error": (
        "status = 'succeeded' and spec.dropout.samples >= 8 and summary.val_error < 0.1",
        "summary.val_error",
    ),
    "data set, model and method": (
        f"{_CIFAR} and spec.dropout.method in ('standard', 'malicious')",
        "summary.test_error",
    ),
    "a month": ("created_at >= '2027-03-01' and created_at < '2027-04-01'", "summary.val_error"),
    "a pattern": ("spec.dataset.name like 'cifar%'", "summary.val_error"),
    "last to finish": ("status = 'succeeded'", "finished_at desc"),
    "first to start": ("", "started_at"),
    "two keys": ("status != 'failed'", "spec.dropout.samples desc, summary.val_error"),
    "another metric": ("summary.train_loss < 0.5", "summary.test_loss desc"),
    "a rare value": ("summary.val_loss < 0.0001", ""),
    "no match": (f"{_CIFAR} and spec.dropout.samples = 3", ""),
}
OTHER = {
    "learning rate": ("spec.optimizer.lr < 0.001", "summary.val_loss"),
    "tag": ("tags = 'paper'", "summary.val_error"),
    "list item": ("spec.dropout.ratios[0] >= 0.4", "spec.optimizer.lr desc"),
    "rho": ("spec.dropout.schedule.rho > '1%'", "spec.dropout.schedule.rho"),
    "environment": ("environment.versions.torch like '2.12%'", "name"),
    "name": ("name like '%svhn%-9999_'", ""),
    "id prefix": ("id like 'e3f2a%'", ""),
}
PAIRED = {
    "newest": (("", ""), ("", "")),
    "status": (COMMON["status"], ("attributes.status = 'FAILED'", "")),
    "best of all": (COMMON["best of all"], ("", "metrics.val_error")),
    "status, samples and error": (  # MLflow's parameters are text, so it has no >= for them
        [text.replace(">=", "=") for text in COMMON["status, samples and error"]],
        (
            "attributes.status = 'FINISHED' and params.`dropout.samples` = '8' "
            "and metrics.val_error < 0.1",
            "metrics.val_error",
        ),
    ),
    "data set and model": (
        (_CIFAR, "summary.test_error"),
        (
            "params.`dataset.name` = 'cifar10' and params.`model.name` = 'cnn8'",
            "metrics.test_error",
        ),
    ),
    "last to finish": (
        COMMON["last to finish"],
        ("attributes.status = 'FINISHED'", "attributes.end_time DESC"),
    ),
    "learning rate": (
        ("spec.optimizer.lr = 0.001", "summary.val_loss"),
        ("params.`optimizer.lr` = '0.001'", "metrics.val_loss"),
    ),
    "tag": (OTHER["tag"], ("tags.paper = 'true'", "metrics.val_error")),
}


def first_id() -> str:
    return str(next(histories.rows(1000))["id"])


def fill(url: str, count: int) -> None:
    """Fill a database under unfavourable conditions for its query planner.

    ANALYZE is never run, so the planner has no statistics. On PostgreSQL the last sixth of the rows
    stays unvacuumed, which is about the most that autovacuum would leave.
    """
    database = Database(url)
    migrate(database)

    def on_postgresql(statement: str) -> None:
        if not database.is_sqlite:
            with database.engine.connect() as connection:
                connection.execution_options(isolation_level="AUTOCOMMIT")
                connection.exec_driver_sql(statement)

    rows = histories.rows(count)
    for table in ("experiments", "summary_values"):
        on_postgresql(f"ALTER TABLE {table} SET (autovacuum_enabled = false)")
    histories.fill(database, islice(rows, count * 5 // 6))
    on_postgresql("VACUUM experiments, summary_values")
    histories.fill(database, rows)
    histories.fill(database, histories.curve(first_id(), EPOCHS), EpochRow)
    database.close()


def _serve(url: str, pipe: Connection) -> None:
    with tempfile.TemporaryDirectory() as home:
        settings = ServerSettings(home=Path(home), database_url=url)
        with running(settings, trains=False) as service:
            pipe.send((service.url, settings.admin_token()))
            pipe.recv()


@contextmanager
def serving(url: str) -> Iterator[httpx.Client]:
    """Run the API in a separate process, and yield a client for it."""
    context = multiprocessing.get_context("spawn")
    parent_end, child_end = context.Pipe()
    server = context.Process(target=_serve, args=(url, child_end))
    server.start()
    child_end.close()
    address, token = parent_end.recv()
    headers = {"Authorization": f"Bearer {token}"}
    try:
        with httpx.Client(base_url=f"{address}/api/v1", headers=headers, timeout=60) as http:
            yield http
    finally:
        parent_end.send(None)
        server.join()


def _pages(http: httpx.Client, filter: str, order_by: str) -> Iterator[httpx.Response]:
    """Cycle endlessly through the first three pages of 50 results."""
    while True:
        query = {"filter": filter, "order_by": order_by}
        for _ in range(3):
            yield (response := http.get("/experiments", params=query).raise_for_status())
            query["page_token"] = response.json()["next_page_token"] or ""


def _latency(label: str, request: Callable[[], httpx.Response], times: int, target: int) -> None:
    request()
    milliseconds = [
        1000 * request().raise_for_status().elapsed.total_seconds() for _ in range(times)
    ]
    p95 = quantiles(milliseconds, n=20, method="inclusive")[-1]
    report(label, f"median {median(milliseconds):5.1f} ms, p95 {p95:5.1f} ms", f"under {target} ms")


def at_scale(http: httpx.Client) -> None:
    for queries, times, target in ((COMMON, 40, 50), (OTHER, 10, 500)):
        for label, query in queries.items():
            _latency(label, partial(next, _pages(http, *query)), times, target)
    curve = partial(http.get, f"/experiments/{first_id()}/metrics")
    _latency(f"a curve of {EPOCHS:,} epochs", curve, 40, 50)


def _call_and_discard(request: Callable[[], list]) -> None:
    request()


def _compare(label: str, ours: Callable[[], list], theirs: Callable[[], list]) -> None:
    assert ours() == theirs() != [], f"the answers to {label!r} differ"
    contestants = {
        f"{label}: Dropworks": partial(_call_and_discard, ours),
        f"{label}: MLflow": partial(_call_and_discard, theirs),
    }
    our_time, their_time = side_by_side(contestants, rounds=5, warm_up=False).values()
    report(f"{label}: as fast", their_time / our_time, "2x")


def beside_mlflow(http: httpx.Client, mlflow: httpx.Client) -> None:
    def names(filter: str, order_by: str) -> list[str]:
        return [item["name"] for item in next(_pages(http, filter, order_by)).json()["items"]]

    for label, (ours, theirs) in PAIRED.items():
        _compare(label, partial(names, *ours), partial(history_mlflow.names, mlflow, *theirs))

    def curves(*keys: str) -> list[list[float]]:
        epochs = http.get(path).json()["items"]
        return [[epoch[key] for epoch in epochs] for key in keys]

    path = f"/experiments/{(run := first_id())}/metrics"
    for label, keys in (("all curves", history_mlflow.CURVES), ("one curve", ["val_error"])):
        _compare(label, partial(curves, *keys), partial(history_mlflow.curves, mlflow, run, *keys))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, PostgreSQL() as postgresql:
        urls = {"SQLite": f"sqlite:///{folder}/large.db", "PostgreSQL": postgresql.new_database()}
        for engine, url in urls.items():
            print(f"{LARGE:,} experiments on {engine}, in pages of 50")
            fill(url, LARGE)
            with serving(url) as http:
                at_scale(http)
        if not (program := os.environ.get("MLFLOW")):
            print("Set MLFLOW to the path of the `mlflow` program to compare with it.")
            return
        print(f"{SMALL:,} experiments beside MLflow, both on SQLite")
        fill(url := f"sqlite:///{folder}/small.db", SMALL)
        with serving(url) as http, history_mlflow.serving(program, Path(folder)) as mlflow:
            curve = histories.curve(first_id(), EPOCHS)
            history_mlflow.fill(Path(folder), histories.rows(SMALL), curve)
            beside_mlflow(http, mlflow)
