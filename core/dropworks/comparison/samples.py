"""A configuration's scores on a split, read from its runs and their stored predictions."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import numpy as np

from dropworks.comparison import resampling
from dropworks.comparison.runs import Group
from dropworks.comparison.statistics import Sample
from dropworks.errors import ExperimentError
from dropworks.objective import Objective
from dropworks.predictions import HeldOut, Predictions
from dropworks.tasks.base import Columns, Metric

_MOST_EXAMPLES = 10**6
_INSPECTED_EPOCHS = 10
_MOST_RESAMPLED = 2**22
"""The numbers of one run that the bootstrap takes on, which is about half a second's work."""


def sample(group: Group, objective: Objective, split: HeldOut, *, examples: bool = True) -> Sample:
    """It covers the examples too if every run's predictions can be read, and they are asked for."""
    scores = group.scores(objective, split)
    found = Sample(list(scores), np.array(list(scores.values())))
    if scores and examples and resampled_numbers(group, objective.metric) <= _MOST_RESAMPLED:
        with suppress(ExperimentError, OSError):
            if covered := _with_examples(found, group, objective.metric, split):
                return covered
    return replace(found, resolution=_resolution(group, objective, split))


def trivial_score(group: Group, metric: Metric, split: HeldOut) -> float | None:
    """Of the prediction that ignores the input, as the mean over the folds."""
    files = [run.predictions for run in group.counted[: group.folds]]
    with suppress(ExperimentError, OSError, KeyError):
        stored = [file.header.splits[split].trivial[metric.name] for file in files if file]
        if scores := [score for score in stored if score is not None]:
            return math.fsum(scores) / len(scores)
    return None


def resampled_numbers(group: Group, metric: Metric) -> int:
    """The size of the bootstrap's work for one of its runs, on the larger split. 0 for a mean."""
    if metric.is_mean or not (group.counted and (file := group.example.predictions)):
        return 0
    with suppress(ExperimentError, OSError):
        examples = max((split.examples for split in file.header.splits.values()), default=0)
        return examples * (len(file.header.classes) if "probabilities" in metric.needs else 1)
    return 0


def _with_examples(found: Sample, group: Group, metric: Metric, split: HeldOut) -> Sample | None:
    # All folds validate on the same examples, so there the first stands for them.
    folds = group.folds if split == "test" else 1
    runs = [group.finished[seed][:folds] for seed in found.seeds]
    files = [[run.predictions for run in each if run.predictions] for each in runs]
    if any(len(each) < folds or split not in each[0].header.splits for each in files):
        return None
    identity, *others = {_identity(each, split) for each in files}
    if others:
        return None
    columns = [[_read(file, metric, split) for file in each] for each in files]
    if folds > 1:
        trained_on = files[0][0].header.train_examples
        return resampling.of_folds(metric, found.seeds, columns, trained_on, identity)
    examples = resampling.of_predictions(metric, [each[0] for each in columns], identity)
    return replace(found, examples=examples)


def _identity(files: Sequence[Predictions], split: HeldOut) -> tuple[int, ...]:
    return tuple(file.header.splits[split].checksums["example"] for file in files)


def _read(file: Predictions, metric: Metric, split: HeldOut) -> Columns:
    grouped = "group" in file.header.splits[split].checksums
    return file.read(split, [*metric.needs, "group"] if grouped else metric.needs)


def _resolution(group: Group, objective: Objective, split: HeldOut) -> float:
    """One example's share of the split, for a metric that counts examples."""
    metric, summaries = objective.metric, [run.summary for run in group.counted if run.summary]
    examples = summaries[0].test_examples * group.folds if summaries else 0
    if not (metric.is_mean and metric.unit == "fraction" and examples):
        return 0
    if split == "test":
        return 1 / examples
    # A run records no size of its validation split, but each share of it is a whole number over it.
    curves = [run.column(objective.field)[-_INSPECTED_EPOCHS:] for run in group.counted[:3]]
    shares = [share for share in np.concatenate(curves).tolist() if math.isfinite(share)]
    size = math.lcm(
        *(Fraction(each).limit_denominator(_MOST_EXAMPLES).denominator for each in shares)
    )
    return 1 / (min(size, _MOST_EXAMPLES) if size > 1 else examples) / objective.last_epochs
