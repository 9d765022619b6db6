"""Cutting the pilot or the search short, at the time limit or at the end of its budget."""

import math

from sqlalchemy import Connection, delete, exists, select

from dropworks.spec.sweep import SweepSpec
from dropworks_service.database.tables import EpochRow, ExperimentRow, Role, SweepRow, TrialRow
from dropworks_service.queue import logs, states
from dropworks_service.sweeps import budget, trials


def is_past_time_limit(used: float, spec: SweepSpec) -> bool:
    return used >= (spec.time_limit or math.inf)


def reached(connection: Connection, sweep: SweepRow, spec: SweepSpec) -> str | None:
    """What the present phase has run into, if anything.

    A budget spares a pilot until it has timed an epoch, and a search until it has a challenger.
    """
    if sweep.phase not in ("pilot", "search") or not (spec.budget or spec.time_limit):
        return None
    used = budget.elapsed(connection, sweep)
    if sweep.phase == "pilot":
        epochs = select(EpochRow.epoch).join(ExperimentRow).filter_by(sweep_id=sweep.id)
        is_over = used >= budget.pilot_seconds(spec) and connection.scalar(epochs.limit(1))
        return "time for the pilot" if is_over else None
    if is_past_time_limit(used, spec):
        return "time limit"
    challengers = TrialRow.role == "search", TrialRow.standing == "complete"
    if not (spec.budget and trials.count(connection, sweep, *challengers)):
        return None
    affordable = budget.Budget.measure(connection, sweep, spec).affords_search()
    return None if affordable else "budget for the search"


def cut_short(connection: Connection, sweep: SweepRow, spec: SweepSpec, limit: str) -> SweepRow:
    """Prune a batch of what runs, and drop the trials that have not begun."""
    role: Role = "pilot" if sweep.phase == "pilot" else "search"
    ours = TrialRow.sweep_id == sweep.id, TrialRow.role == role
    going_on = (
        ExperimentRow.trial_id.in_(select(TrialRow.id).where(*ours)),
        ExperimentRow.stop_as.is_(None),
    )
    running = sorted(trials.with_unfinished_runs(connection, sweep, *going_on))
    batch = max(states.BATCH_MOVES // (len(spec.first_seeds) * spec.runs_per_seed), 1)
    trials.prune(connection, running[:batch], f"the sweep reached its {limit}")
    untried = TrialRow.phase == "planned", ~exists().where(ExperimentRow.trial_id == TrialRow.id)
    dropped = connection.execute(delete(TrialRow).where(*ours, *untried)).rowcount
    if role == "pilot":
        return sweep
    if dropped or sweep.takes_trials:
        logs.write(connection, sweep.id, f"The {limit} is reached, so no more trials start.")
    return states.change(connection, sweep, takes_trials=False)
