"""What a comparison is made from: runs, grouped by configuration."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dropworks.comparison.results import Shortfall, Standing
from dropworks.comparison.statistics import Floats
from dropworks.records import Summary
from dropworks.resources import UNFINISHED
from dropworks.spec import ExperimentSpec
from dropworks.spec.configuration import training_fields, training_key
from dropworks.spec.space import Params

COLUMNS = ("step", "seconds", "train_loss", "train_error", "val_loss", "val_error")
_TRAINING_SIDE = {"train_limit", "image_size", "augment"}


@dataclass(frozen=True)
class Run:
    id: str
    spec: ExperimentSpec
    status: str
    status_reason: str | None
    summary: Summary | None
    fingerprint: str | None
    history: Floats
    """(epochs, COLUMNS), with NaN for null."""
    forked: bool = False
    """Whether it started from a checkpoint, which another spec may have trained."""

    @property
    def seed(self) -> int:
        return self.spec.training.seed

    def column(self, name: str) -> Floats:
        return self.history[:, COLUMNS.index(name)]


@dataclass(frozen=True)
class Group:
    """The runs of one configuration."""

    params: Params
    runs: Sequence[Run]
    seeds: Collection[int]
    """The seeds that it needs to be complete."""

    @cached_property
    def finished(self) -> dict[int, Run]:
        """One successful run for each seed, all on the data that most of them saw."""
        succeeded = [run for run in self.runs if run.status == "succeeded"]
        seen = Counter(run.fingerprint for run in succeeded)
        usual = max(seen, key=seen.__getitem__, default=None)
        found: dict[int, Run] = {}
        for run in succeeded:
            if run.fingerprint == usual:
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

    def scores(self, objective: str, last_epochs: int) -> dict[int, float]:
        """The objective by seed. Runs without a validation split have none."""
        found = {
            seed: float(run.column(objective)[-last_epochs:].mean())
            for seed, run in self.finished.items()
        }
        return {seed: score for seed, score in found.items() if np.isfinite(score)}

    @property
    def summaries(self) -> dict[int, Summary]:
        return {seed: run.summary for seed, run in self.finished.items() if run.summary}

    @property
    def test_errors(self) -> dict[int, float]:
        return {seed: summary.test_error for seed, summary in self.summaries.items()}

    def shares_data(self, other: "Group") -> bool:
        """False for other data, unless the specs only ask to train on the same data differently."""
        if not (self.finished and other.finished):
            return True
        ours, theirs = (next(iter(group.finished.values())) for group in (self, other))
        asked = {
            name for name, value in ours.spec.dataset if (name, value) not in theirs.spec.dataset
        }
        return ours.fingerprint == theirs.fingerprint or bool(asked and asked <= _TRAINING_SIDE)

    def _why(self, run: Run) -> str | None:
        if run.status != "succeeded":
            return run.status_reason
        if run.fingerprint != next(iter(self.finished.values())).fingerprint:
            return "It saw other data than the other seeds."
        return "It repeats a seed, which counts once."


def group_runs(runs: Sequence[Run]) -> list[Group]:
    """Group any runs by what they train. The first run's group, the baseline, comes first."""
    by_key: dict[tuple[str, bool], list[Run]] = defaultdict(list)
    for run in runs:
        by_key[training_key(run.spec), run.forked].append(run)
    members = list(by_key.values())
    seeds = {run.seed for run in members[0] if run.status == "succeeded"}
    return [
        Group(params, sorted(some, key=lambda run: run.seed), seeds | {run.seed for run in some})
        for params, some in zip(_distinctions([some[0] for some in members]), members, strict=True)
    ]


def _distinctions(runs: Sequence[Run]) -> list[Params]:
    """For each run, those fields in which it differs from another that has them too."""
    fields = [training_fields(run.spec) | {"forked": run.forked} for run in runs]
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
