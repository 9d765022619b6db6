"""What a comparison is made from: runs, grouped by configuration."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from dropworks.comparison.results import Mismatch, Shortfall, Standing
from dropworks.comparison.statistics import Floats
from dropworks.objective import VERDICT_FIELD, Objective
from dropworks.records import Environment, Summary
from dropworks.schemas import UNFINISHED
from dropworks.spec import ExperimentSpec
from dropworks.spec.configuration import training_fields, training_key
from dropworks.spec.space import Params
from dropworks.tasks import METRICS

CURVES = tuple(f"{split}_{name}" for split in ("train", "val") for name in METRICS)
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

    @property
    def seed(self) -> int:
        return self.spec.training.seed

    def column(self, name: str) -> Floats:
        return self.history[:, COLUMNS.index(name)]

    @property
    def recipe(self) -> str | None:
        return self.environment.recipe if self.environment else None

    @property
    def data(self) -> str | None:
        """The fingerprint of all its splits."""
        return self.environment.data_fingerprint if self.environment else None

    def mismatch(self, other: "Run", split: Literal["val", "test"]) -> Mismatch | None:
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

    @cached_property
    def finished(self) -> dict[int, Run]:
        """One successful run for each seed, all with the data and recipe that most of them had."""
        succeeded = [run for run in self.runs if run.status == "succeeded"]
        seen = Counter((run.data, run.recipe) for run in succeeded)
        usual = max(seen, key=seen.__getitem__, default=None)
        found: dict[int, Run] = {}
        for run in succeeded:
            if (run.data, run.recipe) == usual:
                found.setdefault(run.seed, run)
        return found

    @property
    def standing(self) -> Standing:
        statuses = {run.status for run in self.runs}
        if self.finished and self.finished.keys() >= set(self.seeds):
            return "complete"
        if "pruned" in statuses:
            return "pruned"
        if statuses.intersection(UNFINISHED):
            return "running"
        return "failed" if statuses == {"failed"} else "incomplete"

    @property
    def left_out(self) -> list[Shortfall]:
        return [
            Shortfall(experiment_id=run.id, seed=run.seed, status=run.status, reason=self._why(run))
            for run in self.runs
            if self.finished.get(run.seed) is not run
        ]

    def scores(self, objective: Objective) -> dict[int, float]:
        """By seed. Runs that never measured the objective have none."""
        curves = {seed: run.column(objective.field).tolist() for seed, run in self.finished.items()}
        found = {seed: objective.score(curve) for seed, curve in curves.items()}
        return {seed: score for seed, score in found.items() if score is not None}

    @property
    def summaries(self) -> dict[int, Summary]:
        return {seed: run.summary for seed, run in self.finished.items() if run.summary}

    @property
    def test_scores(self) -> dict[int, float]:
        """By seed: the figure that a confirmation compares."""
        found = {seed: summary.values[VERDICT_FIELD] for seed, summary in self.summaries.items()}
        return {seed: score for seed, score in found.items() if score is not None}

    def mismatch(self, other: "Group", split: Literal["val", "test"]) -> Mismatch | None:
        """Why the two groups' scores on a split can't be paired, if they can't."""
        if not (self.finished and other.finished):
            return None
        return self.example.mismatch(other.example, split)

    @property
    def example(self) -> Run:
        """One of the finished runs, which all have the same data and recipe."""
        return next(iter(self.finished.values()))

    @property
    def precisions(self) -> list[str]:
        environments = (run.environment for run in self.finished.values())
        return sorted({each.precision for each in environments if each})

    def _why(self, run: Run) -> str | None:
        if run.status != "succeeded":
            return run.status_reason
        if run.recipe != self.example.recipe:
            return f"It was trained by recipe {run.recipe}, and the other seeds by another."
        if run.data != self.example.data:
            return "It saw other data than the other seeds."
        return "It repeats a seed, which counts once."


def group_runs(runs: Sequence[Run]) -> list[Group]:
    """Group any runs by what they train. The first run's group, the baseline, comes first."""
    keys = [training_key(run.spec) for run in runs]
    # A run that never started has no recipe, and goes with the first of its kind that has one.
    recipes = {
        key: run.recipe for key, run in reversed([*zip(keys, runs, strict=True)]) if run.recipe
    }
    by_key: dict[tuple[str, bool, str | None], list[Run]] = defaultdict(list)
    for key, run in zip(keys, runs, strict=True):
        by_key[key, run.forked, run.recipe or recipes.get(key)].append(run)
    members = list(by_key.values())
    seeds = {run.seed for run in members[0] if run.status == "succeeded"}
    return [
        Group(params, sorted(some, key=lambda run: run.seed), seeds | {run.seed for run in some})
        for params, some in zip(_distinctions(members), members, strict=True)
    ]


def _distinctions(groups: Sequence[Sequence[Run]]) -> list[Params]:
    """For each group, those fields in which it differs from another that has them too."""
    fields = [training_fields(runs[0].spec) | {"forked": runs[0].forked} for runs in groups]
    for each, runs in zip(fields, groups, strict=True):
        if recipe := next(filter(None, (run.recipe for run in runs)), None):
            each["recipe"] = recipe
    first: Params = {}
    varied = {
        path
        for each in fields
        for path, value in each.items()
        if first.setdefault(path, value) != value
    }
    found = [{path: value for path, value in each.items() if path in varied} for each in fields]
    # A field that is left out can be all that sets two specs apart, as omega can.
    return [
        params
        | {
            path: value
            for path, value in each.items()
            if any(
                alike == params and path not in other
                for alike, other in zip(found, fields, strict=True)
            )
        }
        for params, each in zip(found, fields, strict=True)
    ]
