"""After cross-validation, the recommended configuration is fitted once on every example."""

from statistics import median_high

from dropworks.messages import counted
from dropworks.spec.configuration import Configuration, configure
from dropworks.spec.space import Params
from dropworks.spec.sweep import SweepSpec
from dropworks.storage import Storage
from dropworks_service.database.engine import Database
from dropworks_service.database.tables import SEARCHED, SweepRow, TrialRow
from dropworks_service.sweeps import comparisons, trials
from dropworks_service.sweeps.steps import Step


def first_step(database: Database, storage: Storage, sweep: SweepRow, spec: SweepSpec) -> Step:
    """Queue the fit, or go straight to the verdict if there is nothing to fit."""
    if not spec.folds:
        return Step("verdict")
    use = comparisons.of_sweep(database, storage, sweep.id, final=True).verdict.recommended
    if use is None:
        return Step("verdict")
    with database.read() as connection:
        searched = trials.of(connection, sweep, TrialRow.role.in_(SEARCHED))
        trial = next(trial for trial in searched if trial.params == use.params)
        [group] = comparisons.groups(connection, spec, [trial], ends_only=True)
    # No example is left to validate on, so it trains for as long as the folds' kept models did.
    epochs = median_high(run.summary.epoch for run in group.counted if run.summary)
    changes: Params = {"dataset.fold": "all", "training.keep": "last", "training.epochs": epochs}
    fit = Configuration(trial.params, configure(trial.spec, changes).spec)
    return Step(
        "final fit",
        lines=[f"Fitting {use.label} on all the data, for {counted(epochs, 'epoch')}."],
        added=("final fit", [trials.planned(None, fit) | {"seeds": spec.first_seeds[:1]}]),
    )


def next_step(*_: object) -> Step:
    return Step("verdict")
