"""A sweep of 48 short trials, beside stock Ray Tune on the same two CPUs.

Dropworks really trains, with a batch size at which an epoch takes 0.2 s. The stock trials only
sleep for as long, which leaves both CPUs to Tune. Ray is already up when each clock starts.
"""

import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import mean
from unittest.mock import patch

from benchmarks.timing import report
from dropworks_service.cluster import private
from dropworks_service.cluster.capacity import Node
from tests.support.servers import Server, small
from tests.support.sweeps import runs_of

TRIALS, TRAIN_TRIALS, EPOCHS, EPOCH_SECONDS, CPUS = 48, 4, 3, 0.2, 2


def _batch_size(server: Server) -> int:
    size = 8
    for _ in range(2):
        probe = small(training={"epochs": 6, "batch_size": size})
        runs = [server.client.submit(probe) for _ in range(CPUS)]
        seconds = mean(run.wait().summary.seconds for run in runs)
        size = max(int(size * seconds / EPOCH_SECONDS), 1)
    return size


def _ours(server: Server, batch_size: int, runners: str) -> float:
    rates = [(index + 1) * 1e-5 for index in range(TRIALS)]
    spec = {
        "base": small(training={"epochs": EPOCHS, "batch_size": batch_size}),
        "space": {"optimizer.lr": {"values": rates}},
        "baseline": {"optimizer.lr": rates[0]},
    }
    began = time.perf_counter()
    sweep = server.client.submit(spec)
    assert sweep.wait().experiments == {"succeeded": TRIALS}
    seconds = time.perf_counter() - began
    runs = [server.client.experiment(run.id) for run in runs_of(server.client, sweep)]
    epoch = mean(each.seconds for run in runs for each in run.metrics())
    report(f"Dropworks, {runners} runners", f"{seconds:.1f} s, with epochs of {epoch:.3f} s")
    return seconds


def _stock() -> tuple[float, float, float]:
    """Seconds with function trainables, with reused actors too, and for Tune over Train."""
    with (
        tempfile.TemporaryDirectory() as home,
        private.private_ray(Path(home), nodes=[Node(CPUS, 0)]),
    ):
        from ray import tune

        def timed(trainable, trials: int, **options) -> float:
            began = time.perf_counter()
            results = tune.Tuner(
                trainable,
                param_space={"index": tune.grid_search(range(trials))},
                tune_config=tune.TuneConfig(**options),
                run_config=tune.RunConfig(storage_path=home, verbose=0),
            ).fit()
            assert len(results) == trials
            assert not results.errors
            return time.perf_counter() - began

        def sleep(_) -> None:
            for _ in range(EPOCHS):
                time.sleep(EPOCH_SECONDS)
                tune.report({"error": 0})

        plain = timed(sleep, TRIALS)
        with patch.dict("os.environ", TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1"):
            reused = timed(sleep, TRIALS, reuse_actors=True)
        # With Tune's default of one CPU for each trial, Train's workers would never start.
        nested = tune.with_resources(_over_train(home), {"cpu": 0, "memory": 1e6})
        return plain, reused, timed(nested, TRAIN_TRIALS, max_concurrent_trials=CPUS)


def _over_train(home: str):
    """The pattern in Ray's guide: each trial fits a TorchTrainer."""

    def trial(config) -> None:
        from ray import train
        from ray.train.backend import Backend
        from ray.train.torch import TorchConfig, TorchTrainer
        from ray.tune.integration.ray_train import TuneReportCallback

        class Ungrouped(TorchConfig):
            backend_cls = Backend  # one worker needs no group, whose store listens beyond loopback

        def loop() -> None:
            for _ in range(EPOCHS):
                time.sleep(EPOCH_SECONDS)
                train.report({"error": 0})

        name, callbacks = f"train-{config['index']}", [TuneReportCallback()]
        run = train.RunConfig(name=name, storage_path=home, callbacks=callbacks)
        TorchTrainer(loop, torch_config=Ungrouped(), run_config=run).fit()

    return trial


def main() -> None:
    report("Ideal", f"{TRIALS * EPOCHS * EPOCH_SECONDS / CPUS:.1f} s")
    with tempfile.TemporaryDirectory() as home:
        with Server(Path(home, "warm"), cpus=CPUS) as server:
            batch_size = _batch_size(server)
            warm = _ours(server, batch_size, "warm")
        with Server(Path(home, "cold"), cpus=CPUS) as server:
            cold = _ours(server, batch_size, "cold")
    with ProcessPoolExecutor(1, get_context("spawn")) as apart:
        plain, reused, nested = apart.submit(_stock).result()
    for name, seconds, trials, target in [
        ("Stock Tune, function trainables", plain, TRIALS, "3x"),
        ("Stock Tune, reuse_actors and no loggers", reused, TRIALS, None),
        (f"Tune over Train, {TRAIN_TRIALS} trials", nested, TRAIN_TRIALS, "15x"),
    ]:
        scaled = seconds * TRIALS / trials
        speeds = f"ours for each trial: {scaled / cold:.2f}x cold, {scaled / warm:.2f}x warm"
        report(name, f"{seconds:.1f} s; {speeds}", target)
