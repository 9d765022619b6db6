"""How often a verdict is wrong, and what racing saves, in a seeded simulation.

Scores are in standard deviations, over seeds, of the difference between two configurations. Each
simulated sweep races on validation, confirms at the planned looks, and is extended once if that
leaves it open. All challengers are equally good, so the race picks one by its luck alone.
"""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.special import ndtr

from dropworks.comparison import resampling
from dropworks.comparison.confirmation import Decision, Plan, decide
from dropworks.comparison.racing import ROUNDS, Finalists, race
from dropworks.comparison.statistics import Sample
from dropworks.tasks.base import Floats, Metric
from dropworks.tasks.classification import BALANCED_ERROR, ERROR, LOSS

CHALLENGERS = 4
_RUN_DEVIATION = math.sqrt(0.5)
_LABELS = 2
_ERROR_SHIFT = 0.1
"""With right and wrong answers: a run's deviation, on the scale on which examples are hard."""


@dataclass(frozen=True)
class World:
    difference: float = 0
    """Each challenger's true score minus the baseline's. Lower is better."""
    margin: float = 0
    examples: int = 100
    example_effect: float = 0.1
    """The deviation that drawing a split's examples anew gives to the difference."""
    folds: int = 1
    fold_effect: float = 0
    """The deviation that one fold's training examples give to the difference."""
    metric: Metric = LOSS
    """With any other, examples are answered rightly or wrongly, and the margin is in its units."""

    def split(self, generator: Generator, configurations: int) -> Floats:
        """(configurations, examples): each one's expected value on each example of a new split."""
        deviation = self.example_effect * math.sqrt(self.examples / 2)
        values = generator.normal(0, deviation, (configurations, self.examples))
        by_fold = generator.normal(
            0, self.fold_effect * _RUN_DEVIATION, (configurations, self.folds)
        )
        values += by_fold.repeat(self.examples // self.folds, 1)
        values[1:] += self.difference
        return values

    def sample(
        self, generator: Generator, expected: Floats, hardness: Floats, seeds: int
    ) -> Sample:
        """Fresh runs. Half of their variance is the seed's, and half the examples' noise."""
        values = expected + generator.normal(0, 0.5, (seeds, 1))
        values += generator.normal(0, 0.5 * math.sqrt(self.examples), values.shape)
        if self.metric is LOSS:
            columns = [{"loss": row} for row in values + hardness]
        else:
            labels = np.arange(self.examples) % _LABELS
            wrong = _ERROR_SHIFT * values + hardness > 1
            columns = [{"label": labels, "predicted": labels ^ row} for row in wrong]
        if self.folds > 1:
            size = self.examples // self.folds
            starts = range(0, self.examples, size)
            folds = [
                [{name: column[at : at + size] for name, column in each.items()} for at in starts]
                for each in columns
            ]
            return resampling.of_folds(self.metric, range(seeds), folds, self.examples - size)
        scores = np.array([self.metric.score(each) for each in columns])
        return Sample(range(seeds), scores, resampling.of_predictions(self.metric, columns))

    @property
    def error_difference(self) -> float:
        """The true difference between the error rates, where examples are right or wrong."""
        noise = 0.25 + self.examples * (0.25 + self.example_effect**2 / 2)
        deviation = math.sqrt(1 + _ERROR_SHIFT**2 * noise)
        shifted = ndtr((_ERROR_SHIFT * self.difference - 1) / deviation)
        return float(shifted - ndtr(-1 / deviation))


def sweep(world: World, generator: Generator, *, extend: bool) -> Decision:
    on_validation = world.split(generator, CHALLENGERS + 1).mean(1, keepdims=True)
    scores = on_validation + generator.normal(0, _RUN_DEVIATION, (CHALLENGERS + 1, ROUNDS[-1]))
    finalists = race(dict(enumerate(scores.tolist())), LOSS, [[0]])
    assert isinstance(finalists, Finalists)
    test, hardness = world.split(generator, CHALLENGERS + 1), generator.normal(size=world.examples)

    def confirm(plan: Plan) -> Decision:
        challenger, baseline = (
            world.sample(generator, test[side], hardness, plan.looks[-1])
            for side in (finalists.challenger, finalists.baseline)
        )
        return decide(challenger, baseline, world.metric, world.margin, plan)

    first = confirm(Plan())
    return (
        confirm(Plan().extended()) if extend and first.outcome == "not_distinguishable" else first
    )


@dataclass(frozen=True)
class Claim:
    name: str
    world: World
    outcomes: tuple[str, ...]
    target: float
    is_error: bool = True
    """An error must stay below its target, even with an extension. Others must reach theirs."""

    def measure(self, sweeps: int) -> tuple[float, float]:
        """The share of sweeps that end in these outcomes, and the mean pairs that decided."""
        generator = np.random.default_rng(0)
        ends = [sweep(self.world, generator, extend=self.is_error) for _ in range(sweeps)]
        counts = Counter(end.outcome for end in ends)
        share = sum(counts[outcome] for outcome in self.outcomes) / sweeps
        return share, sum(end.pairs for end in ends) / sweeps

    def holds(self, share: float, sweeps: int) -> bool:
        """Within two standard errors of the simulation."""
        slack = 2 * math.sqrt(self.target * (1 - self.target) / sweeps)
        return share <= self.target + slack if self.is_error else share >= self.target - slack


def _claims() -> list[Claim]:
    def false_difference(name: str, **world: object) -> Claim:
        return Claim(f"False difference, {name}", World(**world), ("better", "worse"), 0.05)

    def false_equivalence(name: str, world: World) -> Claim:
        return Claim(f"Equivalent at the margin, {name}", world, ("equivalent",), 0.05)

    folded = {"example_effect": 0.5, "folds": 5, "fold_effect": 0.7}
    counted = {"examples": 400, "example_effect": 0.5}
    at_margin = World(2, **counted).error_difference
    return [
        false_difference("seeds alone", example_effect=0),
        false_difference("seeds and examples", example_effect=0.4),
        false_difference("mostly examples", example_effect=2),
        false_difference("5 folds", **folded),
        false_difference("error on 400 examples", metric=ERROR, **counted),
        false_difference("balanced error, by the bootstrap", metric=BALANCED_ERROR, **counted),
        false_equivalence("ample examples", World(1, 1)),
        false_equivalence("seeds and examples", World(1.5, 1.5, example_effect=0.4)),
        false_equivalence("5 folds", World(3, 3, **folded)),
        false_equivalence("error on 400 examples", World(2, at_margin, metric=ERROR, **counted)),
        Claim(
            "One deviation is found", World(-1, 0.25, example_effect=0.05), ("better",), 0.8, False
        ),
        Claim(
            "Equals are equivalent", World(0, 1, example_effect=0.05), ("equivalent",), 0.8, False
        ),
    ]


CLAIMS = _claims()


def racing_and_grid(configurations: int, repeats: int) -> tuple[float, float, float, float]:
    """Racing's runs and regret, a grid's regret at twice the runs, and its runs at equal regret.

    Regret is how much worse the chosen configuration is than the best. Configurations differ from
    each other as much as a configuration's runs do, and that deviation is the unit.
    """
    generator = np.random.default_rng(configurations)
    truth = generator.normal(size=(repeats, configurations))
    scores = truth[..., None] + generator.normal(size=(repeats, configurations, 16))
    regrets = truth - truth.min(1, keepdims=True)
    chosen, runs = zip(*(_raced(each.tolist()) for each in scores), strict=True)

    def regret(picks: ArrayLike) -> float:
        return float(regrets[range(repeats), picks].mean())

    seeds = np.arange(1, scores.shape[2] + 1)
    grids = np.array([regret(scores[..., :count].mean(2).argmin(1)) for count in seeds])
    ours, spent = regret(list(chosen)), float(np.mean(runs))
    doubled = float(np.interp(2 * spent / configurations, seeds, grids))
    return spent, ours, doubled, float(np.interp(-ours, -grids, seeds)) * configurations


def _raced(scores: list[list[float]]) -> tuple[int | None, int]:
    """The winner, and the runs that the race asked for round by round."""
    seen: dict[int, list[float]] = {key: [] for key in range(len(scores))}
    while not isinstance(step := race(seen, LOSS, []), Finalists):
        seen |= {key: scores[key][: step.seeds] for key in step.survivors}
    return step.challenger, sum(map(len, seen.values()))


def main(sweeps: int = 2000, races: int = 10_000) -> None:
    print(f"| Of {sweeps:,} sweeps | Share | Target | Mean pairs | Met |\n|---|---|---|---|---|")
    for claim in CLAIMS:
        share, pairs = claim.measure(sweeps)
        target = f"{'at most' if claim.is_error else 'at least'} {claim.target:.0%}"
        met = "yes" if claim.holds(share, sweeps) else "no"
        print(f"| {claim.name} | {share:.1%} | {target} | {pairs:.1f} | {met} |", flush=True)
    print("\n| Configurations | Racing's runs | Its regret | A grid's at twice the runs | ", end="")
    print("A grid's runs at equal regret |\n|---|---|---|---|---|")
    for configurations in (16, 32):
        runs, regret, doubled, equal = racing_and_grid(configurations, races)
        print(f"| {configurations} | {runs:.0f} | {regret:.3f} | {doubled:.3f} | {equal:.0f} |")
