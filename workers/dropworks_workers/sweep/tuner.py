"""The Tuner. A new one goes through the stored trials first, which rebuilds what ASHA knew."""

import os
import tempfile
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from dropworks.protocol import Search, TrialScore
from dropworks.spec.sweep import SweepSpec
from dropworks_workers.sweep.trial import QueuedTrial, server

_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # SQL is the record, and these import torch
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a failed trial has no score
}
# Tune refuses a trial that asks for no resource, and the runners need every CPU.
_RESOURCES = {"cpu": 0, "memory": 1e6}


def tune_sweep() -> None:
    os.environ.update(_SETTINGS)
    spec = _search(limit=0).spec
    with ray.init(log_to_driver=False), tempfile.TemporaryDirectory(prefix="dropworks-") as scratch:
        results = tune.Tuner(
            tune.with_resources(QueuedTrial, _RESOURCES),
            tune_config=tune.TuneConfig(
                search_alg=StoredSearch(),
                scheduler=Halving(spec) if spec.rungs() else None,
                num_samples=-1,
                # With nothing to decide, one actor keeps up with any number of trials.
                max_concurrent_trials=spec.concurrency if spec.adapts else 1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                callbacks=[Pruner()],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                failure_config=tune.FailureConfig(fail_fast=True),
            ),
        ).fit()
    if results.errors:
        raise results.errors[0]


def _search(**which: int) -> Search:
    return Search.model_validate_json(server().request("GET", "/sweep", params=which).content)


class StoredSearch(Searcher):
    """Suggests the sweep's stored trials in order, and has TPE add one when they run out."""

    def __init__(self) -> None:
        super().__init__()
        self._next = 0

    def suggest(self, trial_id: str) -> Any:
        while not (search := _search(start=self._next, limit=1)).trials:
            if not search.takes_trials:
                return Searcher.FINISHED
            from dropworks_workers.sweep.tpe import propose  # only TPE pays for importing Optuna

            if (point := propose(search.spec, _search().trials)) is None:
                return Searcher.FINISHED
            server().request("POST", "/sweep/trials", json=point)
        self._next = search.trials[0].number + 1
        return {"number": search.trials[0].number}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        """Results are read from SQL, for each proposal."""


class Halving(ASHAScheduler):
    """ASHA that counts all scores, but never stops the baseline or judges a rung twice."""

    def __init__(self, spec: SweepSpec) -> None:
        first, last = min(spec.rungs()), max(spec.rungs())
        super().__init__(
            "epoch",
            metric="score",
            mode="min" if spec.scoring.metric.direction == "lower" else "max",
            max_t=2 * last - 1,
            grace_period=first,
            reduction_factor=2,
            stop_last_trials=False,
        )

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        return decision if result["prunable"] else self.CONTINUE


class Pruner(tune.Callback):
    """Stops the experiments of a trial that ASHA stopped. A reused actor gets no such hook."""

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **_: Any
    ) -> None:
        if trial.last_result["prunable"]:
            score = TrialScore.model_validate(trial.last_result).model_dump()
            server().request("POST", f"/sweep/trials/{trial.config['number']}/prune", json=score)
