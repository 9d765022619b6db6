"""Early stopping: what a trial reports at each rung, and how its seeds get there together."""

from collections.abc import Sequence

from sqlalchemy import Connection, func, select

from dropworks.comparison.table import plain
from dropworks.protocol import Reading
from dropworks.resources import Status
from dropworks.spec.sweep import SweepSpec
from dropworks_service.store import experiments, trials
from dropworks_service.store.states import AnyRow
from dropworks_service.store.tables import metrics

HELD = "waiting for its other seeds, so that ASHA can judge them together"


def reading(connection: Connection, spec: SweepSpec, trial: AnyRow, after: int) -> Reading | None:
    """The trial at its first rung past the epoch `after`, or at its end. None until it is there."""
    if rung := _next_rung(spec, trial, after):
        lost = Status.FAILED, Status.CANCELLED
        runs = [run for run in trials.runs(connection, trial) if run.status not in lost]
        if runs and all(run.epochs >= rung for run in runs):
            undecided = trial.role == "search" and trial.phase == "open" and trial.cleared < rung
            score = _score(connection, spec, runs, rung)
            return Reading(epoch=rung, score=score, prunable=undecided, done=False)
    if trial.phase != "ended":
        return None
    final = trial.score if trial.standing == "complete" else None
    return Reading(epoch=trial.spec["training"]["epochs"], score=final, prunable=False, done=True)


def prune(connection: Connection, spec: SweepSpec, trial: AnyRow, at: Reading) -> None:
    standing = f"{spec.objective} {plain(at.score, spec.objective)} at epoch {at.epoch}"
    trials.prune(connection, trial, f"{standing} was in the worse half")
    trials.change(connection, trial, score=at.score, cleared=at.epoch)


def pace(connection: Connection, spec: SweepSpec, trial: AnyRow) -> bool:
    """Pause the seeds that are past the next rung while others wait. True if anything changed.

    Where seeds take turns, all but the last would otherwise finish before any could be pruned.
    """
    rung, runs = _next_rung(spec, trial, trial.cleared), trials.runs(connection, trial)
    ahead = [run for run in runs if rung and run.epochs >= rung]
    behind = [run for run in runs if run not in ahead]
    due = [run for run in behind if run.status_reason == HELD]
    for run in due:
        experiments.resume(connection, run)
    if not (due or any(run.status == Status.QUEUED for run in behind)):
        return False
    early = [run for run in ahead if Status(run.status).active and not run.stop_as]
    for run in early:
        experiments.stop(connection, run, Status.PAUSED, HELD)
    return bool(due or early)


def _next_rung(spec: SweepSpec, trial: AnyRow, after: int) -> int | None:
    epochs = trial.spec["training"]["epochs"]
    return next((rung for rung in spec.rungs() if after < rung < epochs), None)


def _score(connection: Connection, spec: SweepSpec, runs: Sequence[AnyRow], epoch: int) -> float:
    query = select(func.avg(metrics.c[spec.objective])).where(
        metrics.c.experiment_id.in_([run.id for run in runs]),
        metrics.c.epoch.between(epoch - spec.last_epochs + 1, epoch),
    )
    return float(connection.execute(query).scalar_one())
