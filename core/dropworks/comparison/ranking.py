"""Rank configurations on validation beside a baseline, and gather what the verdict rests on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Self

from dropworks.comparison import curves, grouping
from dropworks.comparison.confirmation import Plan, decide, remedy
from dropworks.comparison.notes import notes, precision_notes, trivial_notes
from dropworks.comparison.results import Comparison, Confirmation, Estimate, Look, Mismatch, Row
from dropworks.comparison.runs import Group
from dropworks.comparison.samples import resampled_numbers, sample, trivial_score
from dropworks.comparison.statistics import (
    Sample,
    Spread,
    differences,
    estimate,
    gap,
    sampling_error,
    shared_seeds,
)
from dropworks.comparison.verdict import Case, Learning, best_challenger, judge
from dropworks.objective import TARGET_FIELD, Objective, default_margin
from dropworks.predictions import HeldOut

_ORDER = ("complete", "running", "eliminated", "incomplete", "pruned", "failed")
_ERROR = Objective(TARGET_FIELD)
_MOST_RESAMPLED = 2**24
"""Once the bootstrap has taken on this many numbers, the lower rows' intervals cover seeds only."""


@dataclass(frozen=True)
class Question:
    objective: Objective = field(default_factory=Objective)
    target_error: float | None = None
    curves: bool = False
    margin: float | None = None
    """The largest difference that counts as none. By default it follows the metric."""
    plan: Plan | None = None
    """The confirmation's looks. By default one, at all its seeds."""
    planned: Objective | None = None
    """The objective that chose the runs, if `objective` is another that was chosen afterwards."""
    interrupted: bool = False
    """Whether the looks may have been stopped for what they showed. Then none is the last."""

    def asked_again(self, field: str | None, last_epochs: int | None) -> Self:
        """The question with these parts of its objective replaced, where they are given."""
        planned = self.objective
        objective = Objective(field or planned.field, last_epochs or planned.last_epochs)
        if objective == planned:
            return self
        # A margin is in the units of one metric.
        margin = self.margin if objective.field == planned.field else None
        return replace(self, objective=objective, margin=margin, planned=planned)


def compare(
    groups: Sequence[Group],
    question: Question,
    *,
    confirmation: tuple[Group, Group] | None = None,
    pending: bool = False,
) -> Comparison:
    """Compare groups with the first of them.

    `confirmation` holds a challenger's and the baseline's runs on fresh seeds. `pending` says that
    more runs will come, beyond those that are seen to be waiting.
    """
    baseline, objective, metric = groups[0], question.objective, question.objective.metric
    if question.target_error is None:
        target = curves.default_target(baseline, objective.last_epochs)
        question = replace(question, target_error=target)
    known_margin = margin_of(baseline, question)
    margin = known_margin or 0
    ranked = sorted(groups, key=lambda group: _rank(group, baseline, objective))
    rows, gaps = _rows(ranked, baseline, question, margin)
    case = Case(
        rows,
        metric,
        objective.field,
        margin,
        best_challenger(rows),
        descriptive=any(run.spec.dataset.validation == "test" for g in groups for run in g.runs),
        pending=pending or any(row.standing == "running" for row in rows),
        planned=question.planned,
    )
    if confirmation:
        place = _place(confirmation[0], ranked, baseline)
        mismatch = _mismatch(confirmation, (None if place is None else ranked[place], baseline))
        case = replace(case, challenger=case.challenger if place is None else rows[place])
        case = _confirmed(case, confirmation, question, mismatch)
    elif case.challenger:
        place = next(n for n, row in enumerate(rows) if row is case.challenger)
        found = gaps[place]
        case = replace(
            case,
            learning=_learning((ranked[place], baseline), objective, "val"),
            remedy=remedy(found, margin, case.alpha) if found and found.has_interval else None,
        )
    trivial = trivial_score(baseline, metric, "val"), trivial_score(baseline, metric, "test")
    return Comparison(
        objective=objective.field,
        unit=metric.unit,
        direction=metric.direction,
        margin=known_margin,
        trivial=trivial[0],
        trivial_test=trivial[1],
        last_epochs=objective.last_epochs,
        planned_objective=question.planned.field if question.planned else None,
        target_error=question.target_error,
        items=rows,
        verdict=judge(case),
        notes=trivial_notes(metric, *trivial)
        + notes(rows, objective.last_epochs, case.confirmation)
        + precision_notes(groups, confirmation or ()),
    )


def margin_of(baseline: Group, question: Question) -> float | None:
    """Where no trivial score was stored, the baseline's own stands in for it."""
    if question.margin is not None:
        return question.margin
    metric, scores = question.objective.metric, baseline.scores(question.objective)
    reference = trivial_score(baseline, metric, "val") or (scores and fmean(scores.values()))
    return default_margin(metric, reference or 0) or None


def _rank(group: Group, baseline: Group, objective: Objective) -> tuple[int, bool, int, float]:
    scores, standing = group.scores(objective), group.standing
    # Rounding lets equal means tie, and the sort then keeps the baseline ahead.
    mean = round(objective.metric.cost(fmean(scores.values())), 12) if scores else math.inf
    lasted = len(scores) if standing == "eliminated" else 0
    return _ORDER.index(standing), group.mismatch(baseline, "val") is not None, -lasted, mean


def _place(challenger: Group, ranked: Sequence[Group], baseline: Group) -> int | None:
    """Where a confirmation's challenger stands in the ranking."""
    for place, group in enumerate(ranked):
        if group.params == challenger.params and group is not baseline:
            return place
    return None


def _rows(
    ranked: Sequence[Group], baseline: Group, question: Question, margin: float
) -> tuple[list[Row], list[Spread | None]]:
    """Each group's row, and its gap to the baseline. One group's predictions are held at a time."""
    objective, reference = question.objective, sample(baseline, question.objective, "val")
    rows, gaps, resampled = [], [], 0
    for group, implied in zip(ranked, grouping.implied(ranked), strict=True):
        if group is baseline:
            examples, scores = True, reference
        else:
            examples = resampled < _MOST_RESAMPLED
            scores = sample(group, objective, "val", examples=examples)
            resampled += len(group.counted) * resampled_numbers(group, objective.metric)
        row = _row(group, baseline, question, scores, examples=examples)
        row.label, row.implied = grouping.group_label(group, implied), implied
        row.still_improving = curves.still_improving(group, objective, margin)
        rows.append(row)
        gaps.append(gap(scores, reference) if row.same_data and group is not baseline else None)
    others = [place for place, row in enumerate(rows) if not row.is_baseline]
    tested = differences([gaps[place] for place in others], objective.metric, margin)
    for place, difference in zip(others, tested, strict=True):
        rows[place].difference = difference
    step = next(row.seconds_per_step for row in rows if row.is_baseline)
    for row in rows:
        row.relative_step_time = (
            row.seconds_per_step / step if row.seconds_per_step and step else None
        )
    return rows, gaps


def _row(
    group: Group, baseline: Group, question: Question, scores: Sample, *, examples: bool
) -> Row:
    objective, mismatch = question.objective, group.mismatch(baseline, "val")
    epochs, seconds = curves.time_to_target(group, None if mismatch else question.target_error)
    step, best = curves.seconds_per_step(group), group.best_run(objective)
    test = estimate(sample(group, objective, "test", examples=examples))
    test_error = (
        test if objective.field == _ERROR.field else estimate(sample(group, _ERROR, "test"))
    )
    return Row(
        **dict(estimate(scores)),
        label="",
        params=group.params,
        is_baseline=group is baseline,
        standing=group.standing,
        same_data=mismatch is None,
        not_comparable=mismatch,
        precisions=group.precisions,
        experiment_ids=[run.id for run in group.runs],
        best_experiment_id=best.id if best else None,
        left_out=group.left_out,
        test=test,
        test_error=test_error,
        test_sampling_error=_sampling_error(group),
        epochs_to_target=epochs,
        seconds_to_target=seconds,
        seconds_per_step=step,
        seconds=step and step * float(group.example.column("step")[-1]),
        epochs=group.example.spec.training.epochs if group.finished else None,
        curves=curves.mean_curves(group) if question.curves else None,
    )


def _confirmed(
    case: Case, fresh: tuple[Group, Group], question: Question, mismatch: Mismatch | None
) -> Case:
    objective = question.objective
    plan = question.plan or Plan((max(len(set(fresh[0].seeds)), 2),))
    samples = [sample(group, objective, "test") for group in fresh]
    spent = not (case.pending or question.interrupted)
    decision = decide(samples[0], samples[1], case.scale, case.margin, plan, spent=spent)
    found = None if mismatch else decision.spread
    if found:
        # Runs past the look that decided take no part.
        seeds = shared_seeds(*samples)[: found.seeds]
        samples = [each.of_seeds(seeds) for each in samples]
    estimates = estimate(samples[0]), estimate(samples[1])
    confirmation = Confirmation(
        challenger=estimates[0],
        baseline=estimates[1],
        difference=found.difference(case.scale, case.margin, decision.alpha) if found else None,
        test_sampling_error=_sampling_error(fresh[1]),
        experiment_ids=[run.id for group in fresh for run in group.runs],
        looks=[
            Look(pairs=pairs, level=1 - alpha)
            for pairs, alpha in zip(plan.looks, plan.alphas, strict=True)
        ],
        earlier=plan.extension,
    )
    settling = None
    if found and found.has_interval:
        settling = remedy(
            found, case.margin, plan.extended().alphas[-1], _unfolded(fresh[1], samples[1])
        )
        if settling.seeds:  # The next confirmation starts afresh, without these pairs.
            settling.seeds += found.seeds
    return replace(
        case,
        field=objective.test_field,
        confirmation=confirmation,
        mismatch=mismatch,
        challenger_failed=any(run.status == "failed" for run in fresh[0].runs),
        learning=_learning(fresh, objective, "test", estimates),
        remedy=settling,
    )


def _mismatch(fresh: tuple[Group, Group], searched: Sequence[Group | None]) -> Mismatch | None:
    """The fresh runs must pair with each other, and see the data that the search saw."""
    for again, original in zip(fresh, searched, strict=True):
        if original and again.finished and original.finished:
            # Folds split the data anew, so only the validation split is the same as in the search.
            shared = "data_fingerprint" if again.folds == 1 else "val_fingerprint"
            if len({getattr(g.example.environment, shared, None) for g in (again, original)}) > 1:
                return "other data"
    return fresh[0].mismatch(fresh[1], "test")


def _learning(
    sides: Sequence[Group], objective: Objective, split: HeldOut, known: Sequence[Estimate] = ()
) -> Learning | None:
    if not objective.metric.shows_learning:
        objective, known = Objective(), ()
    if (trivial := trivial_score(sides[-1], objective.metric, split)) is None:
        return None
    estimates = known or [estimate(sample(group, objective, split)) for group in sides]
    return Learning(objective.metric, f"{split}_{objective.metric.name}", trivial, estimates)


def _unfolded(group: Group, scores: Sample) -> int | None:
    """The size of the data set in the sample's units, if it is not yet cross-validated."""
    if group.folds > 1 or not (scores.examples and (file := group.example.predictions)):
        return None
    sizes = {split: each.examples for split, each in file.header.splits.items()}
    total = file.header.train_examples + sum(sizes.values())
    return total * scores.examples.units // sizes["test"]


def _sampling_error(group: Group) -> float | None:
    errors = group.scores(_ERROR, "test")
    if not (errors and (summary := group.example.summary)):
        return None
    return sampling_error(fmean(errors.values()), summary.test_examples * group.folds)
