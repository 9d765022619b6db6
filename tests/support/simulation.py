"""A stand-in for a cluster, in which whole runs end at once and time passes only as they train."""

import numpy as np
from sqlalchemy import update

from dropworks.predictions import encode, key_beside
from dropworks.protocol import Outcome
from dropworks.records import Checkpoint, EpochMetrics, Summary
from dropworks.tasks import TASKS
from dropworks_service.database.tables import SweepRow
from tests.support.sweeps import ENVIRONMENT, Stage

SLOTS = 4
"""The cores of the cluster that the `database` fixture has seen."""
EXAMPLES = 4000


class Simulation(Stage):
    """A run's validation error is `error(spec, epoch)`, or None for a crash. An epoch takes 1 s.

    Its test error is `test_error(spec)`, by default the kept epoch's validation error.
    """

    def __init__(self, service, error, test_error=None):
        super().__init__(service, error)
        self.test_error, self.seconds = test_error, 0

    def finish(self, sweep):
        self.drain()
        self.drain()  # The results of pruned trials are read in the next round.
        assert self.driver(sweep).request("POST", "/conclude").json()
        return sweep.comparison()

    def until(self, sweep, phase):
        while str(sweep.get().phase) != phase:
            assert self.step()

    def wait(self, seconds):
        self.seconds += seconds
        with self.service.database.write() as connection:
            connection.execute(update(SweepRow).values(started_at=SweepRow.started_at - seconds))

    def _train(self, row, report):
        spec, fixed = row.spec, dict.fromkeys(EpochMetrics.names(), 1)
        errors = [self.error(spec, at + 1) for at in range(spec["training"]["epochs"])]
        self.wait(len(errors) / SLOTS)
        report.environment = ENVIRONMENT
        if None in errors:
            report.outcome = Outcome(kind="failed", reason="it crashed")
            return
        curve = [fixed | {"epoch": n, "step": n, "val_error": e} for n, e in enumerate(errors, 1)]
        report.step = len(curve)
        report.metrics = [EpochMetrics(**each) for each in curve[row.step :]]
        report.checkpoints = [Checkpoint(key="none", epoch=len(curve), step=len(curve))]
        kept = curve[np.argmin(errors) if spec["training"]["keep"] == "best" else -1]
        test = self.test_error(spec) if self.test_error else kept["val_error"]
        summary = Summary(**kept, test_loss=1, test_error=test, test_examples=EXAMPLES)
        key = f"experiments/{row.id}/model"
        content = _predictions(kept["val_error"], test, spec["dataset"]["fold"])
        self.service.storage.write(key_beside(key), content)
        report.outcome = Outcome(kind="succeeded", summary=summary, model_key=key)


def _predictions(val_error, test_error, fold):
    """Of two even classes. The first examples are the hardest for every model."""
    task, examples = TASKS["classification"], np.arange(EXAMPLES)
    labels, first_tested = examples % 2, EXAMPLES * (1 + (fold if isinstance(fold, int) else 0))
    splits = {
        split: task.columns(np.eye(2)[labels ^ (examples < round(error * EXAMPLES))], labels)
        | {"example": first + examples}
        for split, error, first in (("val", val_error, 0), ("test", test_error, first_tested))
    }
    trivial = dict.fromkeys(splits, task.trivial_scores(labels, labels, 2))
    return encode(splits, trivial, task=task.name, classes=["a", "b"], train_examples=4 * EXAMPLES)
