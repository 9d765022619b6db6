"""An MLflow tracking server on loopback, holding the same runs as the history's benchmark."""

import os
import signal
import sqlite3
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

from dropworks.nested import flattened
from dropworks.records import EpochMetrics
from tests.support.servers import free_port, until

CURVES = [name for name in EpochMetrics.names() if name not in ("epoch", "step")]

_STATUSES = {"succeeded": "FINISHED", "failed": "FAILED", "paused": "SCHEDULED"}
_OFFLINE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


@contextmanager
def serving(program: str, folder: Path) -> Iterator[httpx.Client]:
    port = free_port()
    command = [program, "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", f"sqlite:///{folder}/mlflow.db"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    server = subprocess.Popen(
        command, cwd=folder, env=os.environ | _OFFLINE, start_new_session=True, **quiet
    )
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}/api/2.0/mlflow", timeout=60) as http:

            def probe() -> httpx.Response | None:
                assert server.poll() is None, f"{' '.join(command)} ended"
                with suppress(httpx.TransportError):
                    return http.get("/experiments/get", params={"experiment_id": "0"})

            until(probe).raise_for_status()
            yield http
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def fill(folder: Path, runs: Iterable[dict[str, Any]], curve: Iterable[dict[str, Any]]) -> None:
    """Write runs straight into MLflow's tables.

    Each spec becomes parameters, each summary becomes metrics, and both the tags and the
    environment become tags.
    """
    with closing(sqlite3.connect(folder / "mlflow.db")) as database, database:

        def add(table: str, columns: str, rows: Iterable[tuple[Any, ...]]) -> None:
            placeholders = ", ".join("?" for _ in columns.split(", "))
            database.executemany(f"INSERT INTO {table} ({columns}) VALUES ({placeholders})", rows)

        metric_columns = "run_uuid, key, value, step, timestamp, is_nan"
        for run in runs:
            id, end = run["id"], run["finished_at"] and int(run["finished_at"] * 1000)
            about = run["name"], run["owner"], _STATUSES.get(run["status"], "KILLED")
            add(
                "runs",
                "run_uuid, name, user_id, status, start_time, end_time, "
                "experiment_id, lifecycle_stage, source_type, artifact_uri",
                [(id, *about, int(run["created_at"] * 1000), end, 0, "active", "LOCAL", "")],
            )
            tags = dict.fromkeys(run["spec"]["tags"], "true") | (run["environment"] or {})
            for table, values in (("params", run["spec"]), ("tags", tags)):
                rows = [(id, key, str(value)) for key, value in flattened(values).items()]
                add(table, "run_uuid, key, value", rows)
            results = [(id, *pair, 0, 0, False) for pair in flattened(run["summary"] or {}).items()]
            add("latest_metrics", metric_columns, results)
        for each in curve:
            id, epoch = each["experiment_id"], each["epoch"]
            add(
                "metrics",
                metric_columns,
                [(id, key, (each | each["metrics"])[key], epoch, epoch, False) for key in CURVES],
            )
        # Without planner statistics, some of MLflow's searches are many times slower.
        database.execute("ANALYZE")


def names(http: httpx.Client, filter: str, order_by: str) -> list[str]:
    """The names of the runs on the first page of 50 results."""
    query = {"experiment_ids": ["0"], "max_results": 50, "filter": filter}
    response = http.post("/runs/search", json=query | {"order_by": [order_by] if order_by else []})
    return [run["info"]["run_name"] for run in response.raise_for_status().json()["runs"]]


def curves(http: httpx.Client, run: str, *keys: str) -> list[list[float]]:
    queries = [{"run_id": run, "metric_key": key, "max_results": 25_000} for key in keys]
    responses = [http.get("/metrics/get-history", params=query).json() for query in queries]
    return [[point["value"] for point in answer["metrics"]] for answer in responses]
