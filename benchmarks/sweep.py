"""A sweep of 48 short trials, against stock Ray Tune on the same two CPUs.

Dropworks' trials always train. Stock trials either do the same training, or only sleep for as long,
which avoids importing torch and leaves both CPUs to Tune. Ray is already up when each clock starts.
"""

import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import mean

from benchmarks.timing import report
from dropworks_service.ray.private import private_ray
from tests.support.servers import Server, small
from tests.support.sweeps import runs_of

TRIALS, EPOCHS, EPOCH_SECONDS, CPUS = 48, 3, 0.2, 2


def _sized_spec(home: str) -> dict:
    """A spec for an mlp, with `train_limit` tuned so that an epoch takes 0.2 s on one thread."""
    from dropworks.training import train

    spec = small(training={"epochs": EPOCHS, "batch_size": 2}, dataset={"train_limit": 400})
    for _ in range(4):
        seconds = train(spec, data_dir=home).summary.seconds
        spec["dataset"]["train_limit"] = round(
            spec["dataset"]["train_limit"] * EPOCH_SECONDS / seconds
        )
    return spec


def _run_on_dropworks(server: Server, base: dict, runners: str) -> float:
    rates = [(index + 1) * 1e-5 for index in range(TRIALS)]
    spec = {
        "base": base,
        "space": {"optimizer.lr": {"values": rates}},
        "baseline": {"optimizer.lr": rates[0]},
        "reuse": False,
    }
    began = time.perf_counter()
    sweep = server.client.submit(spec)
    assert sweep.wait().experiments == {"succeeded": TRIALS}
    seconds = time.perf_counter() - began
    runs = [server.client.experiment(run.id) for run in runs_of(server.client, sweep)]
    epoch = mean(each.seconds for run in runs for each in run.metrics())
    report(f"Dropworks, {runners} runners", f"{seconds:.1f} s, with epochs of {epoch:.3f} s")
    return seconds


def _sleep(_, report_epoch=None) -> None:
    from ray import tune

    for _ in range(EPOCHS):
        time.sleep(EPOCH_SECONDS)
        (report_epoch or tune.report)({"error": 0})


def _train(config) -> None:
    from ray import tune

    from dropworks.training import Observer, train

    class Reporting(Observer):
        def on_epoch(self, metrics, checkpoint) -> None:
            tune.report({"error": metrics.val_error})

    train(config["spec"], data_dir=config["home"], observer=Reporting())


def _over_train(config) -> None:
    """The pattern in Ray's guide: each trial fits a TorchTrainer."""
    from ray import train
    from ray.train.backend import Backend
    from ray.train.torch import TorchConfig, TorchTrainer
    from ray.tune.integration.ray_train import TuneReportCallback

    class Ungrouped(TorchConfig):
        # One worker needs no process group, and a group's store would listen beyond loopback.
        backend_cls = Backend

    name, callbacks = f"train-{config['index']}", [TuneReportCallback()]
    run = train.RunConfig(name=name, storage_path=config["home"], callbacks=callbacks)
    TorchTrainer(lambda: _sleep(None, train.report), torch_config=Ungrouped(), run_config=run).fit()


# For each variant of stock Tune: its trainable, its number of trials, and whether it reuses actors
# and turns off the default loggers.
STOCK = {
    "Function trainables, training": (_train, 12, False),
    "reuse_actors, training": (_train, TRIALS, True),
    "Function trainables, sleeping": (_sleep, TRIALS, False),
    "reuse_actors, sleeping": (_sleep, TRIALS, True),
    "Tune over Train, sleeping": (_over_train, 4, False),
}


def _run_on_stock_tune(variants: dict, spec: dict, home: str) -> list[float]:
    for stream in (1, 2):  # Tune prints its tables whatever `verbose` is
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    with private_ray(Path(home), cpus=CPUS):
        from ray import cloudpickle, tune

        cloudpickle.register_pickle_by_value(sys.modules[__name__])

        def timed(trainable, trials: int, reuse: bool) -> float:
            os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = str(int(reuse))
            options = {"reuse_actors": reuse}
            # If each trial held a CPU, none would be left for its Train worker to start on.
            if trainable is _over_train:
                trainable = tune.with_resources(trainable, {"cpu": 0, "memory": 1e6})
                options["max_concurrent_trials"] = CPUS
            began = time.perf_counter()
            results = tune.Tuner(
                trainable,
                param_space={"index": tune.grid_search(range(trials)), "spec": spec, "home": home},
                tune_config=tune.TuneConfig(**options),
                run_config=tune.RunConfig(storage_path=home, verbose=0),
            ).fit()
            assert (len(results), results.errors) == (trials, [])
            return time.perf_counter() - began

        return [timed(*variant) for variant in variants.values()]


def _in_new_processes(function, *arguments, copies: int = 1):
    """Call a function in fresh processes, which have imported neither Ray nor torch."""
    with ProcessPoolExecutor(copies, get_context("spawn")) as pool:
        return [pool.submit(function, *arguments) for _ in range(copies)][-1].result()


def main() -> None:
    report("Ideal", f"{TRIALS * EPOCHS * EPOCH_SECONDS / CPUS:.1f} s")
    with tempfile.TemporaryDirectory() as home:
        # Calibrate with one training on each CPU, as in the sweep, since they slow each other.
        spec = _in_new_processes(_sized_spec, home, copies=CPUS)
        with Server(Path(home, "server"), cpus=CPUS) as server:
            cold, warm = (
                _run_on_dropworks(server, spec, "cold"),
                _run_on_dropworks(server, spec, "warm"),
            )
        stock = _in_new_processes(_run_on_stock_tune, STOCK, spec, home)
    for (name, (_, trials, _)), seconds in zip(STOCK.items(), stock, strict=True):
        scaled = seconds * TRIALS / trials
        speeds = f"ours for each trial: {scaled / cold:.2f}x cold, {scaled / warm:.2f}x warm"
        report(f"{name}, {trials} trials", f"{seconds:.1f} s; {speeds}")
