"""Early stopping: what a trial reports at each rung, and how its seeds get there together."""

import math
from collections.abc import Sequence

from sqlalchemy import Connection, update

from dropworks.comparison.table import plain
from dropworks.protocol import TrialScore
from dropworks.schemas import Status
from dropworks.spec.sweep import SweepSpec
from dropworks_service import experiments
from dropworks_service.database import metrics
from dropworks_service.database.tables import ExperimentRow, SweepRow, TrialRow
from dropworks_service.sweeps import trials

_PAUSE_REASON = "waiting for its other seeds, so that ASHA can judge them together"
_JUDGED = TrialRow.role == "search", TrialRow.phase == "open"


def next_score(
    connection: Connection, spec: SweepSpec, trial: TrialRow, after: int
) -> TrialScore | None:
    """The trial at its first rung past the epoch `after`, or at its end. None until it is there."""
    if rung := _next_rung(spec, trial, after):
        lost = Status.FAILED, Status.CANCELLED
        runs = [run for run in trials.runs(connection, trial) if run.status not in lost]
        if runs and all(run.epochs >= rung for run in runs):
            undecided = (
                trial.role == "search" and trial.phase == "open" and trial.judged_epoch < rung
            )
            score = _score(connection, spec, runs, rung)
            return TrialScore(epoch=rung, score=score, prunable=undecided, done=False)
    if trial.phase != "ended":
        return None
    final = trial.score if trial.standing == "complete" else None
    return TrialScore(
        epoch=trial.spec["training"]["epochs"], score=final, prunable=False, done=True
    )


def prune(connection: Connection, spec: SweepSpec, trial: TrialRow, at: TrialScore) -> None:
    standing = f"{spec.objective} {plain(at.score, spec.objective)} at epoch {at.epoch}"
    trials.prune(connection, [trial.id], f"{standing} was in the worse half")
    trials.change(connection, trial, score=at.score, judged_epoch=at.epoch)


def uneven(connection: Connection, sweep: SweepRow, spec: SweepSpec) -> list[int]:
    """The numbers of the trials in which `pace` would change something."""
    if spec.stop_early != "asha":
        return []
    begun = TrialRow.id.in_(
        trials.with_unfinished_runs(connection, sweep, ExperimentRow.attempt > 0)
    )
    found = trials.of(connection, sweep, *_JUDGED, begun)
    return [trial.number for trial in found if any(_out_of_step(connection, spec, trial))]


def pace(connection: Connection, sweep: SweepRow, spec: SweepSpec, number: int) -> bool:
    """Pause a trial's seeds that are past the next rung while others wait. True for any change.

    Where seeds take turns, all but the last would otherwise finish before any could be pruned.
    """
    if not (found := trials.of(connection, sweep, *_JUDGED, TrialRow.number == number)):
        return False
    held, early = _out_of_step(connection, spec, found[0])
    experiments.resume_all(connection, ExperimentRow.id.in_(held))
    experiments.stop_all(connection, ExperimentRow.id.in_(early), Status.PAUSED, _PAUSE_REASON)
    if early:
        paused = update(ExperimentRow).where(ExperimentRow.id.in_(early))
        connection.execute(paused.values(paused_by_asha=True))
    return bool(held or early)


def _out_of_step(
    connection: Connection, spec: SweepSpec, trial: TrialRow
) -> tuple[list[str], list[str]]:
    """The ids of the runs to resume, which are short of the next rung, and of those to pause."""
    rung, runs = (
        _next_rung(spec, trial, trial.judged_epoch) or math.inf,
        trials.runs(connection, trial),
    )
    behind = [run for run in runs if run.epochs < rung]
    held = [run.id for run in behind if run.paused_by_asha]
    if not (held or any(run.status == Status.QUEUED for run in behind)):
        return [], []
    ahead = [run for run in runs if run.epochs >= rung]
    return held, [run.id for run in ahead if run.status.active and not run.stop_as]


def _next_rung(spec: SweepSpec, trial: TrialRow, after: int) -> int | None:
    epochs = trial.spec["training"]["epochs"]
    return next((rung for rung in spec.rungs() if after < rung < epochs), None)


def _score(
    connection: Connection, spec: SweepSpec, runs: Sequence[trials.RunProgress], epoch: int
) -> float | None:
    """The mean of the scores that the runs would have if they had ended at this epoch."""
    objective, scores = spec.scoring, []
    for run in runs:
        epochs = metrics.last_epochs(connection, run.id, objective.last_epochs, up_to=epoch)
        scores.append(objective.score([each.get(objective.field) for each in epochs]))
    measured = [score for score in scores if score is not None]
    return math.fsum(measured) / len(measured) if measured else None
