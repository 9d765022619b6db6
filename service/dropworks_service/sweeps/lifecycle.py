"""What users do to sweeps: submit, read, stop and resume."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, func, insert, select

from dropworks.comparison.racing import race_runs
from dropworks.errors import StorageError
from dropworks.messages import counted
from dropworks.schemas import ACTIVE, Status, Sweep
from dropworks.spec import ExperimentSpec, SpecError
from dropworks.spec.configuration import within
from dropworks.spec.space import probe_points
from dropworks.spec.sweep import DEFAULT_EPOCHS, Plan, SweepSpec
from dropworks.storage import Storage
from dropworks_service import experiments
from dropworks_service.database import rows
from dropworks_service.database.engine import OUTAGES, Database, now
from dropworks_service.database.tables import SEARCHED, Document, ExperimentRow, SweepRow, TrialRow
from dropworks_service.errors import Conflict
from dropworks_service.experiments.idempotency import Submission
from dropworks_service.queue import cluster, logs, states
from dropworks_service.queue.capacity import Capacity
from dropworks_service.queue.waiting import Waiting
from dropworks_service.sweeps import hardware, pilot, progress, trials

logger = logging.getLogger(__name__)

MAX_DRIVERS = 8


def submit(
    database: Database, submission: Submission, spec: SweepSpec, plan: Plan, *, can_grow: bool
) -> SweepRow:
    """Store a sweep with its `spec.plan()`, and queue its first trials."""
    with database.read() as connection:
        if earlier := submission.earlier(connection, SweepRow):
            return earlier
        capacity = cluster.read(connection).capacity
    concurrency = default_concurrency(spec, plan, capacity, can_grow=can_grow)
    spec = spec.model_copy(update={"concurrency": spec.concurrency or concurrency})
    planned, candidates = [trials.planned(*each) for each in plan], spec.baseline_configurations()
    baselines, others = planned[: len(candidates)], planned[len(candidates) :]
    piloted = pilot.first_trials(spec, plan) if spec.needs_pilot else []
    statement = insert(SweepRow).values(
        {"id": states.new_id(SweepRow), "status": Status.QUEUED, "created_at": now()}
        | {"name": spec.name, "owner": submission.owner, "priority": spec.priority}
        | {"spec": spec.model_dump(mode="json"), "nodes": cluster.nodes_of(capacity)}
        | {"takes_trials": spec.search == "tpe", "phase": "pilot" if piloted else "search"}
    )

    def create() -> SweepRow:
        sweep = rows.one(connection, statement.returning(SweepRow))
        trials.add(connection, sweep, "baseline", baselines)
        trials.add(connection, sweep, "search", others)
        trials.add(connection, sweep, "pilot", piloted)
        tried = len(others) + ((spec.trials or 0) if sweep.takes_trials else 0)
        logs.write(connection, sweep.id, _announcement(spec, len(baselines), tried))
        if piloted:
            logs.write(connection, sweep.id, pilot.announcement(len(piloted), DEFAULT_EPOCHS))
        progress.start_due(connection, sweep, spec)
        return sweep

    with database.write() as connection:
        return submission.once(connection, SweepRow, create)


def _announcement(spec: SweepSpec, baselines: int, tried: int) -> str:
    against = "the baseline" if baselines == 1 else f"{baselines} candidates for the baseline"
    seeds = f"each on {counted(len(spec.first_seeds), 'seed')}"
    size = f"{counted(tried, 'trial')}, {'in a race over seeds' if spec.races else seeds}"
    folds = f", with {spec.folds} folds" if spec.folds else ""
    return f"Searching by {spec.search}: {against} and {size}{folds}."


def possible_specs(spec: SweepSpec, plan: Plan, section: str) -> list[ExperimentSpec]:
    """The specs of the plan, and a probe of what TPE may choose in this section of a spec."""
    found = [configuration.spec for _, configuration in plan]
    if spec.search == "tpe" and any(within(path, section) for path in spec.space):
        found += (spec.configuration(point).spec for point in probe_points(spec.space))
    return found


def default_concurrency(spec: SweepSpec, plan: Plan, capacity: Capacity, *, can_grow: bool) -> int:
    """Enough trials to fill the cluster, and a few more. Refuses what the cluster can't hold."""
    found = possible_specs(spec, plan, "resources")
    requests = {each.resources.model_dump_json(): each.resources for each in found}
    shapes = [hardware.shape_for(capacity, spec, r, can_grow=can_grow) for r in requests.values()]
    runs = len(spec.first_seeds) * spec.runs_per_seed
    # TPE and ASHA decide better on more results, so they keep fewer trials waiting in the queue.
    waiting = 1 if spec.adapts else 4
    return math.ceil(hardware.slots(capacity, shapes) / runs) + math.ceil(waiting / runs)


def get(connection: Connection, sweep_id: str) -> SweepRow:
    return states.get(connection, SweepRow, sweep_id)


def present(connection: Connection, found: Sequence[SweepRow], url: str) -> list[Sweep]:
    """Rows as the API shows them. `url` is the server's."""
    seen, ids = cluster.read(connection), [row.id for row in found]
    waiting = Waiting(connection, seen)
    tallies: dict[str | None, Counter[Status]] = defaultdict(Counter)
    reused: Counter[str | None] = Counter()
    superseded: Counter[str | None] = Counter()
    kinds = ExperimentRow.sweep_id, ExperimentRow.status
    of_those = func.count(ExperimentRow.reused_from), func.count(ExperimentRow.trial_id)
    by_status = select(*kinds, func.count(), *of_those)
    for id, status, number, copies, in_trials in connection.execute(
        by_status.where(ExperimentRow.sweep_id.in_(ids)).group_by(*kinds)
    ):
        tallies[id][status] = number
        reused[id] += copies
        superseded[id] += number - in_trials
    counts = func.count(), func.count(TrialRow.standing), func.count(TrialRow.point)
    by_sweep = select(TrialRow.sweep_id, *counts).where(
        TrialRow.sweep_id.in_(ids), TrialRow.role.in_(SEARCHED)
    )
    progress = {
        id: numbers for id, *numbers in connection.execute(by_sweep.group_by(TrialRow.sweep_id))
    }

    def shown(row: SweepRow) -> Sweep:
        (total, ended, drawn), tally = progress[row.id], tallies[row.id]
        total += row.spec["trials"] - drawn if row.takes_trials else 0
        to_come = max(_expected_runs(row.spec, total) + superseded[row.id], tally.total())
        reason = row.status_reason
        if row.status.active and not (reason or tally[Status.RUNNING]):
            reason = _what_it_waits_for(connection, row, waiting)
        return Sweep.model_validate(
            {
                **vars(row),
                "status_reason": reason,
                "phase": {"name": row.phase, "number": row.phase_number},
                "links": seen.links(url, f"sweeps/{row.id}", row.ray_job_id),
                "configurations": total,
                "configurations_ended": ended,
                "experiments": +tally,
                "reused": reused[row.id],
                "total_experiments": tally.total() if row.finished_at else to_come,
            }
        )

    return [shown(row) for row in found]


def _expected_runs(spec: Document, configurations: int) -> int:
    """Without those of a pilot, and if the confirmation takes all its looks."""
    if spec["seeds"] == "auto":
        searched = race_runs(configurations - 1, [1])
    else:
        searched = configurations * len(spec["seeds"])
    folds = spec.get("folds") or 1
    return int((searched + 2 * spec["confirmation"]) * folds + (folds > 1))


def _what_it_waits_for(connection: Connection, sweep: SweepRow, waiting: Waiting) -> str:
    def first(*where: ColumnElement[bool]) -> ExperimentRow | None:
        number = select(func.min(ExperimentRow.number)).where(
            ExperimentRow.sweep_id == sweep.id, *where
        )
        query = select(ExperimentRow).where(ExperimentRow.number == number.scalar_subquery())
        return rows.first(connection, query)

    if queued := first(ExperimentRow.status == Status.QUEUED):
        return str(waiting.reason(queued))
    if paused := first(ExperimentRow.status == Status.PAUSED, ~ExperimentRow.paused_by_asha):
        return f"waiting for {paused.id}, which is paused"
    for_tune = f"waiting for Ray Tune, which drives up to {MAX_DRIVERS} sweeps at once"
    return waiting.for_storage or for_tune


def move_all_but_last_batch(database: Database, sweep_id: str, status: Status) -> None:
    """Move a large sweep's experiments in batches, and leave the last to `stop` or `resume`.

    The sweep's own status changes with that last batch, so a request that was cut short shows as
    not done, and can be sent again.
    """
    # The head of the queue is resumed first and stopped last, so runners keep to its order.
    order = ExperimentRow.number if status.active else ExperimentRow.number.desc()
    waiting = select(ExperimentRow.id).where(
        ExperimentRow.sweep_id == sweep_id, states.may_move_to(status)
    )
    reason = None if status.active else f"its sweep is {status}"
    while True:
        with database.write() as connection:
            get(connection, sweep_id)
            ids = connection.scalars(waiting.order_by(order).limit(states.BATCH_MOVES + 1)).all()
            if len(ids) <= states.BATCH_MOVES:
                return
            batch = ExperimentRow.id.in_(ids[:-1])
            states.move_experiments(connection, batch, status, reason, **states.NO_LEASE)


def stop(connection: Connection, sweep: SweepRow, status: Status, reason: str) -> SweepRow:
    """Cancel, pause or fail a sweep, and stop its experiments."""
    if sweep.status != status:
        sweep = states.move(connection, sweep, status, reason, paused_at=now())
    ending = Status.PAUSED if status == Status.PAUSED else Status.CANCELLED
    experiments.stop_all(
        connection, ExperimentRow.sweep_id == sweep.id, ending, f"its sweep is {status}"
    )
    return sweep


def resume(connection: Connection, sweep: SweepRow) -> SweepRow:
    if not states.TRANSITIONS[sweep.status]:
        raise Conflict(
            f"{sweep.id} has ended ({sweep.status}): extend it, or submit its spec again."
        )
    experiments.resume_all(connection, ExperimentRow.sweep_id == sweep.id)
    if sweep.status != Status.PAUSED:
        return sweep
    pause = now() - sweep.paused_at if sweep.started_at and sweep.paused_at else 0
    return states.move(
        connection, sweep, Status.QUEUED, paused_seconds=pause + sweep.paused_seconds
    )


def advance_all(database: Database, storage: Storage) -> None:
    """Advance each active sweep, whatever becomes of the others."""
    with database.read() as connection:
        query = select(SweepRow.id).where(SweepRow.status.in_(ACTIVE))
        active = connection.scalars(query.order_by(SweepRow.number)).all()
    for sweep_id in active:
        try:
            progress.advance(database, storage, sweep_id)
        except Exception as error:
            # If the database is away, this write fails too, and that ends the round.
            with database.write(announce=False) as connection:
                if sweep := progress.active(connection, sweep_id):
                    _record_fault(connection, sweep, error)


def _record_fault(connection: Connection, sweep: SweepRow, error: Exception) -> None:
    """Fail the sweep. If the database or the storage is away, say so and leave it to be retried."""
    cause = str(getattr(error, "orig", None) or error).partition("\n")[0]
    if isinstance(error, SpecError):  # its model's plugin may have been removed
        stop(connection, sweep, Status.FAILED, str(error))
    elif not isinstance(error, (*OUTAGES, StorageError)):
        logger.error("The sweep %s failed", sweep.id, exc_info=error)
        reason = f"the server could not go on with it ({type(error).__name__}: {cause})"
        stop(connection, sweep, Status.FAILED, reason)
    else:
        awaited = f"for the {'storage' if isinstance(error, StorageError) else 'database'}: {cause}"
        if sweep.status_reason is None:
            logger.warning("The sweep %s waits %s", sweep.id, awaited)
            logs.write(connection, sweep.id, f"Waiting {awaited}")
        states.change(connection, sweep, status_reason=f"waiting {awaited}")


def needing_drivers(connection: Connection, driven: Sequence[str]) -> Sequence[SweepRow]:
    """The sweeps that need a driver. Past the limit on drivers, sweeps wait as rows."""
    query = select(SweepRow).where(SweepRow.status.in_(ACTIVE), SweepRow.id.not_in(driven))
    ordered = query.order_by(SweepRow.priority.desc(), SweepRow.number)
    return rows.every(connection, ordered.limit(max(MAX_DRIVERS - len(driven), 0)))


def lose_driver(connection: Connection, sweep_id: str, cause: str, max_retries: int) -> None:
    """Count a failed driver. The dispatcher starts another, unless too many got nowhere."""
    sweep = states.find(connection, SweepRow, sweep_id)
    if sweep is None or not sweep.status.active:
        return
    drivers = sweep.attempts_without_progress + 1
    sweep = states.change(connection, sweep, attempts_without_progress=drivers)
    if drivers > max_retries:
        reason = f"gave up after {drivers} drivers without progress: {cause}"
        stop(connection, sweep, Status.FAILED, reason)
    else:
        logs.write(connection, sweep.id, f"Its driver was lost ({cause}). Another takes over.")
