"""Intervals and tests that cover both the seeds and the held-out examples."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
import scipy  # loads `special` and `optimize` on first use, which spares the server's start

from dropworks.comparison.results import Difference, Estimate, Outcome
from dropworks.tasks.base import Floats, Scale

ALPHA = 0.05
NOTHING_MEASURED = Estimate(n=0, mean=None, ci_low=None, ci_high=None)
_SMALLEST_P = 1e-12


@dataclass(frozen=True)
class Examples:
    """How the scores of some seeds depend on the held-out examples."""

    values: Floats
    """(seeds, units) terms of a mean, or (seeds, resamples) scores under the bootstrap."""
    units: int
    """The independent examples, or groups of examples."""
    resampled: bool = False
    bounded: bool = False
    identity: Hashable = None
    """Equal for two samples whose columns stand for the same examples."""
    by_fold: Floats | None = None
    """With cross-validation, the (seeds, folds) scores."""
    overlap: float = 0
    """With cross-validation, the examples that a fold tests on over those that it trains on."""

    def of_seeds(self, rows: Sequence[int]) -> Self:
        by_fold = None if self.by_fold is None else self.by_fold[rows]
        return replace(self, values=self.values[rows], by_fold=by_fold)

    def __sub__(self, other: Self) -> Self:
        folds = self.by_fold, other.by_fold
        by_fold = None if folds[0] is None or folds[1] is None else folds[0] - folds[1]
        return replace(self, values=self.values - other.values, by_fold=by_fold)


@dataclass(frozen=True)
class Sample:
    """A configuration's scores on one split, a score for each seed."""

    seeds: Sequence[int]
    scores: Floats
    examples: Examples | None = None
    """None where no predictions were stored."""
    resolution: float = 0
    """The smallest step that a score can take, such as one example's share of an error rate."""

    def of_seeds(self, seeds: Sequence[int]) -> Self:
        if list(seeds) == list(self.seeds):
            return self
        rows = [self.seeds.index(seed) for seed in seeds]
        examples = self.examples and self.examples.of_seeds(rows)
        return replace(self, seeds=seeds, scores=self.scores[rows], examples=examples)


@dataclass(frozen=True)
class Spread:
    """A mean, and the two parts of its variance. Each part keeps its own Student quantile."""

    mean: float
    seeds: int
    seed_variance: float
    example_variance: float = 0
    units: int = 0
    """The independent examples or groups. 0 if the examples are not covered."""
    bounded: bool = False
    paired: bool = True

    @property
    def has_interval(self) -> bool:
        return self.seeds > 1 and self.half_width() > 0

    def half_width(self, alpha: float = ALPHA) -> float:
        seeds = quantile(self.seeds - 1, alpha) ** 2 * self.seed_variance
        return max(math.sqrt(seeds + self._examples(alpha)), self._unseen(alpha))

    def examples_half_width(self, alpha: float = ALPHA) -> float:
        """What remains of the half-width however many seeds are run."""
        return max(math.sqrt(self._examples(alpha)), self._unseen(alpha))

    def with_seeds(self, seeds: int) -> Self:
        """What to expect of another number of seeds."""
        return replace(self, seeds=seeds, seed_variance=self.seed_variance * self.seeds / seeds)

    def outcome(self, scale: Scale, margin: float, alpha: float = ALPHA) -> Outcome:
        """For a difference from the baseline."""
        half = self.half_width(alpha)
        if abs(self.mean) + half < margin:
            return "equivalent"
        return _side(self.mean, scale) if abs(self.mean) > half else "not_distinguishable"

    def p_value(self) -> float:
        """The alpha at which the interval ends at 0."""

        def clearance(log_alpha: float) -> float:
            return abs(self.mean) - self.half_width(math.exp(log_alpha))

        if clearance(0) <= 0:
            return 1.0
        if clearance(lowest := math.log(_SMALLEST_P)) >= 0:
            return _SMALLEST_P
        return math.exp(scipy.optimize.brentq(clearance, lowest, 0, xtol=1e-9))

    def estimate(self, alpha: float = ALPHA) -> Estimate:
        return Estimate(**self._fields(alpha))

    def difference(self, scale: Scale, margin: float, alpha: float = ALPHA) -> Difference:
        p_value = self.p_value() if self.has_interval else None
        return Difference(
            **self._fields(alpha),
            p_value=p_value,
            p_adjusted=p_value,
            outcome=self.outcome(scale, margin, alpha) if self.has_interval else None,
            paired=self.paired,
        )

    def _fields(self, alpha: float) -> dict[str, Any]:
        half = self.half_width(alpha) if self.has_interval else None
        return {
            "n": self.seeds,
            "mean": self.mean,
            "ci_low": half and self.mean - half,
            "ci_high": half and self.mean + half,
            "level": 1 - alpha,
            "covers": "seeds and examples" if self.units else "seeds",
        }

    def _examples(self, alpha: float) -> float:
        return quantile(self.units - 1, alpha) ** 2 * self.example_variance if self.units else 0

    def _unseen(self, alpha: float) -> float:
        """The rule of three: a kind of example with a share of 3/N is absent from 5% of splits.

        So no interval is narrower than that, even if the sides agree on all N. A look's stricter
        level does not widen it, since all looks see the same examples.
        """
        return -math.log(max(alpha, ALPHA)) / self.units if self.bounded and self.units else 0


def spread(sample: Sample) -> Spread | None:
    """Of a sample's mean. None if it has no seeds."""
    return _independent([sample], float(sample.scores.mean())) if len(sample.seeds) else None


def estimate(sample: Sample) -> Estimate:
    found = spread(sample)
    return found.estimate() if found else NOTHING_MEASURED


def shared_seeds(sample: Sample, baseline: Sample) -> list[int]:
    return [seed for seed in sample.seeds if seed in baseline.seeds]


def gap(sample: Sample, baseline: Sample) -> Spread | None:
    """A sample minus the baseline, paired by seed where the two share enough seeds."""
    ours, theirs = sample.examples, baseline.examples
    if not (ours and theirs and _same_examples(ours, theirs)):
        sample, baseline = replace(sample, examples=None), replace(baseline, examples=None)
    shared = shared_seeds(sample, baseline)
    if len(shared) < 2 <= min(len(sample.seeds), len(baseline.seeds)):
        mean = float(sample.scores.mean() - baseline.scores.mean())
        return replace(_independent([sample, baseline], mean), paired=False)
    sample, baseline = sample.of_seeds(shared), baseline.of_seeds(shared)
    examples = sample.examples and baseline.examples and sample.examples - baseline.examples
    resolution = max(sample.resolution, baseline.resolution)
    return spread(Sample(shared, sample.scores - baseline.scores, examples, resolution))


def differences(
    gaps: Sequence[Spread | None], scale: Scale, margin: float
) -> list[Difference | None]:
    """With outcomes that are corrected for their number. Those that gave no test still count."""
    found = [each.difference(scale, margin) if each else None for each in gaps]
    tested = [
        (difference.p_value, difference, each)
        for difference, each in zip(found, gaps, strict=True)
        if each and difference and difference.p_value is not None
    ]
    highest = 0.0
    for rank, (p_value, difference, each) in enumerate(sorted(tested, key=lambda test: test[0])):
        # Holm's correction for a difference, and Bonferroni's for an equivalence.
        difference.p_adjusted = highest = max(highest, min(1.0, (len(gaps) - rank) * p_value))
        if each.outcome(scale, margin, ALPHA / len(gaps)) == "equivalent":
            difference.outcome = "equivalent"
        else:
            significant = highest < ALPHA
            difference.outcome = _side(each.mean, scale) if significant else "not_distinguishable"
    return found


@lru_cache(maxsize=4096)
def quantile(degrees_of_freedom: int, alpha: float) -> float:
    """Student's, for a two-sided interval."""
    return -float(scipy.special.stdtrit(degrees_of_freedom, alpha / 2))


def sampling_error(error: float, examples: int) -> float:
    """Half of Wilson's 95% interval for an error rate measured on this many examples."""
    z: float = scipy.special.ndtri(1 - ALPHA / 2)
    return z * math.sqrt(examples * error * (1 - error) + z**2 / 4) / (examples + z**2)


def fold_inflation(folds: int, overlap: float) -> float:
    """Folds share training data, so a variance of 1/K becomes 1/K + test/train (Nadeau, Bengio)."""
    return 1 + folds * overlap


def _independent(samples: Sequence[Sample], mean: float) -> Spread:
    """Of one sample's mean, or of the difference of two whose seeds are unrelated."""
    seeds = min(len(sample.seeds) for sample in samples)
    if seeds < 2:
        return Spread(mean, seeds, 0)
    # A few seeds often tie by chance, so no variance is taken below that of rounding two scores.
    seed_variance = sum(
        max(_variance(each.scores), each.resolution**2 / 6) / len(each.seeds) for each in samples
    )
    examples = [sample.examples for sample in samples if sample.examples]
    if not examples or examples[0].units < 2:
        return Spread(mean, seeds, seed_variance)
    first = examples[0]
    variance = _between_columns([each.values for each in examples])
    variance /= 1 if first.resampled else first.units
    if by_fold := [each.by_fold for each in examples if each.by_fold is not None]:
        # The folds' scores also show what the training examples do, but are too few to trust alone.
        folds = by_fold[0].shape[1]
        variance = max(variance, _between_columns(by_fold) / folds)
        variance *= fold_inflation(folds, first.overlap)
    return Spread(mean, seeds, seed_variance, variance, first.units, first.bounded)


def _between_columns(tables: Sequence[Floats]) -> float:
    """The variance of the true column means of a (seeds, columns) table, or of one less another.

    The observed means also carry the noise of the seeds, which the residuals measure.
    """
    means = [table.mean(0) for table in tables]
    noise = 0.0
    for table, column_means in zip(tables, means, strict=True):
        seeds, columns = table.shape
        residuals = table - column_means
        residuals -= residuals.mean(1, keepdims=True)
        noise += (
            float(np.einsum("ij,ij", residuals, residuals)) / (seeds - 1) / (columns - 1) / seeds
        )
    return max(_variance(means[0] - sum(means[1:])) - noise, 0)


def _variance(values: Floats) -> float:
    """Values that differ only by the rounding of floats have none."""
    variance = float(values.var(ddof=1))
    return variance if variance > 1e-24 * float(values[0]) ** 2 else 0


def _same_examples(ours: Examples, theirs: Examples) -> bool:
    return ours.identity == theirs.identity and ours.values.shape[1] == theirs.values.shape[1]


def _side(difference: float, scale: Scale) -> Outcome:
    return "better" if scale.cost(difference) < 0 else "worse"
