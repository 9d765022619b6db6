"""Early stopping: what a trial reports at each rung, and how its seeds get there together."""

import math
from collections.abc import Sequence

from sqlalchemy import Connection, func, select

from dropworks.comparison.table import plain
from dropworks.protocol import TrialScore
from dropworks.schemas import Status
from dropworks.spec.sweep import SweepSpec
from dropworks_service import experiments
from dropworks_service.database import tables
from dropworks_service.database.tables import metrics
from dropworks_service.queue.states import AnyRow
from dropworks_service.sweeps import trials

HELD = "waiting for its other seeds, so that ASHA can judge them together"
_trial, _run = tables.trials.c, tables.experiments.c
_JUDGED = _trial.role == "search", _trial.phase == "open"


def reading(
    connection: Connection, spec: SweepSpec, trial: AnyRow, after: int
) -> TrialScore | None:
    """The trial at its first rung past the epoch `after`, or at its end. None until it is there."""
    if rung := _next_rung(spec, trial, after):
        lost = Status.FAILED, Status.CANCELLED
        runs = [run for run in trials.runs(connection, trial) if run.status not in lost]
        if runs and all(run.epochs >= rung for run in runs):
            undecided = trial.role == "search" and trial.phase == "open" and trial.cleared < rung
            score = _score(connection, spec, runs, rung)
            return TrialScore(epoch=rung, score=score, prunable=undecided, done=False)
    if trial.phase != "ended":
        return None
    final = trial.score if trial.standing == "complete" else None
    return TrialScore(
        epoch=trial.spec["training"]["epochs"], score=final, prunable=False, done=True
    )


def prune(connection: Connection, spec: SweepSpec, trial: AnyRow, at: TrialScore) -> None:
    standing = f"{spec.objective} {plain(at.score, spec.objective)} at epoch {at.epoch}"
    trials.prune(connection, [trial.id], f"{standing} was in the worse half")
    trials.change(connection, trial, score=at.score, cleared=at.epoch)


def uneven(connection: Connection, sweep: AnyRow, spec: SweepSpec) -> list[int]:
    """The numbers of the trials in which `pace` would change something."""
    if spec.stop_early != "asha":
        return []
    begun = _trial.id.in_(trials.with_unfinished_runs(connection, sweep, _run.attempt > 0))
    found = trials.of(connection, sweep, *_JUDGED, begun)
    return [trial.number for trial in found if any(_out_of_step(connection, spec, trial))]


def pace(connection: Connection, sweep: AnyRow, spec: SweepSpec, number: int) -> bool:
    """Pause a trial's seeds that are past the next rung while others wait. True for any change.

    Where seeds take turns, all but the last would otherwise finish before any could be pruned.
    """
    if not (found := trials.of(connection, sweep, *_JUDGED, _trial.number == number)):
        return False
    held, early = _out_of_step(connection, spec, found[0])
    experiments.resume_all(connection, _run.id.in_(held))
    experiments.stop_all(connection, _run.id.in_(early), Status.PAUSED, HELD)
    return bool(held or early)


def _out_of_step(
    connection: Connection, spec: SweepSpec, trial: AnyRow
) -> tuple[list[str], list[str]]:
    """The ids of the runs that are held short of the next rung, and of those to hold past it."""
    rung, runs = _next_rung(spec, trial, trial.cleared) or math.inf, trials.runs(connection, trial)
    behind = [run for run in runs if run.epochs < rung]
    held = [run.id for run in behind if run.status_reason == HELD]
    if not (held or any(run.status == Status.QUEUED for run in behind)):
        return [], []
    ahead = [run for run in runs if run.epochs >= rung]
    return held, [run.id for run in ahead if Status(run.status).active and not run.stop_as]


def _next_rung(spec: SweepSpec, trial: AnyRow, after: int) -> int | None:
    epochs = trial.spec["training"]["epochs"]
    return next((rung for rung in spec.rungs() if after < rung < epochs), None)


def _score(connection: Connection, spec: SweepSpec, runs: Sequence[AnyRow], epoch: int) -> float:
    query = select(func.avg(metrics.c[spec.objective])).where(
        metrics.c.experiment_id.in_([run.id for run in runs]),
        metrics.c.epoch.between(epoch - spec.last_epochs + 1, epoch),
    )
    return float(connection.execute(query).scalar_one())
