"""Rank configurations on validation, beside a baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from dropworks.comparison.curves import mean_curves, seconds_per_step, time_to_target
from dropworks.comparison.results import Comparison, Row
from dropworks.comparison.runs import Group
from dropworks.comparison.statistics import estimate, holm, paired
from dropworks.comparison.verdict import (
    confirmation_mismatch,
    judge,
    notes,
    on_test,
    precision_notes,
)
from dropworks.objective import TARGET_FIELD, Objective
from dropworks.spec.configuration import label
from dropworks.tasks import Metric

_ORDER = ("complete", "running", "incomplete", "pruned", "failed")


@dataclass(frozen=True)
class Question:
    objective: Objective = field(default_factory=Objective)
    target_error: float | None = None
    curves: bool = False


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
    baseline, objective, target = groups[0], question.objective, question.target_error
    if target is None:
        reached = baseline.scores(Objective(TARGET_FIELD, objective.last_epochs))
        target = estimate(list(reached.values())).mean
    resolution = _resolution(groups, objective)
    rows = [_row(group, baseline, question, target, resolution) for group in groups]
    holm([row.difference for row in rows[1:]], objective.metric.direction)
    rows.sort(key=partial(_rank, objective.metric))
    descriptive = any(run.spec.dataset.validation == "test" for each in groups for run in each.runs)
    return Comparison(
        objective=objective.field,
        last_epochs=objective.last_epochs,
        target_error=target,
        items=rows,
        verdict=judge(
            rows,
            objective.field,
            confirmation,
            mismatch=confirmation and confirmation_mismatch(groups, *confirmation),
            descriptive=descriptive,
            pending=pending,
        ),
        notes=notes(rows, objective.last_epochs) + precision_notes(groups, confirmation or ()),
    )


def _row(
    group: Group, baseline: Group, question: Question, target: float | None, resolution: float
) -> Row:
    scores, reference = (each.scores(question.objective) for each in (group, baseline))
    direction = question.objective.metric.direction
    mismatch = group.mismatch(baseline, "val")
    same_data = mismatch is None
    comparable = same_data and group is not baseline
    epochs, seconds = time_to_target(group, target if same_data else None)
    step, baseline_step = seconds_per_step(group), seconds_per_step(baseline)
    test_error, test_sampling_error = on_test(group)
    return Row(
        **dict(estimate(list(scores.values()), resolution)),
        label=label(group.params),
        params=group.params,
        is_baseline=group is baseline,
        standing=group.standing,
        same_data=same_data,
        not_comparable=mismatch,
        precisions=group.precisions,
        experiment_ids=[run.id for run in group.runs],
        left_out=group.left_out,
        difference=paired(scores, reference, resolution, direction) if comparable else None,
        test_error=test_error,
        test_sampling_error=test_sampling_error,
        epochs_to_target=epochs,
        seconds_to_target=seconds,
        seconds_per_step=step,
        relative_step_time=step / baseline_step if step and baseline_step else None,
        curves=mean_curves(group) if question.curves else None,
    )


def _rank(metric: Metric, row: Row) -> tuple[int, bool, float]:
    # Rounding lets equal means tie, and the sort then keeps the baseline ahead.
    mean = math.inf if row.mean is None else round(metric.cost(row.mean), 12)
    return _ORDER.index(row.standing), not row.same_data, mean


def _resolution(groups: Sequence[Group], objective: Objective) -> float:
    """The smallest step that a score can take. A share of the examples moves in whole examples."""
    if objective.metric.unit != "fraction":
        return 0
    curves = [run.column(objective.field) for group in groups for run in group.finished.values()]
    steps = np.diff(np.unique(np.concatenate([[], *curves]).round(9)))
    return float(min(steps[steps > 0], default=0)) / objective.last_epochs
