"""Intervals and tests over seeds."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import scipy  # loads `special` on first use, which spares the server's start
from numpy.typing import NDArray

from dropworks.comparison.results import Difference, Estimate, Outcome
from dropworks.tasks.base import Direction

ALPHA = 0.05

Floats = NDArray[np.float64]


def standard_error(values: Floats, resolution: float = 0) -> Floats:
    """Of the mean along the first axis.

    Error rates move in steps of `resolution`, so a few seeds often tie by chance. The variance is
    therefore never taken below that of rounding two such values, or a tie would pass as certainty.
    """
    variance = np.maximum(values.var(axis=0, ddof=1), resolution**2 / 6)
    return np.asarray(np.sqrt(variance / len(values)))


def half_width(values: Floats, resolution: float = 0) -> Floats:
    """Of Student's 95% interval for the mean along the first axis."""
    quantile: float = scipy.special.stdtrit(len(values) - 1, 1 - ALPHA / 2)
    return quantile * standard_error(values, resolution)


def estimate(values: Sequence[float], resolution: float = 0) -> Estimate:
    mean = float(np.mean(values)) if values else None
    if mean is None or len(values) == 1:
        return Estimate(n=len(values), mean=mean, ci_low=None, ci_high=None)
    half = float(half_width(np.array(values), resolution))
    return Estimate(n=len(values), mean=mean, ci_low=mean - half, ci_high=mean + half)


def paired(
    scores: Mapping[int, float],
    baseline: Mapping[int, float],
    resolution: float = 0,
    direction: Direction = "lower",
) -> Difference | None:
    """The paired t-test on the seeds that both sides have."""
    gaps = [score - baseline[seed] for seed, score in scores.items() if seed in baseline]
    found = estimate(gaps, resolution)
    if found.mean is None:
        return None
    p_value = None
    if found.n > 1:
        error = float(standard_error(np.array(gaps), resolution))
        # With no spread at all, only the signs are evidence.
        by_signs = 0.5 ** (found.n - 1) if found.mean else 1.0
        p_value = (
            2 * scipy.special.stdtr(found.n - 1, -abs(found.mean) / error) if error else by_signs
        )
    outcome = _outcome(found.mean, p_value, direction)
    return Difference(**dict(found), p_value=p_value, p_adjusted=p_value, outcome=outcome)


def holm(differences: Sequence[Difference | None], direction: Direction = "lower") -> None:
    """Correct the tests for their number. Configurations that gave no test still count."""
    tested = [(each.p_value, each) for each in differences if each and each.p_value is not None]
    highest = 0.0
    for rank, (p_value, each) in enumerate(sorted(tested, key=lambda pair: pair[0])):
        highest = max(highest, min(1.0, (len(differences) - rank) * p_value))
        each.p_adjusted, each.outcome = highest, _outcome(each.mean or 0, highest, direction)


def sampling_error(error: float, examples: int) -> float:
    """Half of Wilson's 95% interval for an error rate measured on this many examples."""
    z: float = scipy.special.ndtri(1 - ALPHA / 2)
    return z * math.sqrt(examples * error * (1 - error) + z**2 / 4) / (examples + z**2)


def _outcome(mean: float, p_value: float | None, direction: Direction) -> Outcome | None:
    if p_value is None:
        return None
    if p_value > ALPHA:
        return "not_distinguishable"
    return "better" if (mean < 0) == (direction == "lower") else "worse"
