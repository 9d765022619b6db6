"""The course of a sweep: trials, then the confirmation, then the verdict.

All of it is kept in SQL, so a new driver or dispatcher goes on where the last one stopped.
Results are worked out in reads, and a write takes on one batch of trials, so that no sweep keeps
other writers waiting.
"""

from sqlalchemy import Connection, delete, select

from dropworks.comparison import table
from dropworks.schemas import ACTIVE, Status
from dropworks.spec.configuration import label
from dropworks.spec.space import Point
from dropworks.spec.sweep import SweepSpec
from dropworks_service.database import tables
from dropworks_service.database.engine import Database, now
from dropworks_service.queue import logs, states
from dropworks_service.queue.states import AnyRow
from dropworks_service.sweeps import asha, comparisons, confirmation, trials

_BATCH_TRIALS = 16
_BATCH_RUNS = 200
_trial, _run = tables.trials.c, tables.experiments.c


def active(connection: Connection, sweep_id: str) -> AnyRow | None:
    sweep = states.find(connection, tables.sweeps, sweep_id)
    return sweep if sweep and sweep.status in ACTIVE else None


def advance(database: Database, sweep_id: str) -> None:
    """Do the next batch of all that is due."""
    with database.read() as connection:
        if (sweep := active(connection, sweep_id)) is None:
            return
        spec = SweepSpec.model_validate(sweep.spec)
        results = trials.results(connection, sweep, spec, _batch(spec))
        uneven = asha.uneven(connection, sweep, spec)[: _batch(spec)]
    with database.write(announce=False) as connection:
        if (before := active(connection, sweep_id)) is None:
            return
        sweep = _keep_time(connection, before, spec)
        for result in results:
            trials.end(connection, sweep, result)
        if results:
            sweep = states.change(connection, sweep, fruitless_attempts=0)
        if sweep.status_reason:  # it named a fault of the database, which has passed
            sweep = states.change(connection, sweep, status_reason=None)
        for number in uneven:
            asha.pace(connection, sweep, spec, number)
        started = start_due(connection, sweep, spec)
        has_more = sweep.takes_trials or trials.count(connection, sweep, _trial.phase != "ended")
    if results or uneven or started or sweep != before:
        database.changes.announce()
    if not (has_more or sweep.search_ended):
        _end_search(database, sweep, spec)


def start_due(connection: Connection, sweep: AnyRow, spec: SweepSpec) -> bool:
    """Start a batch of the planned trials that there is room for. True if there were any."""
    assert spec.concurrency
    room = spec.concurrency - trials.count(connection, sweep, _trial.phase == "open")
    # Trials that Tune can't prune need not wait for it, so the runners never do either.
    ready = _trial.phase == "planned"
    if spec.stop_early == "asha" and not sweep.search_ended:
        ready &= _trial.number <= max(sweep.followed, spec.concurrency - 1)
    due = trials.of(connection, sweep, ready, limit=min(room, _batch(spec)))
    for trial in due:
        trials.start(connection, sweep, spec, trial)
    return bool(due)


def propose(connection: Connection, sweep: AnyRow, point: Point) -> bool:
    """Add the searcher's choice. False if the sweep has that configuration or enough of them."""
    spec = SweepSpec.model_validate(sweep.spec)
    found = spec.configuration(point)
    if not sweep.takes_trials or trials.count(connection, sweep, _trial.key == found.key):
        return False
    trials.add(connection, sweep, "search", [trials.planned(point, found)])
    if trials.count(connection, sweep, _trial.role == "search") == spec.trials:
        states.change(connection, sweep, takes_trials=False)
    start_due(connection, sweep, spec)
    return True


def follow(connection: Connection, sweep: AnyRow, number: int, epoch: int) -> bool:
    """Tune has taken up a trial, and lets it go on past this epoch. True if any run changed."""
    spec, changed = SweepSpec.model_validate(sweep.spec), False
    if number > sweep.followed:
        changed = start_due(connection, states.change(connection, sweep, followed=number), spec)
    behind = _trial.number == number, _trial.cleared < epoch, _trial.phase == "open"
    for trial in trials.of(connection, sweep, *behind):
        trials.change(connection, trial, cleared=epoch)
        changed |= asha.pace(connection, sweep, spec, number)
    return changed


def is_over(connection: Connection, sweep: AnyRow) -> bool:
    return bool(sweep.search_ended) and not trials.count(connection, sweep, _trial.phase != "ended")


def finish(database: Database, sweep_id: str) -> bool:
    """Write the verdict, and end the sweep. False if it was stopped meanwhile."""
    with database.read() as connection:
        if (sweep := active(connection, sweep_id)) is None:
            return False
        comparison = comparisons.of_sweep(connection, sweep, final=True)
    verdict = f"\n{table.text(comparison)}" if any(row.n for row in comparison.items) else None
    with database.write() as connection:
        if (sweep := active(connection, sweep_id)) is None:
            return False
        if verdict:
            logs.write(connection, sweep.id, verdict)
            states.move(connection, sweep, Status.SUCCEEDED)
        else:
            cause = comparison.items[0].left_out[0]
            reason = f"none of its experiments succeeded; {cause.experiment_id}: {cause.reason}"
            states.move(connection, sweep, Status.FAILED, reason)
    return True


def _batch(spec: SweepSpec) -> int:
    """How many trials one write takes on."""
    return min(_BATCH_TRIALS, _BATCH_RUNS // max(len(spec.seeds), spec.confirmation))


def _keep_time(connection: Connection, sweep: AnyRow, spec: SweepSpec) -> AnyRow:
    """Start the clock with the first experiment, and end the search at the time limit."""
    if sweep.status == Status.QUEUED:
        begun = (_run.attempt > 0) | _run.finished_at.is_not(None)
        if not connection.scalar(select(_run.id).where(_run.sweep_id == sweep.id, begun).limit(1)):
            return sweep
        sweep = states.move(connection, sweep, Status.RUNNING)
    if spec.time_limit is None or sweep.search_ended:
        return sweep
    if connection.scalar(select(now())) < sweep.started_at + sweep.paused_seconds + spec.time_limit:
        return sweep
    searching = select(_trial.id).where(_trial.sweep_id == sweep.id, _trial.role == "search")
    going_on = _run.trial_id.in_(searching), _run.stop_as.is_(None)
    cut_short = sorted(trials.with_unfinished_runs(connection, sweep, *going_on))
    batch = cut_short[: states.BATCH_MOVES // len(spec.seeds)]
    trials.prune(connection, batch, "the sweep reached its time limit")
    untried = _trial.sweep_id == sweep.id, _trial.phase == "planned"
    if connection.execute(delete(tables.trials).where(*untried)).rowcount or sweep.takes_trials:
        logs.write(connection, sweep.id, "The time limit is reached, so no more trials start.")
    return states.change(connection, sweep, takes_trials=False)


def _end_search(database: Database, sweep: AnyRow, spec: SweepSpec) -> None:
    """Every trial has ended, so what is read here stays true until the confirmation is written."""
    with database.read() as connection:
        finalists = confirmation.finalists(connection, sweep, spec) if spec.confirmation else []
    with database.write() as connection:
        if (current := active(connection, sweep.id)) is None or current.search_ended:
            return
        sweep = states.change(connection, current, search_ended=True)
        if finalists:
            pair = [trials.planned(None, trials.configuration(row)) for row in finalists]
            trials.add(connection, sweep, "confirmation", pair)
            best, seeds = label(finalists[0].params), f"{spec.confirmation} fresh seeds"
            logs.write(connection, sweep.id, f"Running {best} and the baseline on {seeds}.")
            start_due(connection, sweep, spec)
