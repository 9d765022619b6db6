"""Trials: the configurations of a sweep. One is planned, then open while it runs, then ended."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from dropworks.comparison.runs import Group
from dropworks.comparison.table import plain
from dropworks.messages import counted
from dropworks.schemas import UNFINISHED, Status
from dropworks.spec import ExperimentSpec
from dropworks.spec.configuration import Configuration, label
from dropworks.spec.space import Point
from dropworks.spec.sweep import SweepSpec
from dropworks_service import experiments
from dropworks_service.database import rows
from dropworks_service.database.tables import EpochRow, ExperimentRow, Role, SweepRow, TrialRow
from dropworks_service.queue import cluster, logs
from dropworks_service.sweeps import comparisons


class RunProgress(NamedTuple):
    """Where one of a trial's experiments stands."""

    id: str
    status: Status
    stop_as: Status | None
    paused_by_asha: bool
    epochs: int
    """How many it has finished."""


class Result(NamedTuple):
    """What became of a trial whose runs have all ended."""

    number: int
    standing: str
    score: float | None
    line: str
    """For the sweep's log."""


def of(
    connection: Connection, sweep: SweepRow, *where: ColumnElement[bool], limit: int | None = None
) -> Sequence[TrialRow]:
    query = select(TrialRow).where(TrialRow.sweep_id == sweep.id, *where)
    return rows.every(connection, query.order_by(TrialRow.number).limit(limit))


def count(connection: Connection, sweep: SweepRow, *where: ColumnElement[bool]) -> int:
    query = select(func.count()).where(TrialRow.sweep_id == sweep.id, *where)
    return connection.execute(query).scalar_one()


def planned(point: Point | None, each: Configuration) -> dict[str, Any]:
    """A row for `add`. Making thousands takes a while, so it needs no transaction."""
    spec = each.spec.model_dump(mode="json")
    return {"point": point, "params": each.params, "key": each.key, "spec": spec}


def add(connection: Connection, sweep: SweepRow, role: Role, new: Sequence[dict[str, Any]]) -> None:
    first = count(connection, sweep)
    if numbered := [row | {"number": number} for number, row in enumerate(new, first)]:
        statement = insert(TrialRow).values(sweep_id=sweep.id, role=role, phase="planned")
        connection.execute(statement, numbered)


def change(connection: Connection, trial: TrialRow, **values: Any) -> None:
    connection.execute(update(TrialRow).where(TrialRow.id == trial.id).values(values))


def configuration(trial: TrialRow) -> Configuration:
    return Configuration(trial.params, ExperimentSpec.parse(trial.spec))


def runs(connection: Connection, trial: TrialRow) -> list[RunProgress]:
    latest = select(func.max(EpochRow.epoch)).where(EpochRow.experiment_id == ExperimentRow.id)
    query = select(
        ExperimentRow.id,
        ExperimentRow.status,
        ExperimentRow.stop_as,
        ExperimentRow.paused_by_asha,
        func.coalesce(latest.scalar_subquery(), 0),
    )
    found = connection.execute(query.where(ExperimentRow.trial_id == trial.id))
    return [RunProgress(*run) for run in found]


def with_unfinished_runs(
    connection: Connection, sweep: SweepRow, *where: ColumnElement[bool]
) -> Sequence[int]:
    """The ids of the trials that have such a run."""
    unfinished = ExperimentRow.sweep_id == sweep.id, ExperimentRow.status.in_(UNFINISHED)
    query = select(ExperimentRow.trial_id).where(*unfinished, *where).distinct()
    return [id for id in connection.scalars(query) if id is not None]


def start(connection: Connection, sweep: SweepRow, spec: SweepSpec, trial: TrialRow) -> None:
    """Queue an experiment for each seed."""
    seeds = spec.confirmation_seeds() if trial.role == "confirmation" else spec.first_seeds
    found = configuration(trial)
    # All trials get the hardware that the sweep was accepted on, and wait for nodes that left.
    shape = cluster.capacity_of(sweep.nodes).shape_for(found.spec.resources, can_grow=True)
    specs = [spec.experiment(found, seed) for seed in seeds]
    experiments.submit_all(
        connection, specs, sweep.owner, shape, sweep_id=sweep.id, trial_id=trial.id
    )
    change(connection, trial, phase="open")


def prune(connection: Connection, trial_ids: Sequence[int], reason: str) -> None:
    experiments.stop_all(connection, ExperimentRow.trial_id.in_(trial_ids), Status.PRUNED, reason)


def results(connection: Connection, sweep: SweepRow, spec: SweepSpec, limit: int) -> list[Result]:
    """Those of the first open trials whose runs have all ended, which nothing can change."""
    idle = TrialRow.id.not_in(with_unfinished_runs(connection, sweep))
    if not (finished := of(connection, sweep, TrialRow.phase == "open", idle, limit=limit)):
        return []
    groups = comparisons.groups(connection, spec, finished, ends_only=True)
    return [_result(spec, trial, group) for trial, group in zip(finished, groups, strict=True)]


def _result(spec: SweepSpec, trial: TrialRow, group: Group) -> Result:
    title = f"trial {trial.number}" if trial.role == "search" else trial.role
    parts = [title, label(trial.params)]
    measure: str = spec.objective
    scores = group.scores(spec.scoring)
    if trial.role == "confirmation":
        measure, scores = spec.scoring.test_field, group.scores(spec.scoring, "test")
    score = fmean(scores.values()) if scores else None
    if scores:
        parts.append(f"{measure} {plain(score, measure)} over {counted(len(scores), 'seed')}")
    if left_out := group.left_out:
        parts.append(f"{counted(len(left_out), 'seed')} {left_out[0].status}: {left_out[0].reason}")
    return Result(trial.number, group.standing, score, " | ".join(parts))


def end(connection: Connection, sweep: SweepRow, result: Result) -> None:
    """Record a result with a line in the log, unless another server or thread just has."""
    score = {"score": result.score} if result.standing == "complete" else {}
    statement = update(TrialRow).filter_by(sweep_id=sweep.id, number=result.number, phase="open")
    ended = statement.values(phase="ended", standing=result.standing, **score)
    if connection.execute(ended).rowcount:
        logs.write(connection, sweep.id, result.line)
