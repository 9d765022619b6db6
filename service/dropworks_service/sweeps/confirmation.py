"""The confirmation: the challenger and the baseline run on fresh seeds, look by look."""

from bisect import bisect_left
from collections.abc import Sequence

from dropworks.comparison.confirmation import decide
from dropworks.comparison.ranking import Question, margin_of
from dropworks.comparison.samples import sample
from dropworks.spec.configuration import label
from dropworks.spec.sweep import SweepSpec
from dropworks.storage import Storage
from dropworks_service.database.engine import Database
from dropworks_service.database.tables import SweepRow, TrialRow
from dropworks_service.sweeps import comparisons, final_fit, stored, trials
from dropworks_service.sweeps.budget import Budget
from dropworks_service.sweeps.prediction_files import PredictionFiles
from dropworks_service.sweeps.steps import Step, reopened


def first_step(
    sweep: SweepRow,
    spec: SweepSpec,
    budget: Budget,
    challenger: TrialRow | None,
    baseline: TrialRow,
) -> Step:
    """Fix the two sides, before any test score is read, and queue the first look."""
    values = {"baseline_trial": baseline.number}
    if challenger is None or not spec.confirmation:
        return Step("confirmation", values=values)
    sides = challenger, baseline
    pairs = budget.pairs(sides, 0, budget.looks[0])
    seeds = {"seeds": spec.confirmation_seeds(pairs, sweep.extension)}
    added = [trials.planned(None, trials.configuration(side)) | seeds for side in sides]
    chosen = f", {label(baseline.params)}," * (len(spec.baseline_changes) > 1)
    line = f"Running {label(challenger.params)} and the baseline{chosen} on {pairs} fresh seeds."
    return Step("confirmation", _look(budget.looks, pairs), [line], values, ("confirmation", added))


def next_step(database: Database, storage: Storage, sweep: SweepRow, spec: SweepSpec) -> Step:
    """More pairs if the outcome is open and they can be had, or else what follows."""
    step = _next_look(database, storage, sweep, spec) if spec.races else None
    return step or final_fit.first_step(database, storage, sweep, spec)


def _next_look(
    database: Database, storage: Storage, sweep: SweepRow, spec: SweepSpec
) -> Step | None:
    files, plan = PredictionFiles(storage), stored.plan_of(sweep, spec)
    with database.read() as connection:
        if not (sides := trials.of(connection, sweep, TrialRow.role == "confirmation")):
            return None
        [baseline] = trials.of(connection, sweep, TrialRow.number == sweep.baseline_trial)
        searched, *fresh = comparisons.groups(connection, spec, [baseline, *sides], files=files)
        budget = Budget.measure(connection, sweep, spec)
    done = len(stored.seeds_of(sides[0], spec))
    wanted = next((pairs for pairs in plan.looks if pairs > done), done)
    pairs = budget.pairs(sides, done, wanted)
    is_broken = any(group.standing != "complete" for group in fresh)
    if pairs == done or is_broken or fresh[0].mismatch(fresh[1], "test"):
        return None
    margin = margin_of(searched, Question(spec.scoring, margin=spec.margin)) or 0
    ours, theirs = (sample(group, spec.scoring, "test") for group in fresh)
    files.check()
    if decide(ours, theirs, spec.scoring.metric, margin, plan).outcome:
        return None
    look, short = _look(plan.looks, pairs), ", all that the budget allows" * (pairs < wanted)
    line = f"Look {look} of the confirmation: {pairs} fresh seeds{short}."
    seeds = spec.confirmation_seeds(pairs, sweep.extension)
    return Step("confirmation", look, [line], changed=reopened(sides, seeds))


def _look(looks: Sequence[int], pairs: int) -> int | None:
    """The number of the look that these pairs lead to, if there are several."""
    return bisect_left(looks, pairs) + 1 if len(looks) > 1 else None
