"""The course of a sweep: trials, then the confirmation, then the verdict.

All of it is kept in SQL, so a new driver or dispatcher goes on where the last one stopped.
Results are worked out in reads, and a write takes on one batch of trials, so that no sweep keeps
other writers waiting.
"""

from sqlalchemy import Connection, delete, select

from dropworks.comparison import table
from dropworks.schemas import ACTIVE, Status, SweepVerdict
from dropworks.spec.configuration import label
from dropworks.spec.space import Point
from dropworks.spec.sweep import SweepSpec
from dropworks.storage import Storage
from dropworks_service.database.engine import Database, now
from dropworks_service.database.tables import ExperimentRow, SweepRow, TrialRow
from dropworks_service.queue import logs, states
from dropworks_service.sweeps import asha, comparisons, confirmation, trials

_BATCH_TRIALS = 16
_BATCH_RUNS = 200


def active(connection: Connection, sweep_id: str) -> SweepRow | None:
    sweep = states.find(connection, SweepRow, sweep_id)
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
        sweep = _apply_time_limit(connection, before, spec)
        for result in results:
            trials.end(connection, sweep, result)
        if results:
            sweep = states.change(connection, sweep, attempts_without_progress=0)
        if sweep.status_reason:  # an active sweep stores no reason but a past database fault
            sweep = states.change(connection, sweep, status_reason=None)
        for number in uneven:
            asha.pace(connection, sweep, spec, number)
        started = start_due(connection, sweep, spec)
        has_more = sweep.takes_trials or trials.count(connection, sweep, TrialRow.phase != "ended")
    if results or uneven or started or sweep != before:
        database.changes.announce()
    if not (has_more or sweep.search_ended):
        _end_search(database, sweep, spec)


def start_due(connection: Connection, sweep: SweepRow, spec: SweepSpec) -> bool:
    """Start a batch of the planned trials that there is room for. True if there were any."""
    assert spec.concurrency
    room = spec.concurrency - trials.count(connection, sweep, TrialRow.phase == "open")
    # Without ASHA, a trial starts before Tune has taken it up, so no runner waits for Tune.
    ready = TrialRow.phase == "planned"
    if spec.stop_early == "asha" and not sweep.search_ended:
        ready &= TrialRow.number <= max(sweep.last_followed_trial, spec.concurrency - 1)
    due = trials.of(connection, sweep, ready, limit=min(room, _batch(spec)))
    for trial in due:
        trials.start(connection, sweep, spec, trial)
    return bool(due)


def propose(connection: Connection, sweep: SweepRow, point: Point) -> bool:
    """Add the searcher's choice. False if the sweep has that configuration or enough of them."""
    spec = SweepSpec.model_validate(sweep.spec)
    found = spec.configuration(point)
    if not sweep.takes_trials or trials.count(connection, sweep, TrialRow.key == found.key):
        return False
    trials.add(connection, sweep, "search", [trials.planned(point, found)])
    if trials.count(connection, sweep, TrialRow.role == "search") == spec.trials:
        states.change(connection, sweep, takes_trials=False)
    start_due(connection, sweep, spec)
    return True


def follow(connection: Connection, sweep: SweepRow, number: int, epoch: int) -> bool:
    """Tune has taken up a trial, and lets it go on past this epoch. True if any run changed."""
    spec, changed = SweepSpec.model_validate(sweep.spec), False
    if number > sweep.last_followed_trial:
        changed = start_due(
            connection, states.change(connection, sweep, last_followed_trial=number), spec
        )
    behind = TrialRow.number == number, TrialRow.judged_epoch < epoch, TrialRow.phase == "open"
    for trial in trials.of(connection, sweep, *behind):
        trials.change(connection, trial, judged_epoch=epoch)
        changed |= asha.pace(connection, sweep, spec, number)
    return changed


def is_over(connection: Connection, sweep: SweepRow) -> bool:
    return sweep.search_ended and not trials.count(connection, sweep, TrialRow.phase != "ended")


def finish(database: Database, storage: Storage, sweep_id: str) -> bool:
    """Write the verdict, and end the sweep. False if it was stopped meanwhile."""
    comparison = comparisons.of_sweep(database, storage, sweep_id, final=True)
    gist = comparison.verdict.model_dump(mode="json", include=set(SweepVerdict.model_fields))
    verdict = f"\n{table.text(comparison)}" if any(row.n for row in comparison.items) else None
    with database.write() as connection:
        if (sweep := active(connection, sweep_id)) is None:
            return False
        if verdict:
            logs.write(connection, sweep.id, verdict)
            states.move(connection, sweep, Status.SUCCEEDED, phase="verdict", verdict=gist)
        else:
            cause = comparison.items[0].left_out[0]
            reason = f"none of its experiments succeeded; {cause.experiment_id}: {cause.reason}"
            states.move(connection, sweep, Status.FAILED, reason)
    return True


def _batch(spec: SweepSpec) -> int:
    """How many trials one write takes on."""
    return min(_BATCH_TRIALS, _BATCH_RUNS // max(len(spec.first_seeds), spec.confirmation))


def _apply_time_limit(connection: Connection, sweep: SweepRow, spec: SweepSpec) -> SweepRow:
    """Start the clock with the first experiment, and end the search at the time limit."""
    if sweep.status == Status.QUEUED:
        begun = (ExperimentRow.attempt > 0) | ExperimentRow.finished_at.is_not(None)
        if not connection.scalar(
            select(ExperimentRow.id).where(ExperimentRow.sweep_id == sweep.id, begun).limit(1)
        ):
            return sweep
        sweep = states.move(connection, sweep, Status.RUNNING)
    if spec.time_limit is None or sweep.search_ended or sweep.started_at is None:
        return sweep
    deadline = sweep.started_at + sweep.paused_seconds + spec.time_limit
    if connection.execute(select(now())).scalar_one() < deadline:
        return sweep
    searching = select(TrialRow.id).where(TrialRow.sweep_id == sweep.id, TrialRow.role == "search")
    going_on = ExperimentRow.trial_id.in_(searching), ExperimentRow.stop_as.is_(None)
    cut_short = sorted(trials.with_unfinished_runs(connection, sweep, *going_on))
    batch = cut_short[: states.BATCH_MOVES // len(spec.first_seeds)]
    trials.prune(connection, batch, "the sweep reached its time limit")
    untried = TrialRow.sweep_id == sweep.id, TrialRow.phase == "planned"
    if connection.execute(delete(TrialRow).where(*untried)).rowcount or sweep.takes_trials:
        logs.write(connection, sweep.id, "The time limit is reached, so no more trials start.")
    return states.change(connection, sweep, takes_trials=False)


def _end_search(database: Database, sweep: SweepRow, spec: SweepSpec) -> None:
    """Every trial has ended, so what is read here stays true until the confirmation is written."""
    with database.read() as connection:
        finalists = confirmation.finalists(connection, sweep, spec) if spec.confirmation else []
    with database.write() as connection:
        if (current := active(connection, sweep.id)) is None or current.search_ended:
            return
        sweep = states.change(connection, current, phase="confirmation")
        if finalists:
            pair = [trials.planned(None, trials.configuration(row)) for row in finalists]
            trials.add(connection, sweep, "confirmation", pair)
            best, seeds = label(finalists[0].params), f"{spec.confirmation} fresh seeds"
            logs.write(connection, sweep.id, f"Running {best} and the baseline on {seeds}.")
            start_due(connection, sweep, spec)
