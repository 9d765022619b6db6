"""What a comparison is made from: runs, grouped by configuration."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from dropworks.comparison.results import Mismatch, Shortfall, Standing
from dropworks.objective import Objective
from dropworks.predictions import HeldOut, Predictions
from dropworks.records import Environment, Summary
from dropworks.schemas import UNFINISHED
from dropworks.spec import ExperimentSpec
from dropworks.spec.space import Params
from dropworks.tasks import METRICS
from dropworks.tasks.base import Floats

CURVES = (
    *(f"train_{name}" for name, metric in METRICS.items() if metric.total),
    *(f"val_{name}" for name in METRICS),
)
COLUMNS = ("step", "seconds", *CURVES)
_CHOOSING_TRAINING_EXAMPLES = ("train_limit", "validation", "validation_from")


@dataclass(frozen=True)
class Run:
    id: str
    spec: ExperimentSpec
    status: str
    status_reason: str | None
    summary: Summary | None
    environment: Environment | None
    """None until it has started."""
    history: Floats
    """(epochs, COLUMNS), with NaN for null."""
    forked: bool = False
    """Whether it started from a checkpoint, which another spec may have trained."""
    predictions: Predictions | None = None
    """None where it stored none."""
    fold: int = 0
    """With cross-validation, the fold that it was tested on, counted from 0."""

    @property
    def seed(self) -> int:
        return self.spec.training.seed

    def column(self, name: str) -> Floats:
        return self.history[:, COLUMNS.index(name)]

    def score(self, objective: Objective, split: HeldOut = "val") -> float | None:
        """Of the model that it kept, unless the objective asks for a mean of the last epochs."""
        values = self.summary.values if self.summary else {}
        if split == "test":
            return values.get(objective.test_field)
        if self.spec.training.keep == "best" and objective.last_epochs == 1:
            return values.get(objective.field)
        return objective.score(self.column(objective.field)[-objective.last_epochs :].tolist())

    @property
    def recipe(self) -> str | None:
        return self.environment.recipe if self.environment else None

    @property
    def data(self) -> str | None:
        """The fingerprint of all its splits."""
        return self.environment.data_fingerprint if self.environment else None

    def mismatch(self, other: "Run", split: HeldOut) -> Mismatch | None:
        """Why the two runs' scores on a split can't be paired, if they can't.

        They need one recipe and equal examples in that split. Their training examples may differ
        only where their specs ask for different ones, or else the data has changed between them.
        """
        ours, theirs = self.environment, other.environment
        if ours is None or theirs is None:
            return None
        if ours.recipe != theirs.recipe:
            return "other recipe"
        if ours.data_fingerprint == theirs.data_fingerprint:
            return None
        held_out = [getattr(each, f"{split}_fingerprint") for each in (ours, theirs)]
        asked = self.spec.dataset.name == other.spec.dataset.name and any(
            getattr(self.spec.dataset, name) != getattr(other.spec.dataset, name)
            for name in _CHOOSING_TRAINING_EXAMPLES
        )
        trained_as_asked = asked or ours.train_fingerprint == theirs.train_fingerprint
        paired = held_out[0] is not None and held_out[0] == held_out[1] and trained_as_asked
        return None if paired else "other data"


@dataclass(frozen=True)
class Group:
    """The runs of one configuration."""

    params: Params
    runs: Sequence[Run]
    seeds: Collection[int]
    """The seeds that it needs to be complete."""
    folds: int = 1
    """With cross-validation, a seed has a run for each fold, and counts once all have succeeded."""
    eliminated: bool = False
    """Whether it lost a race over seeds."""

    @cached_property
    def finished(self) -> dict[int, list[Run]]:
        """Each seed's successful run in each fold, with the data and recipe that most runs had."""
        by_fold = [self._succeeded(fold) for fold in range(self.folds)]
        seeds = [seed for seed in by_fold[0] if all(seed in runs for runs in by_fold)]
        return {seed: [runs[seed] for runs in by_fold] for seed in seeds}

    @cached_property
    def counted(self) -> list[Run]:
        """The runs that enter its means."""
        return [run for runs in self.finished.values() for run in runs]

    @property
    def standing(self) -> Standing:
        statuses = {run.status for run in self.runs}
        if self.finished and self.finished.keys() >= set(self.seeds):
            return "eliminated" if self.eliminated else "complete"
        if "pruned" in statuses:
            return "pruned"
        if statuses.intersection(UNFINISHED):
            return "running"
        return "failed" if statuses == {"failed"} else "incomplete"

    @property
    def left_out(self) -> list[Shortfall]:
        counted = {run.id for run in self.counted}
        return [
            Shortfall(experiment_id=run.id, seed=run.seed, status=run.status, reason=self._why(run))
            for run in self.runs
            if run.id not in counted
        ]

    def scores(self, objective: Objective, split: HeldOut = "val") -> dict[int, float]:
        """By seed, as the mean over its folds. Runs that never measured the objective have none."""
        found = {}
        for seed, runs in self.finished.items():
            scores = [score for run in runs if (score := run.score(objective, split)) is not None]
            if len(scores) == len(runs):
                found[seed] = math.fsum(scores) / len(scores)
        return found

    def best_run(self, objective: Objective) -> Run | None:
        """The one whose model does best on validation."""
        scored = [(run, each) for run in self.counted if (each := run.score(objective)) is not None]
        return min(scored, key=lambda pair: objective.metric.cost(pair[1]))[0] if scored else None

    def mismatch(self, other: "Group", split: HeldOut) -> Mismatch | None:
        """Why the two groups' scores on a split can't be paired, if they can't."""
        if not (self.finished and other.finished):
            return None
        return self.example.mismatch(other.example, split)

    @property
    def example(self) -> Run:
        """One of the finished runs, which all have the same data and recipe."""
        return self.counted[0]

    @property
    def precisions(self) -> list[str]:
        environments = (run.environment for run in self.counted)
        return sorted({each.precision for each in environments if each})

    def _succeeded(self, fold: int) -> dict[int, Run]:
        runs = [run for run in self.runs if run.status == "succeeded"]
        runs = [run for run in runs if self.folds == 1 or run.fold == fold]
        seen = Counter((run.data, run.recipe) for run in runs)
        usual = max(seen, key=seen.__getitem__, default=None)
        found: dict[int, Run] = {}
        for run in runs:
            if (run.data, run.recipe) == usual:
                found.setdefault(run.seed, run)
        return found

    def _why(self, run: Run) -> str | None:
        if run.status != "succeeded":
            return run.status_reason
        kept = self._succeeded(run.fold)
        usual = next(iter(kept.values()), run)
        if run.recipe != usual.recipe:
            return f"It was trained by recipe {run.recipe}, and the other seeds by another."
        if run.fold != usual.fold:
            return f"Only fold {usual.fold} counts, since not every seed has run in every fold."
        if run.data != usual.data:
            return "It saw other data than the other seeds."
        if kept.get(run.seed) is run:
            return "Its seed has not succeeded in every fold."
        return "It repeats a seed, which counts once."
