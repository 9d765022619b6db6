"""How long to train, from validation curves."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dropworks.tasks.base import Floats, Scale

_SMOOTHED_SHARE = 0.1
_HEADROOM = 1.5
"""A curve has settled once it has gone on for half as long again without improving."""
_CLEAR_TREND = 4
"""In standard errors of the slope."""


class Length(NamedTuple):
    epochs: int
    settled: bool
    """False if a curve was still improving at its end: try again with twice the epochs."""


def choose_length(
    curves: Sequence[Sequence[float] | Floats],
    scale: Scale,
    margin: float,
    trivial: float | None = None,
) -> Length:
    """The epochs that the slowest learner needs, from each one's validation score by epoch.

    A curve that is no better than the `trivial` prediction is flat only because it has not begun.
    """
    lengths = [_length(np.asarray(curve, float), scale, margin, trivial) for curve in curves]
    return Length(max(each.epochs for each in lengths), all(each.settled for each in lengths))


def _length(curve: Floats, scale: Scale, margin: float, trivial: float | None) -> Length:
    window = math.ceil(_SMOOTHED_SHARE * len(curve))
    costs = np.convolve(curve * scale.cost(1), np.ones(window) / window, "valid")
    # The first epoch after which all that is left to gain is within the margin.
    level = int(np.argmax(costs <= costs.min() + margin)) + window
    needed = math.ceil(_HEADROOM * level)
    has_begun = trivial is None or costs.min() < scale.cost(trivial) - margin
    if has_begun and needed <= len(curve) and not _falls_steadily(curve * scale.cost(1), margin):
        return Length(needed, True)
    return Length(len(curve), False)


def _falls_steadily(costs: Floats, margin: float) -> bool:
    """Whether the second half has a clear trend that would gain the margin in as many epochs again.

    A slow learner may gain less than the margin in a short pilot, and still be far from its best.
    """
    late = costs[len(costs) // 2 :]
    if len(late) < 4:
        return False
    (slope, _), covariance = np.polyfit(np.arange(len(late)), late, 1, cov=True)
    return bool(-slope > max(margin / len(costs), _CLEAR_TREND * math.sqrt(covariance[0, 0])))
