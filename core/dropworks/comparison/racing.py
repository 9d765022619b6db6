"""Finding the best configuration with few runs: keep the better half, and double the seeds.

The race is over seeds and not epochs, since dropout slows early progress. It sees validation scores
only, and keeps no state: the scores so far say where it stands.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from dropworks.tasks.base import Scale

Key = TypeVar("Key", bound=Hashable)

ROUNDS = (1, 2, 4, 8)
"""The seeds that a survivor has after each round."""
_FEWEST_CHALLENGERS = 2


@dataclass(frozen=True)
class Round(Generic[Key]):
    """What has to run next."""

    number: int
    """Counted from 1."""
    seeds: int
    """Each survivor needs this many seeds in all."""
    survivors: list[Key]


@dataclass(frozen=True)
class Finalists(Generic[Key]):
    """The end of a race. A side is None if all its configurations failed."""

    baseline: Key | None
    challenger: Key | None
    survivors: list[Key]
    """Those that ran the last round. All others were eliminated."""


def race(
    scores: Mapping[Key, Sequence[float | None]],
    scale: Scale,
    baselines: Sequence[Sequence[Key]],
    rounds: Sequence[int] = ROUNDS,
) -> Round[Key] | Finalists[Key]:
    """`scores` has each configuration's ended runs in the order of the seeds, None for a failure.

    Each list in `baselines` is a family, such as ordinary dropout at several ratios, whose best
    member stays in every round. The best of those is the baseline. The earlier one wins a tie.
    """
    protected = {key for family in baselines for key in family}
    challengers = [key for key in scores if key not in protected]
    families = [list(family) for family in baselines]
    for number, seeds in enumerate(rounds, 1):
        survivors = [key for family in (*families, challengers) for key in family]
        if any(len(scores[key]) < seeds for key in survivors):
            return Round(number, seeds, survivors)
        costs = {key: _cost(scores[key][:seeds], scale, key in protected) for key in survivors}
        families, challengers = (
            [_best_first(f, costs) for f in families],
            _best_first(challengers, costs),
        )
        if number == len(rounds) or _is_settled(len(challengers), sum(map(len, families)), seeds):
            break
        families = [family[: _kept(len(family))] for family in families]
        challengers = challengers[: _kept(len(challengers), _FEWEST_CHALLENGERS)]
    references = _best_first([key for family in families for key in family], costs)
    others = challengers or references[1:]
    return Finalists(next(iter(references), None), next(iter(others), None), survivors)


def race_runs(challengers: int, baselines: Sequence[int], rounds: Sequence[int] = ROUNDS) -> int:
    """The runs that a race takes if none fails. `baselines` has the size of each family."""
    runs, done = 0, 0
    for seeds in rounds:
        runs, done = runs + (challengers + sum(baselines)) * (seeds - done), seeds
        if _is_settled(challengers, sum(baselines), seeds):
            break
        challengers = _kept(challengers, _FEWEST_CHALLENGERS)
        baselines = [_kept(family) for family in baselines]
    return runs


def _kept(entrants: int, fewest: int = 1) -> int:
    return min(max(math.ceil(entrants / 2), fewest), entrants)


def _is_settled(challengers: int, baselines: int, seeds: int) -> bool:
    """Nothing is left to choose, and there are enough seeds for the table's intervals."""
    return challengers <= 1 and baselines <= 1 and seeds >= 2


def _cost(scores: Sequence[float | None], scale: Scale, is_baseline: bool) -> float:
    """A baseline outlasts a failed run. Without it, the challenger would face a weaker one."""
    if is_baseline:
        scores = [score for score in scores if score is not None] or scores
    mean = math.fsum(math.nan if score is None else score for score in scores) / len(scores)
    return round(scale.cost(mean), 12)


def _best_first(keys: Sequence[Key], costs: Mapping[Key, float]) -> list[Key]:
    """A configuration without a finite cost is out."""
    return sorted((key for key in keys if math.isfinite(costs[key])), key=costs.__getitem__)
