"""How a metric depends on the held-out examples: term by term for a mean, else by the bootstrap."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from dropworks.comparison.statistics import Examples, Sample
from dropworks.tasks.base import Array, Columns, Floats, Metric

RESAMPLES = 200


def of_terms(terms: Floats, groups: Array | None = None, *, bounded: bool = False) -> Examples:
    """For a mean of (seeds, examples) terms. With (examples,) `groups`, a group is the unit."""
    if groups is not None:
        names, members = np.unique(groups, return_inverse=True)
        # The mean is a ratio of two sums over groups, and these are the terms of its linearisation.
        centred = terms - terms.mean(1, keepdims=True)
        terms = np.stack([np.bincount(members, row) for row in centred]) * len(names) / len(groups)
    return Examples(terms, terms.shape[1], bounded=bounded)


def of_predictions(metric: Metric, seeds: Sequence[Columns], identity: Hashable = None) -> Examples:
    """From each seed's predictions for the same examples. A column `group` sets the unit."""
    groups = seeds[0].get("group")
    if metric.each:
        terms = np.array([metric.each(columns) for columns in seeds], dtype=np.float64)
        return replace(of_terms(terms, groups, bounded=metric.bounded), identity=identity)
    if groups is None:
        weights = _bootstrap_counts(units := len(seeds[0]["label"]))
    else:
        names, members = np.unique(groups, return_inverse=True)
        weights = _bootstrap_counts(units := len(names))[members]
    scores = _filled(np.stack([metric.resampled(columns, weights) for columns in seeds]))
    return Examples(scores, units, resampled=True, bounded=metric.bounded, identity=identity)


def of_folds(
    metric: Metric,
    seeds: Sequence[int],
    folds: Sequence[Sequence[Columns]],
    train_examples: float,
    identity: Hashable = None,
) -> Sample:
    """From the predictions of each seed in each fold. A seed's folds are scored together."""
    pooled = [
        {name: np.concatenate([fold[name] for fold in each]) for name in each[0]} for each in folds
    ]
    by_fold = _filled(np.array([[metric.score(fold) for fold in each] for each in folds]))
    tested = len(pooled[0][metric.needs[0]]) / by_fold.shape[1]
    examples = of_predictions(metric, pooled, identity)
    examples = replace(examples, by_fold=by_fold, overlap=tested / train_examples)
    return Sample(seeds, np.array([metric.score(columns) for columns in pooled]), examples)


@lru_cache(maxsize=2)
def _bootstrap_counts(units: int) -> Floats:
    """(units, resamples): how often each is drawn. All configurations get the same draws."""
    generator = np.random.default_rng(0)
    draws = (generator.integers(units, size=units) for _ in range(RESAMPLES))
    return np.stack([np.bincount(each, minlength=units) for each in draws], 1, dtype=np.float64)


def _filled(scores: Floats) -> Floats:
    """Where a metric is undefined, as AUC is without a second class, a seed's mean stands in."""
    defined = np.isfinite(scores)
    means = np.where(defined, scores, 0).sum(1) / np.maximum(defined.sum(1), 1)
    return np.where(defined, scores, means[:, None])
