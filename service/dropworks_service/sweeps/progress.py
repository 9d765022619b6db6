"""The course of a sweep: a pilot, the search, a race, the confirmation, a final fit, the verdict.

All of it is kept in SQL, so a new driver or dispatcher goes on where the last one stopped.
Results are worked out in reads, and a write takes on one batch of trials, so that no sweep keeps
other writers waiting.
"""

from collections.abc import Callable

from sqlalchemy import Connection, select

from dropworks.comparison import table
from dropworks.schemas import ACTIVE, PhaseName, Status, SweepVerdict
from dropworks.spec.space import Point
from dropworks.spec.sweep import SweepSpec
from dropworks.storage import Storage
from dropworks_service.database.engine import Database
from dropworks_service.database.tables import ExperimentRow, SweepRow, TrialRow
from dropworks_service.queue import logs, states
from dropworks_service.sweeps import (
    asha,
    comparisons,
    confirmation,
    deadlines,
    final_fit,
    pilot,
    selection,
    steps,
    stored,
    trials,
)

_BATCH_TRIALS = 16
_BATCH_RUNS = 200
_NEXT_STEP: dict[PhaseName, Callable[[Database, Storage, SweepRow, SweepSpec], steps.Step]] = {
    "pilot": pilot.next_step,
    "search": selection.next_step,
    "race": selection.next_step,
    "confirmation": confirmation.next_step,
    "final fit": final_fit.next_step,
}
"""What decides how a sweep goes on, once all the trials of a phase have ended."""


def active(connection: Connection, sweep_id: str) -> SweepRow | None:
    sweep = states.find(connection, SweepRow, sweep_id)
    return sweep if sweep and sweep.status in ACTIVE else None


def advance(database: Database, storage: Storage, sweep_id: str) -> None:
    """Do the next batch of all that is due."""
    with database.read() as connection:
        if (sweep := active(connection, sweep_id)) is None:
            return
        spec = stored.spec_of(sweep)
        results = trials.results(connection, sweep, spec, _batch(spec))
        uneven = asha.uneven(connection, sweep, spec)[: _batch(spec)]
        limit = deadlines.reached(connection, sweep, spec)
    with database.write(announce=False) as connection:
        before = active(connection, sweep_id)
        if before is None or before.phase != sweep.phase:
            return
        sweep = _start_clock(connection, before)
        if limit:
            sweep = deadlines.cut_short(connection, sweep, spec, limit)
        for result in results:
            trials.end(connection, sweep, result)
        if results:
            sweep = states.change(connection, sweep, attempts_without_progress=0)
        if sweep.status_reason:  # an active sweep stores no reason but a past database fault
            sweep = states.change(connection, sweep, status_reason=None)
        for number in uneven:
            asha.pace(connection, sweep, spec, number)
        started = start_due(connection, sweep, spec)
        position = steps.position(connection, sweep)
    if results or uneven or started or limit or sweep != before:
        database.changes.announce()
    while position:
        step = _NEXT_STEP[sweep.phase](database, storage, sweep, stored.spec_of(sweep))
        with database.write() as connection:
            current = active(connection, sweep_id)
            if current is None or steps.position(connection, current) != position:
                return  # It was stopped meanwhile, or another thread has taken this step.
            sweep = steps.take(connection, current, step)
            start_due(connection, sweep, stored.spec_of(sweep))
            position = steps.position(connection, sweep)


def start_due(connection: Connection, sweep: SweepRow, spec: SweepSpec) -> bool:
    """Start a batch of the planned trials that there is room for. True if there were any."""
    assert spec.concurrency
    room = spec.concurrency - trials.count(connection, sweep, TrialRow.phase == "open")
    # Without ASHA, a trial starts before Tune has taken it up, so no runner waits for Tune.
    ready = TrialRow.phase == "planned"
    if sweep.phase == "pilot":
        ready &= TrialRow.role == "pilot"
    elif spec.stop_early == "asha" and not sweep.search_ended:
        ready &= TrialRow.number <= max(sweep.last_followed_trial, spec.concurrency - 1)
    due = trials.of(connection, sweep, ready, limit=min(room, _batch(spec)))
    for trial in due:
        trials.start(connection, sweep, spec, trial)
    return bool(due)


def propose(connection: Connection, sweep: SweepRow, point: Point) -> bool:
    """Add the searcher's choice. False if the sweep has that configuration or enough of them."""
    spec = stored.spec_of(sweep)
    found = spec.configuration(point)
    same = TrialRow.key == found.key, TrialRow.role != "pilot"
    if not sweep.takes_trials or trials.count(connection, sweep, *same):
        return False
    trials.add(connection, sweep, "search", [trials.planned(point, found)])
    drawn = TrialRow.role == "search", TrialRow.point.is_not(None)
    if trials.count(connection, sweep, *drawn) == spec.trials:
        states.change(connection, sweep, takes_trials=False)
    start_due(connection, sweep, spec)
    return True


def follow(connection: Connection, sweep: SweepRow, number: int, epoch: int) -> bool:
    """Tune has taken up a trial, and lets it go on past this epoch. True if any run changed."""
    spec, changed = stored.spec_of(sweep), False
    if number > sweep.last_followed_trial:
        changed = start_due(
            connection, states.change(connection, sweep, last_followed_trial=number), spec
        )
    behind = TrialRow.number == number, TrialRow.judged_epoch < epoch, TrialRow.phase == "open"
    for trial in trials.of(connection, sweep, *behind):
        trials.change(connection, trial, judged_epoch=epoch)
        changed |= asha.pace(connection, sweep, spec, number)
    return changed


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
            states.move(connection, sweep, Status.SUCCEEDED, verdict=gist)
        else:
            cause = comparison.items[0].left_out[0]
            reason = f"none of its experiments succeeded; {cause.experiment_id}: {cause.reason}"
            states.move(connection, sweep, Status.FAILED, reason)
    return True


def _batch(spec: SweepSpec) -> int:
    """How many trials one write takes on."""
    runs = max(len(spec.first_seeds), spec.confirmation) * spec.runs_per_seed
    return max(min(_BATCH_TRIALS, _BATCH_RUNS // runs), 1)


def _start_clock(connection: Connection, sweep: SweepRow) -> SweepRow:
    """A sweep runs from when its first experiment does."""
    if sweep.status != Status.QUEUED:
        return sweep
    begun = (ExperimentRow.attempt > 0) | ExperimentRow.finished_at.is_not(None)
    query = select(ExperimentRow.id).where(ExperimentRow.sweep_id == sweep.id, begun)
    has_begun = connection.scalar(query.limit(1))
    return states.move(connection, sweep, Status.RUNNING) if has_begun else sweep
