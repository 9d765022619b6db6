"""The statistics alone, for results from a user's own loop."""

import math
from collections.abc import Mapping
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from dropworks.comparison.confirmation import remedy
from dropworks.comparison.notes import notes, trivial_notes
from dropworks.comparison.resampling import of_terms
from dropworks.comparison.results import Comparison, Row
from dropworks.comparison.statistics import (
    ALPHA,
    NOTHING_MEASURED,
    Sample,
    differences,
    estimate,
    gap,
)
from dropworks.comparison.verdict import Case, Learning, judge
from dropworks.messages import suggest
from dropworks.objective import default_margin
from dropworks.tasks.base import Floats, Scale

_FIELD = "score"
_SHAPES = "(seeds,) scores or (seeds, examples) values"


def compare(
    results: Mapping[str, ArrayLike],
    baseline: str | None = None,
    *,
    higher_is_better: bool = False,
    margin: float | None = None,
    groups: ArrayLike | None = None,
    trivial: float | None = None,
) -> Comparison:
    """Compare configurations with the `baseline`, which is by default the first.

    Each array is (seeds,) of scores, or (seeds, examples) of values whose mean is the score, such
    as losses. All have the same seeds and examples in the same order. `groups` names each example's
    group, where examples are not independent. `trivial` is the score of a prediction that ignores
    the input. A difference within `margin` counts as none: by default 0.01 if all values are 0 or
    1, and otherwise 2% of the trivial score, or without one of the baseline's.
    """
    arrays = _arrays(results)
    baseline = next(iter(arrays)) if baseline is None else baseline
    if baseline not in arrays:
        raise ValueError(
            f"baseline {baseline!r} is not in results: {suggest(str(baseline), arrays)}"
        )
    _check_numbers(margin, trivial)
    counts = all(each.ndim == 2 and np.isin(each, (0, 1)).all() for each in arrays.values())
    scale = Scale(
        "fraction" if counts else "number", "higher" if higher_is_better else "lower", counts
    )
    samples = {name: _sample(each, groups, scale) for name, each in arrays.items()}
    means = {name: float(each.scores.mean()) for name, each in samples.items()}
    if margin is None:
        margin = default_margin(scale, trivial or means[baseline])
    ranked = sorted(
        samples, key=lambda name: (round(scale.cost(means[name]), 12), name != baseline)
    )
    rows = {name: _row(name, samples[name], is_baseline=name == baseline) for name in ranked}
    gaps = {name: gap(samples[name], samples[baseline]) for name in ranked if name != baseline}
    for name, difference in zip(gaps, differences([*gaps.values()], scale, margin), strict=True):
        rows[name].difference = difference
    best, found = next(iter(gaps.items()))
    items, sides = list(rows.values()), (rows[best], rows[baseline])
    case = Case(
        items,
        scale,
        _FIELD,
        margin,
        rows[best],
        learning=None if trivial is None else Learning(scale, _FIELD, trivial, sides),
        remedy=remedy(found, margin, ALPHA / len(gaps)) if found and found.has_interval else None,
    )
    return Comparison(
        objective=_FIELD,
        unit=scale.unit,
        direction=scale.direction,
        margin=margin,
        trivial=trivial,
        trivial_test=None,
        last_epochs=1,
        target_error=None,
        items=items,
        verdict=judge(case),
        notes=trivial_notes(scale, trivial) + notes(items, 1, None),
    )


def _arrays(results: Mapping[str, ArrayLike]) -> dict[str, Floats]:
    if not (isinstance(results, Mapping) and all(isinstance(name, str) for name in results)):
        raise TypeError('results should map names to arrays, as {"plain": a, "mine": b} does')
    if len(results) < 2:
        raise ValueError(f"results should hold at least 2 configurations, and holds {len(results)}")
    arrays: dict[str, Floats] = {}
    for name, values in results.items():
        where = f"results[{name!r}]"
        try:
            array = arrays[name] = np.asarray(values, dtype=np.float64)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ValueError(f"{where} should be an array of {_SHAPES}: {error}") from None
        if array.ndim not in (1, 2) or not array.size:
            raise ValueError(f"{where} has the shape {array.shape}, and should be {_SHAPES}")
        if len(array) < 2:
            raise ValueError(f"{where} has 1 seed, and an interval needs at least 2")
        if not np.isfinite(array).all():
            place = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
            raise ValueError(f"{where} has {array[place]} at {list(place)}: use finite numbers")
        first = next(iter(arrays))
        if array.shape != arrays[first].shape:
            raise ValueError(
                f"{where} has the shape {array.shape}, and results[{first!r}] "
                f"{arrays[first].shape}: give all the same seeds and examples, in the same order"
            )
    return arrays


def _check_numbers(margin: object, trivial: object) -> None:
    if margin is not None and not (isinstance(margin, Real) and 0 <= float(margin) < math.inf):
        raise ValueError(f"margin is {margin!r}, and should be a finite number of at least 0")
    if trivial is not None and not (isinstance(trivial, Real) and math.isfinite(trivial)):
        raise ValueError(f"trivial is {trivial!r}, and should be a finite number")


def _sample(values: Floats, groups: ArrayLike | None, scale: Scale) -> Sample:
    members = None if groups is None else np.asarray(groups)
    if members is not None and (members.shape != values.shape[1:] or len(np.unique(members)) < 2):
        raise ValueError(
            f"groups has the shape {members.shape} beside results of {values.shape}: it should "
            "name a group for each example of (seeds, examples) results, and at least 2 in all"
        )
    if values.ndim == 1:
        return Sample(range(len(values)), values)
    examples = of_terms(values, members, bounded=scale.bounded)
    return Sample(range(len(values)), values.mean(1), examples)


def _row(name: str, sample: Sample, *, is_baseline: bool) -> Row:
    return Row(
        **dict(estimate(sample)),
        label=name,
        params={},
        is_baseline=is_baseline,
        standing="complete",
        same_data=True,
        precisions=[],
        experiment_ids=[],
        left_out=[],
        test=NOTHING_MEASURED,
        test_error=NOTHING_MEASURED,
    )
