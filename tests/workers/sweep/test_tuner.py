from dataclasses import replace
from types import SimpleNamespace

import pytest

from dropworks.spec.sweep import SweepSpec
from dropworks.tasks import METRICS
from dropworks_workers.sweep.tuner import Halving
from tests.support.sweeps import small_sweep


@pytest.mark.parametrize(("direction", "stopped"), [("lower", 0.9), ("higher", 0.1)])
def test_asha_stops_the_worse_scores_in_the_metrics_direction(monkeypatch, direction, stopped):
    monkeypatch.setitem(METRICS, "error", replace(METRICS["error"], direction=direction))
    spec = SweepSpec.parse(small_sweep(epochs=16, stop_early="asha"))
    scheduler, decisions = Halving(spec), {}
    for score in (0.5, 0.1, 0.9):
        trial = SimpleNamespace(trial_id=str(score))
        scheduler.on_trial_add(None, trial)
        result = {"epoch": min(spec.rungs()), "score": score, "prunable": True}
        decisions[score] = scheduler.on_trial_result(None, trial, result)
    assert [score for score in decisions if decisions[score] == Halving.STOP] == [stopped]
