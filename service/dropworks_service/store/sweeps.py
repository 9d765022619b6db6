"""What users do to sweeps: submit, read, stop, resume and delete."""

import math
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection, delete, func, insert, select

from dropworks.resources import ACTIVE, UNFINISHED, Status, Sweep
from dropworks.spec import SpecError
from dropworks.spec.space import probe_points
from dropworks.spec.sweep import Plan, SweepSpec
from dropworks.words import counted
from dropworks_service.cluster.capacity import Capacity
from dropworks_service.errors import Conflict
from dropworks_service.store import (
    cluster,
    experiments,
    logs,
    queue,
    search,
    states,
    tables,
    trials,
)
from dropworks_service.store.database import Database, now
from dropworks_service.store.rungs import HELD
from dropworks_service.store.states import AnyRow
from dropworks_service.store.tables import sweeps

MAX_DRIVERS = 8
_MAX_DEFAULT_RUNS = 64
_trial, _run = tables.trials.c, tables.experiments.c


def submit(
    connection: Connection, spec: SweepSpec, plan: Plan, owner: str, *, can_grow: bool
) -> AnyRow:
    """Store a sweep with its `spec.plan()`, and queue its first trials."""
    capacity = cluster.read(connection).capacity
    concurrency = _concurrency(spec, plan, capacity, can_grow=can_grow)
    document = spec.model_dump(mode="json") | {"concurrency": spec.concurrency or concurrency}
    statement = insert(sweeps).values(
        {"id": states.new_id(sweeps), "status": Status.QUEUED, "created_at": now()}
        | {"name": spec.name, "owner": owner, "priority": spec.priority, "spec": document}
        | {"takes_trials": spec.search == "tpe", "nodes": cluster.nodes_of(capacity)}
    )
    sweep = connection.execute(statement.returning(sweeps)).one()
    trials.add(connection, sweep, "baseline", plan[:1])
    trials.add(connection, sweep, "search", plan[1:])
    others = counted(document["trials"] if sweep.takes_trials else len(plan) - 1, "trial")
    size = f"the baseline and {others}, each on {counted(len(spec.seeds), 'seed')}"
    logs.write(connection, sweep.id, f"Searching by {spec.search}: {size}.")
    search.advance(connection, sweep)
    return sweep


def _concurrency(spec: SweepSpec, plan: Plan, capacity: Capacity, *, can_grow: bool) -> int:
    """Enough trials to fill the cluster, and some to wait. Refuses what the cluster can't hold."""
    found = [configuration for _, configuration in plan]
    if spec.search == "tpe" and any(path.startswith("resources") for path in spec.space):
        found += map(spec.configuration, probe_points(spec.space))
    requests = {each.spec.resources.model_dump_json(): each.spec.resources for each in found}
    shapes = [capacity.shape_for(request, can_grow=can_grow) for request in requests.values()]
    runs = range(2, _MAX_DEFAULT_RUNS + 1)
    slots = 1 + bisect(runs, False, key=lambda n: not any(capacity.holds([s] * n) for s in shapes))
    # A trial that is chosen or started early knows fewer results, so adaptive searches keep few.
    waiting = 1 if spec.adapts else 4
    return math.ceil(slots / len(spec.seeds)) + math.ceil(waiting / len(spec.seeds))


def get(connection: Connection, sweep_id: str) -> AnyRow:
    return states.get(connection, sweeps, sweep_id)


def present(connection: Connection, rows: Sequence[AnyRow], url: str) -> list[Sweep]:
    """Rows as the API shows them. `url` is the server's."""
    seen, ids = cluster.read(connection), [row.id for row in rows]
    waiting = queue.Waiting(connection, seen)
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    by_status = select(_run.sweep_id, _run.status, func.count()).where(_run.sweep_id.in_(ids))
    for id, status, number in connection.execute(by_status.group_by(_run.sweep_id, _run.status)):
        tallies[id][status] = number
    searched = _trial.sweep_id.in_(ids), _trial.role != "confirmation"
    by_sweep = select(_trial.sweep_id, func.count(), func.count(_trial.standing)).where(*searched)
    progress = {
        id: numbers for id, *numbers in connection.execute(by_sweep.group_by(_trial.sweep_id))
    }

    def shown(row: AnyRow) -> Sweep:
        (total, ended), tally = progress[row.id], tallies[row.id]
        total = row.spec["trials"] + 1 if row.takes_trials else total
        to_come = total * len(row.spec["seeds"]) + 2 * row.spec["confirmation"]
        idle = Status(row.status).active and not tally[Status.RUNNING]
        return Sweep.model_validate(
            {
                **row._mapping,
                "status_reason": _hindrance(connection, row, waiting)
                if idle
                else row.status_reason,
                "links": seen.links(url, f"sweeps/{row.id}", row.ray_job_id),
                "configurations": total,
                "configurations_ended": ended,
                "experiments": +tally,
                "total_experiments": tally.total() if row.finished_at else to_come,
            }
        )

    return [shown(row) for row in rows]


def _hindrance(connection: Connection, sweep: AnyRow, waiting: queue.Waiting) -> str:
    runs = _unfinished(connection, sweep)
    if queued := next((run for run in runs if run.status == Status.QUEUED), None):
        return str(waiting.reason(queued))
    if paused := next((run for run in runs if run.status_reason != HELD), None):
        return f"waiting for {paused.id}, which is paused"
    return f"waiting for Ray Tune, which drives up to {MAX_DRIVERS} sweeps at once"


def stop(connection: Connection, sweep: AnyRow, status: Status, reason: str) -> AnyRow:
    """Cancel, pause or fail a sweep, and stop its experiments."""
    if sweep.status == status:
        return sweep
    sweep = states.move(connection, sweep, status, reason, paused_at=now())
    ending = Status.PAUSED if status == Status.PAUSED else Status.CANCELLED
    for run in _unfinished(connection, sweep):
        experiments.stop(connection, run, ending, f"its sweep is {status}")
    return sweep


def resume(connection: Connection, sweep: AnyRow) -> AnyRow:
    if not states.TRANSITIONS[sweep.status]:
        raise Conflict(f"{sweep.id} has ended ({sweep.status}): submit its spec again.")
    for run in _unfinished(connection, sweep):
        experiments.resume(connection, run)
    if sweep.status != Status.PAUSED:
        return sweep
    pause = now() - sweep.paused_at if sweep.started_at else 0
    return states.move(
        connection, sweep, Status.QUEUED, paused_seconds=pause + sweep.paused_seconds
    )


def advance_all(database: Database) -> None:
    with database.read() as connection:
        query = select(sweeps.c.id).where(sweeps.c.status.in_(ACTIVE))
        active = connection.scalars(query.order_by(sweeps.c.number)).all()
    for sweep_id in active:
        with database.write(announce=False) as connection:
            sweep = states.find(connection, sweeps, sweep_id)
            moved = sweep and sweep.status in ACTIVE and _advance_or_fail(connection, sweep)
        if moved:
            database.changes.announce()


def _advance_or_fail(connection: Connection, sweep: AnyRow) -> bool:
    try:
        return search.advance(connection, sweep)
    except SpecError as error:  # its model's plugin may have been removed
        stop(connection, get(connection, sweep.id), Status.FAILED, str(error))
        return True


def undriven(connection: Connection, driven: Sequence[str]) -> Sequence[AnyRow]:
    """The sweeps that need a driver. Past the limit on drivers, sweeps wait as rows."""
    query = select(sweeps).where(sweeps.c.status.in_(ACTIVE), sweeps.c.id.not_in(driven))
    ordered = query.order_by(sweeps.c.priority.desc(), sweeps.c.number)
    return connection.execute(ordered.limit(max(MAX_DRIVERS - len(driven), 0))).all()


def lose_driver(connection: Connection, sweep_id: str, cause: str, max_retries: int) -> None:
    """Count a failed driver. The dispatcher starts another, unless too many got nowhere."""
    sweep = states.find(connection, sweeps, sweep_id)
    if sweep is None or not Status(sweep.status).active:
        return
    sweep = states.change(connection, sweep, fruitless_attempts=sweep.fruitless_attempts + 1)
    if sweep.fruitless_attempts > max_retries:
        reason = f"gave up after {sweep.fruitless_attempts} drivers without progress: {cause}"
        stop(connection, sweep, Status.FAILED, reason)
    else:
        logs.write(connection, sweep.id, f"Its driver was lost ({cause}). Another takes over.")


def remove(connection: Connection, sweep: AnyRow) -> Sequence[str]:
    """Delete a sweep with its experiments. Returns their ids."""
    own = select(_run.id).where(_run.sweep_id == sweep.id)
    ids = connection.scalars(own).all()
    connection.execute(delete(tables.logs).where(tables.logs.c.work_id.in_(own)))
    states.remove(connection, sweep)
    return ids


def _unfinished(connection: Connection, sweep: AnyRow) -> Sequence[AnyRow]:
    own = _run.sweep_id == sweep.id, _run.status.in_(UNFINISHED)
    return connection.execute(select(tables.experiments).where(*own).order_by(_run.number)).all()
