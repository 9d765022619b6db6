import math
from dataclasses import replace

import numpy as np

from dropworks.protocol import Trial
from dropworks.spec.sweep import SweepSpec
from dropworks.tasks import METRICS
from dropworks_workers.sweep.tpe import propose
from tests.support.sweeps import small_sweep

RATES = {"optimizer.lr": {"log_uniform": [1e-6, 1]}}


def searched(space, score):
    """The params of up to 30 trials. A proposal sees only stored trials, as after a crash."""
    spec, trials = SweepSpec.parse(small_sweep(space=space, search="tpe", trials=30)), []
    while len(trials) < 30 and (point := propose(spec, trials)):
        found = spec.configuration(point)
        result = score(found.spec)
        standing = "failed" if result is None else "complete"
        fields = {"point": point, "params": found.params, "key": found.key, "judged_epoch": 0}
        trials.append(Trial(number=len(trials), standing=standing, score=result, **fields))
    return [trial.params for trial in trials]


def test_proposals_learn_from_the_stored_trials():
    """Random draws would be a median of two decades from the best rate."""
    tried = searched(RATES, lambda spec: abs(math.log10(spec.optimizer.lr) + 5))
    assert np.median([abs(math.log10(each["optimizer.lr"]) + 5) for each in tried[15:]]) < 1


def test_proposals_seek_high_scores_where_higher_is_better(monkeypatch):
    monkeypatch.setitem(METRICS, "error", replace(METRICS["error"], direction="higher"))
    tried = searched(RATES, lambda spec: -abs(math.log10(spec.optimizer.lr) + 5))
    assert np.median([abs(math.log10(each["optimizer.lr"]) + 5) for each in tried[15:]]) < 1


def test_proposals_leave_a_region_that_fails():
    tried = searched(RATES, lambda spec: None if spec.optimizer.lr > 1e-4 else spec.optimizer.lr)
    assert sum(each["optimizer.lr"] > 1e-4 for each in tried[15:]) <= 4


def test_a_small_conditional_space_is_tried_once_and_runs_out():
    space = {
        "dropout.method": {"values": ["standard", "malicious"]},
        "dropout.schedule.rho": {"integers": [1, 5]},
    }
    assert len(searched(space, lambda spec: 0.1)) == 6
