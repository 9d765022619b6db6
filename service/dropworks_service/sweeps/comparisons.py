"""Reading experiments and their metrics into comparisons."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from sqlalchemy import ColumnElement, Connection, select

from dropworks.comparison.ranking import Question, compare
from dropworks.comparison.results import Comparison
from dropworks.comparison.runs import COLUMNS, Group, Run, group_runs
from dropworks.records import Environment, Summary
from dropworks.schemas import Status
from dropworks.spec import ExperimentSpec
from dropworks.spec.sweep import SweepSpec
from dropworks_service.database.tables import experiments, metrics, trials
from dropworks_service.errors import NotFound
from dropworks_service.queue import states
from dropworks_service.queue.states import AnyRow


def of_experiments(connection: Connection, ids: Sequence[str], question: Question) -> Comparison:
    """The first experiment's configuration is the baseline."""
    rows = {row.id: row for row in _experiments(connection, experiments.c.id.in_(ids))}
    if missing := [id for id in ids if id not in rows]:
        raise NotFound(f"There is no experiment {missing[0]!r}.")
    # A sweep's confirmation runs stand apart from its ranking, unless they are all that is asked.
    confirming = select(trials.c.id).where(
        trials.c.id.in_({row.trial_id for row in rows.values()}), trials.c.role == "confirmation"
    )
    apart = set(connection.scalars(confirming))
    asked = [rows[id] for id in dict.fromkeys(ids)]
    ranked = [row for row in asked if row.trial_id not in apart] or asked
    return compare(group_runs([_run(connection, row) for row in ranked]), question)


def of_sweep(
    connection: Connection,
    sweep: AnyRow,
    *,
    target_error: float | None = None,
    curves: bool = False,
    final: bool = False,
) -> Comparison:
    """With `final`, a sweep that is about to end is taken as ended."""
    spec = SweepSpec.model_validate(sweep.spec)
    begun = (trials.c.phase != "planned") | (trials.c.role == "confirmation")
    query = select(trials).where(trials.c.sweep_id == sweep.id, begun)
    rows = connection.execute(query.order_by(trials.c.number)).all()
    searched = groups(connection, spec, [row for row in rows if row.role != "confirmation"])
    fresh = groups(connection, spec, [row for row in rows if row.role == "confirmation"])
    target = spec.target_error if target_error is None else target_error
    return compare(
        searched,
        Question(spec.scoring, target, curves),
        confirmation=(fresh[0], fresh[1]) if fresh else None,
        pending=bool(states.TRANSITIONS[Status(sweep.status)]) and not final,
    )


def groups(
    connection: Connection, spec: SweepSpec, rows: Sequence[AnyRow], *, ends_only: bool = False
) -> list[Group]:
    """The runs of these trials. With `ends_only`, just the epochs that their scores need."""
    runs = defaultdict(list)
    for row in _experiments(connection, experiments.c.trial_id.in_([row.id for row in rows])):
        runs[row.trial_id].append(_run(connection, row, spec.last_epochs if ends_only else None))
    return [Group(row.params, runs[row.id], [run.seed for run in runs[row.id]]) for row in rows]


def _experiments(connection: Connection, which: ColumnElement[bool]) -> Sequence[AnyRow]:
    return connection.execute(select(experiments).where(which).order_by(experiments.c.number)).all()


def _run(connection: Connection, row: AnyRow, last_epochs: int | None = None) -> Run:
    query = select(*metrics.c[COLUMNS]).where(metrics.c.experiment_id == row.id)
    latest_first = connection.execute(query.order_by(metrics.c.epoch.desc()).limit(last_epochs))
    history = np.array([tuple(epoch) for epoch in latest_first], dtype=float)
    return Run(
        id=row.id,
        spec=ExperimentSpec.stored(row.spec),
        status=row.status,
        status_reason=row.status_reason,
        summary=row.summary and Summary.model_validate(row.summary),
        environment=row.environment and Environment.model_validate(row.environment),
        history=history.reshape(-1, len(COLUMNS))[::-1],
        forked=row.forked_from is not None,
    )
