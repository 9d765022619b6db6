"""Trials: the configurations of a sweep. One is planned, then open while it runs, then ended."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from dropworks.comparison.runs import Group
from dropworks.comparison.statistics import estimate
from dropworks.comparison.table import plain
from dropworks.messages import counted
from dropworks.objective import VERDICT_FIELD
from dropworks.schemas import UNFINISHED, Status
from dropworks.spec import ExperimentSpec
from dropworks.spec.configuration import Configuration, label
from dropworks.spec.space import Point
from dropworks.spec.sweep import SweepSpec
from dropworks_service import experiments
from dropworks_service.database import tables
from dropworks_service.database.tables import metrics, trials
from dropworks_service.queue import cluster, logs
from dropworks_service.queue.states import AnyRow
from dropworks_service.sweeps import comparisons

_runs = tables.experiments


class Result(NamedTuple):
    """What became of a trial whose runs have all ended."""

    number: int
    standing: str
    score: float | None
    line: str
    """For the sweep's log."""


def of(
    connection: Connection, sweep: AnyRow, *where: ColumnElement[bool], limit: int | None = None
) -> Sequence[AnyRow]:
    query = select(trials).where(trials.c.sweep_id == sweep.id, *where)
    return connection.execute(query.order_by(trials.c.number).limit(limit)).all()


def count(connection: Connection, sweep: AnyRow, *where: ColumnElement[bool]) -> int:
    query = select(func.count()).where(trials.c.sweep_id == sweep.id, *where)
    return connection.execute(query).scalar_one()


def planned(point: Point | None, each: Configuration) -> dict[str, Any]:
    """A row for `add`. Making thousands takes a while, so it needs no transaction."""
    spec = each.spec.model_dump(mode="json")
    return {"point": point, "params": each.params, "key": each.key, "spec": spec}


def add(connection: Connection, sweep: AnyRow, role: str, rows: Sequence[dict[str, Any]]) -> None:
    first = count(connection, sweep)
    if numbered := [row | {"number": number} for number, row in enumerate(rows, first)]:
        statement = insert(trials).values(sweep_id=sweep.id, role=role, phase="planned")
        connection.execute(statement, numbered)


def change(connection: Connection, trial: AnyRow, **values: Any) -> None:
    connection.execute(update(trials).where(trials.c.id == trial.id).values(values))


def configuration(trial: AnyRow) -> Configuration:
    return Configuration(trial.params, ExperimentSpec.parse(trial.spec))


def runs(connection: Connection, trial: AnyRow) -> Sequence[AnyRow]:
    """Where its experiments stand, each with the number of its finished `epochs`."""
    latest = select(func.max(metrics.c.epoch)).where(metrics.c.experiment_id == _runs.c.id)
    epochs = func.coalesce(latest.scalar_subquery(), 0).label("epochs")
    query = select(*_runs.c["id", "status", "status_reason", "stop_as"], epochs)
    return connection.execute(query.where(_runs.c.trial_id == trial.id)).all()


def with_unfinished_runs(
    connection: Connection, sweep: AnyRow, *where: ColumnElement[bool]
) -> Sequence[int]:
    """The ids of the trials that have such a run."""
    unfinished = _runs.c.sweep_id == sweep.id, _runs.c.status.in_(UNFINISHED)
    return connection.scalars(select(_runs.c.trial_id).where(*unfinished, *where).distinct()).all()


def start(connection: Connection, sweep: AnyRow, spec: SweepSpec, trial: AnyRow) -> None:
    """Queue an experiment for each seed."""
    seeds = spec.confirmation_seeds() if trial.role == "confirmation" else spec.seeds
    found = configuration(trial)
    # All trials get the hardware that the sweep was accepted on, and wait for nodes that left.
    shape = cluster.capacity_of(sweep.nodes).shape_for(found.spec.resources, can_grow=True)
    specs = [spec.experiment(found, seed) for seed in seeds]
    experiments.submit_all(
        connection, specs, sweep.owner, shape, sweep_id=sweep.id, trial_id=trial.id
    )
    change(connection, trial, phase="open")


def prune(connection: Connection, trial_ids: Sequence[int], reason: str) -> None:
    experiments.stop_all(connection, _runs.c.trial_id.in_(trial_ids), Status.PRUNED, reason)


def results(connection: Connection, sweep: AnyRow, spec: SweepSpec, limit: int) -> list[Result]:
    """Those of the first open trials whose runs have all ended, which nothing can change."""
    idle = trials.c.id.not_in(with_unfinished_runs(connection, sweep))
    if not (finished := of(connection, sweep, trials.c.phase == "open", idle, limit=limit)):
        return []
    groups = comparisons.groups(connection, spec, finished, ends_only=True)
    return [_result(spec, trial, group) for trial, group in zip(finished, groups, strict=True)]


def _result(spec: SweepSpec, trial: AnyRow, group: Group) -> Result:
    title = f"trial {trial.number}" if trial.role == "search" else trial.role
    parts = [title, label(trial.params)]
    measure: str = spec.objective
    scores = group.scores(spec.scoring)
    if trial.role == "confirmation":
        measure, scores = VERDICT_FIELD, group.test_scores
    if (score := estimate(list(scores.values()))).n:
        parts.append(f"{measure} {plain(score.mean, measure)} over {counted(score.n, 'seed')}")
    if left_out := group.left_out:
        parts.append(f"{counted(len(left_out), 'seed')} {left_out[0].status}: {left_out[0].reason}")
    return Result(trial.number, group.standing, score.mean, " | ".join(parts))


def end(connection: Connection, sweep: AnyRow, result: Result) -> None:
    """Record a result with a line in the log, unless another server or thread just has."""
    score = {"score": result.score} if result.standing == "complete" else {}
    statement = update(trials).filter_by(sweep_id=sweep.id, number=result.number, phase="open")
    ended = statement.values(phase="ended", standing=result.standing, **score)
    if connection.execute(ended).rowcount:
        logs.write(connection, sweep.id, result.line)
