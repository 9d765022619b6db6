"""Choosing the next point with Optuna's TPE.

Each proposal builds its study from the stored trials, so a restart loses nothing.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain

import optuna
from optuna import distributions
from optuna.trial import FrozenTrial, TrialState

from dropworks.protocol import Trial
from dropworks.spec import SpecError
from dropworks.spec.space import Dimension, Point, random_points
from dropworks.spec.sweep import SweepSpec
from dropworks.tasks import Metric

_TRIES = 10

Distributions = dict[str, distributions.BaseDistribution]


def propose(spec: SweepSpec, trials: Sequence[Trial]) -> Point | None:
    """A point whose configuration is new. None once the space has run out."""
    taken, seed = {trial.key for trial in trials}, (spec.first_seeds[0] + len(trials)) % 2**32
    # TPE keeps returning to the best values of a small space.
    for point in chain(_asked(spec, trials, seed), random_points(spec.space, seed)):
        with suppress(SpecError):  # a combination that the checks at submission did not meet
            if spec.configuration(point).key not in taken:
                return point
    return None


def _asked(spec: SweepSpec, trials: Sequence[Trial], seed: int) -> Iterator[Point]:
    space = {path: _distribution(dimension) for path, dimension in spec.space.items()}
    sampler = optuna.samplers.TPESampler(
        seed=seed, n_startup_trials=min(max((spec.trials or 0) // 4, 3), 10), constant_liar=True
    )
    study = optuna.create_study(sampler=sampler, direction="minimize")
    metric = spec.scoring.metric
    study.add_trials([_frozen(trial, space, metric) for trial in trials if trial.point])
    for _ in range(_TRIES):
        yield study.ask(space).params


def _distribution(dimension: Dimension) -> distributions.BaseDistribution:
    low, high = dimension.bounds
    if dimension.values is not None:
        return distributions.CategoricalDistribution(range(len(dimension.values)))
    if dimension.integers:
        return distributions.IntDistribution(int(low), int(high))
    return distributions.FloatDistribution(low, high, log=dimension.log_uniform is not None)


def _frozen(trial: Trial, space: Distributions, metric: Metric) -> FrozenTrial:
    """The trial for Optuna, with lower scores better, and without fields that had no effect."""
    params = {path: place for path, place in (trial.point or {}).items() if path in trial.params}
    state, value, steps = TrialState.RUNNING, None, {}
    if trial.score is not None and trial.standing == "complete":
        state, value = TrialState.COMPLETE, metric.cost(trial.score)
    elif trial.score is not None:
        state, steps = TrialState.PRUNED, {trial.judged_epoch: metric.cost(trial.score)}
    elif trial.standing:
        # Optuna ignores failures, and would keep proposing what diverged. This ranks last.
        state, steps = TrialState.PRUNED, {0: math.inf}
    return optuna.trial.create_trial(
        state=state,
        value=value,
        params=params,
        distributions={path: space[path] for path in params},
        intermediate_values=steps,
    )
