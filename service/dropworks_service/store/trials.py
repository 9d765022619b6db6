"""Trials: the configurations of a sweep. One is planned, then open while it runs, then ended."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from dropworks.comparison.statistics import estimate
from dropworks.comparison.table import plain
from dropworks.resources import UNFINISHED, Status
from dropworks.spec import ExperimentSpec
from dropworks.spec.configuration import Configuration, label
from dropworks.spec.sweep import Plan, SweepSpec
from dropworks.words import counted
from dropworks_service.store import cluster, comparisons, experiments, logs, tables
from dropworks_service.store.states import AnyRow
from dropworks_service.store.tables import metrics, trials

_runs = tables.experiments


def of(
    connection: Connection, sweep: AnyRow, *where: ColumnElement[bool], limit: int | None = None
) -> Sequence[AnyRow]:
    query = select(trials).where(trials.c.sweep_id == sweep.id, *where)
    return connection.execute(query.order_by(trials.c.number).limit(limit)).all()


def count(connection: Connection, sweep: AnyRow, *where: ColumnElement[bool]) -> int:
    query = select(func.count()).where(trials.c.sweep_id == sweep.id, *where)
    return connection.execute(query).scalar_one()


def add(connection: Connection, sweep: AnyRow, role: str, planned: Plan) -> None:
    rows = [
        {"number": number, "point": point, "params": each.params, "key": each.key}
        | {"spec": each.spec.model_dump(mode="json")}
        for number, (point, each) in enumerate(planned, count(connection, sweep))
    ]
    if rows:
        statement = insert(trials).values(sweep_id=sweep.id, role=role, phase="planned")
        connection.execute(statement, rows)


def change(connection: Connection, trial: AnyRow, **values: Any) -> None:
    connection.execute(update(trials).where(trials.c.id == trial.id).values(values))


def configuration(trial: AnyRow) -> Configuration:
    return Configuration(trial.params, ExperimentSpec.parse(trial.spec))


def runs(connection: Connection, trial: AnyRow) -> Sequence[AnyRow]:
    """Its experiments, each with the number of its finished `epochs`."""
    latest = select(func.max(metrics.c.epoch)).where(metrics.c.experiment_id == _runs.c.id)
    query = select(_runs, func.coalesce(latest.scalar_subquery(), 0).label("epochs"))
    return connection.execute(query.where(_runs.c.trial_id == trial.id)).all()


def start(connection: Connection, sweep: AnyRow, spec: SweepSpec, trial: AnyRow) -> None:
    """Queue an experiment for each seed."""
    seeds = spec.confirmation_seeds() if trial.role == "confirmation" else spec.seeds
    for seed in seeds:
        run = spec.experiment(configuration(trial), seed)
        # All trials get the hardware that the sweep was accepted on, and wait for nodes that left.
        shape = cluster.capacity_of(sweep.nodes).shape_for(run.resources, can_grow=True)
        run.resources.cpus_per_worker, run.resources.gpus_per_worker = shape.cpus, shape.gpus
        experiments.submit(
            connection, run, sweep.owner, can_grow=True, sweep_id=sweep.id, trial_id=trial.id
        )
    change(connection, trial, phase="open")


def prune(connection: Connection, trial: AnyRow, reason: str) -> None:
    for run in runs(connection, trial):
        if run.status in UNFINISHED:
            experiments.stop(connection, run, Status.PRUNED, reason)


def end_finished(connection: Connection, sweep: AnyRow, spec: SweepSpec) -> bool:
    """End the open trials whose runs all have, with a line in the log. True if there were any."""
    busy = select(_runs.c.id).where(_runs.c.trial_id == trials.c.id, _runs.c.status.in_(UNFINISHED))
    finished = of(connection, sweep, trials.c.phase == "open", ~busy.exists())
    if not finished:
        return False
    found = comparisons.groups(connection, spec, finished, ends_only=True)
    for trial, group in zip(finished, found, strict=True):
        title = f"trial {trial.number}" if trial.role == "search" else trial.role
        parts = [title, label(trial.params)]
        measure: str = spec.objective
        scores = group.scores(measure, spec.last_epochs)
        if trial.role == "confirmation":
            measure, scores = "test_error", group.test_errors
        if (score := estimate(list(scores.values()))).n:
            parts.append(f"{measure} {plain(score.mean, measure)} over {counted(score.n, 'seed')}")
        if left_out := group.left_out:
            parts.append(
                f"{counted(len(left_out), 'seed')} {left_out[0].status}: {left_out[0].reason}"
            )
        logs.write(connection, sweep.id, " | ".join(parts))
        result = {"score": score.mean} if group.standing == "complete" else {}
        change(connection, trial, phase="ended", standing=group.standing, **result)
    return True
