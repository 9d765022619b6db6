"""The course of a sweep: trials, then the confirmation, then the verdict.

All of it is kept in SQL, so a new driver or dispatcher goes on where the last one stopped.
"""

from sqlalchemy import Connection, delete, func, select

from dropworks.comparison import table
from dropworks.comparison.ranking import Question, compare
from dropworks.comparison.results import Comparison
from dropworks.comparison.verdict import best_challenger
from dropworks.resources import Status
from dropworks.spec.space import Point
from dropworks.spec.sweep import SweepSpec
from dropworks_service.store import comparisons, logs, rungs, states, tables, trials
from dropworks_service.store.database import now
from dropworks_service.store.states import AnyRow

_trial, _run = tables.trials.c, tables.experiments.c


def advance(connection: Connection, sweep: AnyRow, *, followed: int = 0) -> bool:
    """Do all that is due, and say whether anything was. Tune has taken up the trial `followed`."""
    spec, before = SweepSpec.model_validate(sweep.spec), sweep
    if followed > sweep.followed:
        sweep = states.change(connection, sweep, followed=followed)
    sweep = _keep_time(connection, sweep, spec)
    if ended := trials.end_finished(connection, sweep, spec):
        sweep = states.change(connection, sweep, fruitless_attempts=0)
    planned = trials.count(connection, sweep, _trial.phase == "planned")
    unfinished = trials.of(connection, sweep, _trial.phase == "open")
    if not (planned or unfinished or sweep.takes_trials or sweep.search_ended):
        sweep = states.change(connection, sweep, search_ended=True)
        _plan_confirmation(connection, sweep, spec)
    paced = spec.stop_early == "asha" and [
        trial
        for trial in unfinished
        if trial.role == "search" and rungs.pace(connection, spec, trial)
    ]

    # Trials that Tune can't prune need not wait for it, so the runners never do either.
    assert spec.concurrency
    ready = _trial.phase == "planned"
    if spec.stop_early == "asha" and not sweep.search_ended:
        ready &= _trial.number <= max(sweep.followed, spec.concurrency - 1)
    due = trials.of(connection, sweep, ready, limit=spec.concurrency - len(unfinished))
    for trial in due:
        trials.start(connection, sweep, spec, trial)
    return bool(ended or paced or due or sweep != before)


def propose(connection: Connection, sweep: AnyRow, point: Point) -> None:
    """Add the searcher's choice, unless the sweep has that configuration or enough of them."""
    spec = SweepSpec.model_validate(sweep.spec)
    found = spec.configuration(point)
    if sweep.takes_trials and not trials.count(connection, sweep, _trial.key == found.key):
        trials.add(connection, sweep, "search", [(point, found)])
        if trials.count(connection, sweep, _trial.role == "search") == spec.trials:
            states.change(connection, sweep, takes_trials=False)


def is_over(connection: Connection, sweep: AnyRow) -> bool:
    return bool(sweep.search_ended) and not trials.count(connection, sweep, _trial.phase != "ended")


def finish(connection: Connection, sweep: AnyRow, comparison: Comparison) -> None:
    if any(row.n for row in comparison.items):
        logs.write(connection, sweep.id, f"\n{table.text(comparison)}")
        states.move(connection, sweep, Status.SUCCEEDED)
    else:
        cause = comparison.items[0].left_out[0]
        reason = f"none of its experiments succeeded; {cause.experiment_id}: {cause.reason}"
        states.move(connection, sweep, Status.FAILED, reason)


def _keep_time(connection: Connection, sweep: AnyRow, spec: SweepSpec) -> AnyRow:
    """Start the clock with the first experiment, and end the search at the time limit."""
    if sweep.status == Status.QUEUED:
        begun = (_run.attempt > 0) | _run.finished_at.is_not(None)
        if not connection.scalar(select(func.count()).where(_run.sweep_id == sweep.id, begun)):
            return sweep
        sweep = states.move(connection, sweep, Status.RUNNING)
    if spec.time_limit is None or sweep.search_ended:
        return sweep
    if connection.scalar(select(now())) < sweep.started_at + sweep.paused_seconds + spec.time_limit:
        return sweep
    for trial in trials.of(connection, sweep, _trial.phase == "open", _trial.role == "search"):
        trials.prune(connection, trial, "the sweep reached its time limit")
    untried = _trial.sweep_id == sweep.id, _trial.phase == "planned"
    if connection.execute(delete(tables.trials).where(*untried)).rowcount or sweep.takes_trials:
        logs.write(connection, sweep.id, "The time limit is reached, so no more trials start.")
    return states.change(connection, sweep, takes_trials=False)


def _plan_confirmation(connection: Connection, sweep: AnyRow, spec: SweepSpec) -> None:
    if not spec.confirmation:
        return
    rows = trials.of(connection, sweep)
    groups = comparisons.groups(connection, spec, rows, ends_only=True)
    best = best_challenger(compare(groups, Question(spec.objective, spec.last_epochs)).items)
    if best and groups[0].finished:
        [winner] = (row for row in rows if row.params == best.params and row.role == "search")
        pair = [(None, trials.configuration(row)) for row in (winner, rows[0])]
        trials.add(connection, sweep, "confirmation", pair)
        seeds = f"{spec.confirmation} fresh seeds"
        logs.write(connection, sweep.id, f"Running {best.label} and the baseline on {seeds}.")
