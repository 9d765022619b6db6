"""What the service adds to training, beside the stock Ray stack and beside bare `train`."""

import os
import secrets
import shlex
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.timing import Timing, report, side_by_side
from dropworks.schemas import Experiment
from dropworks.training import train
from dropworks_service.ray.api import RayApi
from tests.support.servers import Server, small, until

TEN_EPOCHS = small(training={"epochs": 10})
LONG_SECONDS = 60


def _run_on_dropworks(server: Server, spec: dict, first_steps: list[float]) -> None:
    began, stepped = time.perf_counter(), False
    for event in server.client.submit(spec).events():
        if isinstance(event, Experiment) and event.step and not stepped:
            first_steps.append(time.perf_counter() - began)
            stepped = True
    assert event.status == "succeeded", event.status_reason


def _run_on_stock_ray(server: Server, first_steps: list[float]) -> None:
    dashboard = next(server.client.experiments()).links.dashboard.partition("/#")[0]
    ray = RayApi(dashboard, (server.home / "ray/.ray/auth_token").read_text())
    job, first_step_file, began = (
        f"stock-{secrets.token_hex(4)}",
        server.home / "first-step",
        time.time(),
    )
    command = [sys.executable, str(Path(__file__).with_name("stock_job.py")), str(first_step_file)]
    ray.submit(job, job, shlex.join(command), {})
    until(lambda: ray.state(job).ended)
    assert ray.state(job).status == "SUCCEEDED", ray.state(job).message
    first_steps.append(float(first_step_file.read_text()) - began)


def _after_pause(run):
    """Time `run` after a pause, in which the previous experiment's dashboard Job finishes."""

    def contestant() -> float:
        time.sleep(6)
        began = time.perf_counter()
        run()
        return time.perf_counter() - began

    return contestant


def _short_jobs(server: Server) -> None:
    ours, stock = [], []
    _run_on_dropworks(server, TEN_EPOCHS, ours)
    report("Submit to first step, cold runner", f"{ours.pop():.1f} s")
    timings = side_by_side(
        {
            "10 epochs of digits, warm runner": _after_pause(
                lambda: _run_on_dropworks(server, TEN_EPOCHS, ours)
            ),
            "10 epochs of digits, stock Ray": _after_pause(
                lambda: _run_on_stock_ray(server, stock)
            ),
        },
        rounds=3,
        warm_up=False,
    )
    warm, baseline = timings.values()
    report("Submit to succeeded, against stock Ray", baseline / warm, "10x")
    report("Submit to first step, warm runner", Timing(None, ours), "1 s")
    report("Submit to first step, stock Ray", Timing(None, stock))


def _commands(server: Server) -> None:
    def command(*arguments):
        return lambda: server.command(*arguments).check_returncode()

    spec = Path(__file__).parents[1] / "examples/digits.yaml"
    side_by_side({"dropworks --help": command("--help"), "dropworks list": command("list")})
    run = command("run", spec, "--set", "resources.cpus_per_worker=1")
    side_by_side({"dropworks run examples/digits.yaml, warm": run}, rounds=3)


def _long_spec(threads: int, epochs: int) -> dict:
    return small(
        dataset={"image_size": 28},
        model={"name": "cnn8"},
        training={"epochs": epochs},
        resources={"cpus_per_worker": threads},
    )


def _long_job(threads: int) -> None:
    """Compare a long job through the service with a direct call of `train`.

    The direct call runs with no server up, so that Ray's idle CPU use counts against the service.
    """
    probe = _long_spec(threads, 4)
    spec = _long_spec(
        threads, round(LONG_SECONDS / median(e.seconds for e in train(probe).metrics))
    )

    def served() -> float:
        with tempfile.TemporaryDirectory() as home, Server(home) as server:
            _run_on_dropworks(server, _long_spec(threads, 1), [])
            return _after_pause(lambda: _run_on_dropworks(server, spec, []))()

    def bare() -> None:
        train(spec)

    label = f"cnn8 on {threads} of {os.cpu_count()} cores"
    contestants = {f"{label}, service": served, f"{label}, train()": bare}
    service, alone = side_by_side(contestants, rounds=1, warm_up=False).values()
    report("Through the service, against bare train", service / alone, "1.02x at most")


def main() -> None:
    with tempfile.TemporaryDirectory() as home, Server(home) as server:
        _short_jobs(server)
        _commands(server)
    for threads in (1, 2):
        _long_job(threads)
