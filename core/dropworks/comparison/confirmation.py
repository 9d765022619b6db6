"""Confirming a challenger on fresh seeds: when to look, when to stop, and what would settle it.

Nothing here keeps state. The scores so far say which look has decided, if any has.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import Self

from dropworks.comparison.results import Outcome, Remedy
from dropworks.comparison.statistics import (
    ALPHA,
    Sample,
    Spread,
    fold_inflation,
    gap,
    quantile,
    shared_seeds,
)
from dropworks.tasks.base import Scale

LOOKS = (4, 8, 12, 16)
EXTENSION_LOOKS = (8, 16, 24, 32)
FOLDS = 5
SCORED_SHARE = 0.75
"""With folds, the share of the examples that is tested on. The rest is for validation."""

_FIRST_ALPHA = 0.04
# Looks at the same runs are correlated, so these four spend 4% together, as the simulation in
# benchmarks/statistics.py shows. Equal levels would prove equal methods equivalent too seldom.
_LOOK_ALPHAS = (0.005, 0.008, 0.012, 0.027)
_MOST_SEEDS = 100
_POWER = 0.8


@dataclass(frozen=True)
class Plan:
    """A confirmation's looks. A sweep's confirmations together err at most 5% of the time."""

    looks: tuple[int, ...] = LOOKS
    """The pairs of runs at each look. A fixed number of seeds is a plan with one look."""
    extension: int = 0
    """How many confirmations came before it on the same test split."""

    @property
    def alphas(self) -> tuple[float, ...]:
        """The first confirmation may spend 4%, and extension k a further 1% / 2^k."""
        if (self.looks, self.extension) == (LOOKS, 0):
            return _LOOK_ALPHAS
        total = (ALPHA - _FIRST_ALPHA) / 2**self.extension if self.extension else _FIRST_ALPHA
        early = len(self.looks) - 1
        return (*[total / 2 / early] * early, total / 2) if early else (total,)

    def extended(self) -> Self:
        return type(self)(EXTENSION_LOOKS, self.extension + 1)


@dataclass(frozen=True)
class Decision:
    outcome: Outcome | None
    """None if more pairs are needed, or if those that there are give no interval."""
    pairs: int
    """The pairs that decided, or those that the next look needs."""
    spread: Spread | None
    """The challenger minus the baseline at the latest look."""
    alpha: float
    """The level of that look."""


def decide(
    challenger: Sample,
    baseline: Sample,
    scale: Scale,
    margin: float,
    plan: Plan,
    *,
    spent: bool = False,
) -> Decision:
    """Take each planned look that the test scores so far allow, until one stops.

    With `spent`, no more runs will come, so the last look is taken now, on all pairs.
    """
    seeds, last_alpha = shared_seeds(challenger, baseline), plan.alphas[-1]
    latest, latest_alpha = None, plan.alphas[0]
    for pairs, alpha in zip(plan.looks, plan.alphas, strict=True):
        if len(seeds) < pairs and not spent:
            return Decision(None, pairs, latest, latest_alpha)
        is_last = len(seeds) < pairs or pairs == plan.looks[-1]
        taken, latest_alpha = seeds[:pairs], last_alpha if is_last else alpha
        latest = gap(challenger.of_seeds(taken), baseline.of_seeds(taken))
        if latest and latest.has_interval:
            outcome = latest.outcome(scale, margin, latest_alpha)
            if (
                is_last
                or outcome != "not_distinguishable"
                or _is_futile(latest, margin, last_alpha)
            ):
                return Decision(outcome, len(taken), latest, latest_alpha)
        if is_last:
            break
    return Decision(None, len(taken), latest, latest_alpha)


def remedy(found: Spread, margin: float, alpha: float, unfolded: int | None = None) -> Remedy:
    """What would bring the interval off 0 or within the margin, if the mean stays where it is.

    `unfolded` is the size of the whole data set, where cross-validation is still an option.
    """
    wanted = max(abs(found.mean), margin - abs(found.mean))
    counts = range(found.seeds + 1, _MOST_SEEDS + 1)
    enough = bisect_left(counts, True, key=lambda n: found.with_seeds(n).half_width(alpha) < wanted)
    if enough < len(counts):
        return Remedy(seeds=counts[enough] - found.seeds)
    if not (found.units and wanted):
        return Remedy()
    # The examples get half of the variance that is allowed, and the seeds the other half.
    examples = found.units * 2 * (found.examples_half_width(alpha) / wanted) ** 2
    if examples <= found.units:
        return Remedy()
    if unfolded and SCORED_SHARE * unfolded / fold_inflation(FOLDS, 1 / (FOLDS - 1)) >= examples:
        return Remedy(folds=FOLDS)
    return Remedy(examples=int(float(f"{examples:.2g}")))


def detectable(
    plan: Plan, seed_deviation: float, example_deviation: float, examples: int, folds: int = 1
) -> float:
    """The smallest difference that a plan finds four times in five.

    The deviations are those of a difference between the two sides: from seed to seed on the whole
    split, and from example to example in the mean over seeds. `examples` are all that are scored.
    """
    pairs = plan.looks[-1]
    inflation = fold_inflation(folds, 1 / (folds - 1)) if folds > 1 else 1
    variances = seed_deviation**2 / pairs, inflation * example_deviation**2 / examples
    expected = Spread(0, pairs, *variances, units=examples)
    allowance = quantile(pairs - 1, 2 * (1 - _POWER)) * math.sqrt(sum(variances))
    return expected.half_width(plan.alphas[-1]) + allowance


def _is_futile(found: Spread, margin: float, alpha: float) -> bool:
    """Whether the examples alone keep the interval open, wherever more seeds may move the mean."""
    reach = abs(found.mean) + math.sqrt(found.seed_variance)
    return found.examples_half_width(alpha) > max(margin, reach)
