"""Trials: the configurations of a sweep. One is planned, then open while it runs, then ended."""

from collections.abc import Sequence
from itertools import product
from statistics import fmean
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, exists, func, insert, select, update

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
from dropworks_service.sweeps import comparisons, hardware, stored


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
    after_last = func.coalesce(func.max(TrialRow.number) + 1, 0)
    first = connection.execute(select(after_last).where(TrialRow.sweep_id == sweep.id)).scalar_one()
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
    """Queue an experiment for each seed and fold that the trial lacks."""
    found, folds = configuration(trial), stored.folds_of(trial, spec)
    earlier = select(ExperimentRow.spec).where(ExperimentRow.trial_id == trial.id)
    present = {
        (each["training"]["seed"], each["dataset"]["fold"] if folds > 1 else None)
        for each in connection.scalars(earlier)
    }
    wanted = product(stored.seeds_of(trial, spec), range(folds) if folds > 1 else [None])
    # All trials get the hardware that the sweep was accepted on, and wait for nodes that left.
    shape = hardware.shape_for(cluster.capacity_of(sweep.nodes), spec, found.spec.resources)
    if specs := [spec.experiment(found, *run) for run in wanted if run not in present]:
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
    if left_out := sorted(group.left_out, key=lambda each: each.status == "succeeded"):
        seeds = counted(len({each.seed for each in left_out}), "seed")
        parts.append(f"{seeds} {left_out[0].status}: {left_out[0].reason}")
    return Result(trial.number, group.standing, score, " | ".join(parts))


def end(connection: Connection, sweep: SweepRow, result: Result) -> None:
    """Record a result with a line in the log, unless another server or thread just has."""
    score = {"score": result.score} if result.standing == "complete" else {}
    statement = update(TrialRow).filter_by(sweep_id=sweep.id, number=result.number, phase="open")
    # Meanwhile another thread may also have given the trial more seeds.
    busy = ExperimentRow.trial_id == TrialRow.id, ExperimentRow.status.in_(UNFINISHED)
    ended = statement.where(~exists().where(*busy)).values(
        phase="ended", standing=result.standing, **score
    )
    if connection.execute(ended).rowcount:
        logs.write(connection, sweep.id, result.line)
