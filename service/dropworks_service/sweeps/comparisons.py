"""Reading experiments and their metrics into comparisons."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sqlalchemy import ColumnElement, Connection, select

from dropworks.comparison.grouping import group_runs
from dropworks.comparison.ranking import Question, compare
from dropworks.comparison.results import Comparison
from dropworks.comparison.runs import COLUMNS, Group, Run
from dropworks.records import Environment
from dropworks.schemas import Status
from dropworks.spec import ExperimentSpec
from dropworks.spec.sweep import SweepSpec
from dropworks.storage import Storage
from dropworks_service.database import metrics, rows
from dropworks_service.database.engine import Database
from dropworks_service.database.tables import SEARCHED, ExperimentRow, SweepRow, TrialRow
from dropworks_service.errors import NotFound
from dropworks_service.queue import states
from dropworks_service.sweeps import stored
from dropworks_service.sweeps.prediction_files import PredictionFiles


def of_experiments(
    database: Database, storage: Storage, ids: Sequence[str], question: Question
) -> Comparison:
    """The first experiment's configuration is the baseline."""
    files = PredictionFiles(storage)
    with database.read() as connection:
        by_id = {row.id: row for row in _experiments(connection, ExperimentRow.id.in_(ids))}
        if missing := [id for id in ids if id not in by_id]:
            raise NotFound(f"There is no experiment {missing[0]!r}.")
        runs = [_run(connection, by_id[id], files) for id in dict.fromkeys(ids)]
    return compare(group_runs(runs), question)


def of_sweep(
    database: Database,
    storage: Storage,
    sweep_id: str,
    *,
    objective: str | None = None,
    last_epochs: int | None = None,
    target_error: float | None = None,
    curves: bool = False,
    final: bool = False,
) -> Comparison:
    """With `final`, a sweep that is about to end is taken as ended."""
    files = PredictionFiles(storage)
    with database.read() as connection:
        sweep = states.get(connection, SweepRow, sweep_id)
        spec = stored.spec_of(sweep)
        begun = (TrialRow.phase != "planned") | (TrialRow.role != "search")
        begun |= TrialRow.standing.is_not(None)
        query = select(TrialRow).where(
            TrialRow.sweep_id == sweep.id, TrialRow.role != "pilot", begun
        )
        is_challenger = TrialRow.number != sweep.baseline_trial
        trials = rows.every(connection, query.order_by(is_challenger, TrialRow.number))
        searched, fresh, fitted = (
            groups(connection, spec, [row for row in trials if row.role in roles], files=files)
            for roles in (SEARCHED, ["confirmation"], ["final fit"])
        )
    if spec.races:
        most = max(len(group.seeds) for group in searched)
        searched = [replace(group, eliminated=len(group.seeds) < most) for group in searched]
    target = spec.target_error if target_error is None else target_error
    question = Question(spec.scoring, target, curves, spec.margin, stored.plan_of(sweep, spec))
    stopped = sweep.status in (Status.CANCELLED, Status.FAILED)
    question = replace(question, interrupted=stopped and spec.races)
    comparison = compare(
        searched,
        question.asked_again(objective, last_epochs),
        confirmation=(fresh[0], fresh[1]) if fresh else None,
        pending=bool(states.TRANSITIONS[sweep.status]) and not final,
    )
    if final:
        files.check()
    _add_course(comparison, sweep, fitted)
    if stopped and sweep.extension and not fresh:
        # A verdict on validation alone must not stand in for the one that the test split gave.
        sentence = (
            "No verdict: the extension was stopped before its confirmation. Extend the sweep again "
            "to go on. The earlier verdict is in its log."
        )
        unset = {"outcome": "undecided", "sentence": sentence, "recommended": None, "remedy": None}
        comparison.verdict = comparison.verdict.model_copy(update=unset)
    return comparison


def _add_course(comparison: Comparison, sweep: SweepRow, fitted: Sequence[Group]) -> None:
    """What the ranking can't know: that the budget chose the length, and the final fit."""
    verdict = comparison.verdict
    if sweep.epochs_note and verdict.outcome != "pending":
        verdict.sentence += f" {sweep.epochs_note}"
    for fit in fitted:
        if verdict.recommended and verdict.recommended.params == fit.params:
            if fit.finished:
                verdict.recommended.experiment_id = fit.example.id
            else:
                note = "The fit on all the data did not finish, so the model is that of one fold."
                comparison.notes.append(note)


def groups(
    connection: Connection,
    spec: SweepSpec,
    trials: Sequence[TrialRow],
    *,
    ends_only: bool = False,
    files: PredictionFiles | None = None,
) -> list[Group]:
    """The runs of these trials. With `ends_only`, just the epochs that their scores need.

    With `files` they have their predictions, which are read later, once the transaction has ended.
    """
    runs, last_epochs = defaultdict(list), spec.last_epochs if ends_only else None
    for row in _experiments(connection, ExperimentRow.trial_id.in_([row.id for row in trials])):
        runs[row.trial_id].append(_run(connection, row, files, last_epochs))
    return [
        Group(row.params, runs[row.id], stored.seeds_of(row, spec), stored.folds_of(row, spec))
        for row in trials
    ]


def _experiments(connection: Connection, which: ColumnElement[bool]) -> Sequence[ExperimentRow]:
    return rows.every(connection, select(ExperimentRow).where(which).order_by(ExperimentRow.number))


def _run(
    connection: Connection,
    row: ExperimentRow,
    files: PredictionFiles | None,
    last_epochs: int | None = None,
) -> Run:
    epochs = metrics.last_epochs(connection, row.id, last_epochs)
    history = np.array([[epoch.get(name, np.nan) for name in COLUMNS] for epoch in epochs], float)
    spec = ExperimentSpec.stored(row.spec)
    return Run(
        id=row.id,
        spec=spec,
        status=row.status,
        status_reason=row.status_reason,
        summary=metrics.summaries([row.summary])[0],
        environment=Environment.model_validate(row.environment) if row.environment else None,
        history=history.reshape(-1, len(COLUMNS)),
        forked=row.forked_from is not None,
        predictions=files.beside(row.model_key) if files and row.model_key else None,
        fold=spec.dataset.fold if isinstance(spec.dataset.fold, int) else 0,
    )
