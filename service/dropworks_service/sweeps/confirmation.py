"""Choosing the two configurations that a sweep runs again on fresh seeds, for its verdict."""

from collections.abc import Sequence

from sqlalchemy import Connection

from dropworks.comparison.ranking import Question, compare
from dropworks.comparison.verdict import best_challenger
from dropworks.spec.sweep import SweepSpec
from dropworks_service.database.tables import SweepRow, TrialRow
from dropworks_service.sweeps import comparisons, trials


def finalists(connection: Connection, sweep: SweepRow, spec: SweepSpec) -> Sequence[TrialRow]:
    """The best challenger and the baseline, if there are both.

    Comparing all runs at once takes seconds, so the trials with the best scores are tried first.
    """
    [baseline] = trials.of(connection, sweep, TrialRow.role == "baseline")
    [reference] = comparisons.groups(connection, spec, [baseline], ends_only=True)
    if not reference.finished:
        return []
    complete = TrialRow.role == "search", TrialRow.standing == "complete"
    cost = spec.scoring.metric.cost
    # Rounding lets equal scores tie whatever their last bits, and the earlier trial wins a tie.
    costs = [
        (round(cost(trial.score), 12), trial)
        for trial in trials.of(connection, sweep, *complete)
        if trial.score is not None
    ]
    question = Question(spec.scoring)
    for _, trial in sorted(costs, key=lambda pair: pair[0]):
        group = comparisons.groups(connection, spec, [trial], ends_only=True)
        if best_challenger(compare([reference, *group], question).items):
            return [trial, baseline]
    return []
