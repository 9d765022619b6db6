"""Choosing the baseline and its challenger on validation: at once, or by a race over seeds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Connection

from dropworks.comparison.racing import ROUNDS, Round, race
from dropworks.comparison.ranking import Question, compare
from dropworks.comparison.verdict import best_challenger
from dropworks.messages import counted
from dropworks.spec.sweep import SweepSpec
from dropworks.storage import Storage
from dropworks_service.database.engine import Database
from dropworks_service.database.tables import SEARCHED, SweepRow, TrialRow
from dropworks_service.sweeps import comparisons, confirmation, deadlines, stored, trials
from dropworks_service.sweeps.budget import Budget
from dropworks_service.sweeps.steps import Step, reopened


def next_step(database: Database, _: Storage, sweep: SweepRow, spec: SweepSpec) -> Step:
    """The next round of the race, or else the start of the confirmation."""
    with database.read() as connection:
        searched = trials.of(connection, sweep, TrialRow.role.in_(SEARCHED))
        budget = Budget.measure(connection, sweep, spec)
        if not spec.races:
            baseline = (_best_first(searched, spec, "baseline") or searched)[0]
            challenger = _challenger(connection, spec, baseline, searched)
            return confirmation.first_step(sweep, spec, budget, challenger, baseline)
        scores = _scores(connection, spec, searched)
    by_number, families = {trial.number: trial for trial in searched}, defaultdict(list)
    for trial in searched:
        if trial.role == "baseline":
            families[trial.spec["dropout"]["method"]].append(trial.number)
    rounds, lines = list(ROUNDS), []
    while isinstance(
        found := race(scores, spec.scoring.metric, [*families.values()], rounds), Round
    ):
        behind = [by_number[n] for n in found.survivors if len(scores[n]) < found.seeds]
        work = [(trial, found.seeds - len(scores[trial.number])) for trial in behind]
        if budget.affords_search(work) and not deadlines.is_past_time_limit(budget.used, spec):
            field = f"{counted(len(found.survivors), 'configuration')} on {found.seeds} seeds"
            line = f"Round {found.number} of the race: {field}."
            return Step("race", found.number, [line], changed=reopened(behind, range(found.seeds)))
        rounds, lines = rounds[: found.number - 1], [f"There is no time for round {found.number}."]
    baseline = searched[0] if found.baseline is None else by_number[found.baseline]
    has_both = found.baseline is not None and found.challenger is not None
    challenger = by_number[found.challenger or 0] if has_both else None
    step = confirmation.first_step(sweep, spec, budget, challenger, baseline)
    return replace(step, lines=[*lines, *step.lines])


def _scores(
    connection: Connection, spec: SweepSpec, searched: Sequence[TrialRow]
) -> dict[int, list[float | None]]:
    """By trial and seed. One that saw other data than the baseline has none, and so drops out."""
    groups = comparisons.groups(connection, spec, searched, ends_only=True)
    reference = next((group for group in groups if group.finished), groups[0])
    scores = {}
    for trial, group in zip(searched, groups, strict=True):
        found = {} if group.mismatch(reference, "val") else group.scores(spec.scoring)
        scores[trial.number] = [found.get(seed) for seed in stored.seeds_of(trial, spec)]
    return scores


def _best_first(searched: Sequence[TrialRow], spec: SweepSpec, role: str) -> list[TrialRow]:
    """The complete trials of a role."""
    # Rounding lets equal scores tie whatever their last bits, and the earlier trial wins a tie.
    costs = [
        (round(spec.scoring.metric.cost(trial.score), 12), trial)
        for trial in searched
        if (trial.role, trial.standing) == (role, "complete") and trial.score is not None
    ]
    return [trial for _, trial in sorted(costs, key=lambda pair: pair[0])]


def _challenger(
    connection: Connection, spec: SweepSpec, baseline: TrialRow, searched: Sequence[TrialRow]
) -> TrialRow | None:
    """Comparing all runs at once takes seconds, so the trials with the best scores go first."""
    [reference] = comparisons.groups(connection, spec, [baseline], ends_only=True)
    if not (spec.confirmation and reference.finished):
        return None
    for trial in _best_first(searched, spec, "search"):
        group = comparisons.groups(connection, spec, [trial], ends_only=True)
        if best_challenger(compare([reference, *group], Question(spec.scoring)).items):
            return trial
    return None
