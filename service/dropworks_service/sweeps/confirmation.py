"""Choosing the two configurations that a sweep runs again on fresh seeds, for its verdict."""

from collections.abc import Sequence

from sqlalchemy import Connection

from dropworks.comparison.ranking import Question, compare
from dropworks.comparison.verdict import best_challenger
from dropworks.spec.sweep import SweepSpec
from dropworks_service.database import tables
from dropworks_service.queue.states import AnyRow
from dropworks_service.sweeps import comparisons, trials

_trial = tables.trials.c


def finalists(connection: Connection, sweep: AnyRow, spec: SweepSpec) -> Sequence[AnyRow]:
    """The best challenger and the baseline, if there are both.

    Comparing all runs at once takes seconds, so the trials with the best scores are tried first.
    """
    [baseline] = trials.of(connection, sweep, _trial.role == "baseline")
    [reference] = comparisons.groups(connection, spec, [baseline], ends_only=True)
    if not reference.finished:
        return []
    complete = _trial.role == "search", _trial.standing == "complete", _trial.score.is_not(None)
    ranked = sorted(trials.of(connection, sweep, *complete), key=lambda row: round(row.score, 12))
    question = Question(spec.scoring)
    for trial in ranked:
        group = comparisons.groups(connection, spec, [trial], ends_only=True)
        if best_challenger(compare([reference, *group], question).items):
            return [trial, baseline]
    return []
