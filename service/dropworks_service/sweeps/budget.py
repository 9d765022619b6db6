"""A sweep's time: what is used, how long further runs will take, and what each phase may spend.

Only clocks and counts enter here, so no decision to stop depends on a score.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median, median_low
from typing import Self

from sqlalchemy import Connection, func, select, update

from dropworks.schemas import Status
from dropworks.spec.experiment import ResourcesSpec
from dropworks.spec.sweep import SweepSpec
from dropworks_service.database import rows
from dropworks_service.database.engine import now
from dropworks_service.database.tables import EpochRow, ExperimentRow, SweepRow, TrialRow
from dropworks_service.queue import cluster
from dropworks_service.sweeps import hardware, stored, trials

_PILOT_SHARE = 0.2
_CONFIRMATION_SHARE = 0.5
"""The most that is set aside for later looks, which an early outcome makes needless."""
_FEWEST_PAIRS = 2
_MEASURED_RUNS = 200
_STEP_SECONDS = 1.0
"""For noticing that runs have ended, and for the analysis that follows."""


def elapsed(connection: Connection, sweep: SweepRow) -> float:
    """The seconds since its first experiment started, without pauses."""
    if sweep.started_at is None:
        return 0
    return connection.execute(select(now())).scalar_one() - sweep.started_at - sweep.paused_seconds


def discount_downtime(connection: Connection, seconds: float) -> None:
    """Count a time in which no server ran as a pause, so that a crash doesn't spend a budget."""
    is_under_way = SweepRow.status.in_([Status.QUEUED, Status.RUNNING])
    for sweep in rows.every(connection, select(SweepRow).where(is_under_way)):
        paused = sweep.paused_seconds + min(seconds, elapsed(connection, sweep))
        connection.execute(
            update(SweepRow).where(SweepRow.id == sweep.id).values(paused_seconds=paused)
        )


def pilot_seconds(spec: SweepSpec) -> float:
    return _PILOT_SHARE * min(spec.budget or math.inf, spec.time_limit or math.inf)


@dataclass(frozen=True)
class Budget:
    """Forecasts from the latest runs of a sweep. Without a budget, everything is affordable."""

    spec: SweepSpec
    looks: Sequence[int]
    used: float
    slots: int
    """How many runs go side by side."""
    epochs: int
    """The baseline's length."""
    epoch_seconds: Mapping[str, float]
    """The training time of an epoch, by the key of the configuration."""
    overhead: float
    """What a run takes beside training: loading, evaluating and saving."""

    @classmethod
    def measure(cls, connection: Connection, sweep: SweepRow, spec: SweepSpec) -> Self:
        [first] = trials.of(connection, sweep, TrialRow.number == sweep.baseline_trial)
        capacity = cluster.capacity_of(sweep.nodes)
        shape = hardware.shape_for(capacity, spec, ResourcesSpec.parse(first.spec["resources"]))
        queued = (spec.concurrency or 1) * len(spec.first_seeds) * spec.runs_per_seed
        slots = min(hardware.slots(capacity, [shape]), queued)
        return cls(
            spec,
            stored.plan_of(sweep, spec).looks,
            elapsed(connection, sweep),
            slots,
            first.spec["training"]["epochs"],
            *_times(connection, sweep, slots),
        )

    def affords_pilot(self, runs: int, epochs: int) -> bool:
        return self.used + self._forecast(self._typical(runs, epochs)) <= pilot_seconds(self.spec)

    def longest(self, configurations: int, wanted: int) -> int:
        """The most epochs, up to `wanted`, with which the search leaves the confirmation its share.

        A race needs room for its second round too, which has half of the configurations.
        """
        searched = configurations * len(self.spec.first_seeds) * self.spec.runs_per_seed
        searched += searched // 2 * self.spec.races

        def fits(epochs: int) -> bool:
            search = self._forecast(self._typical(searched, epochs))
            return search + self._set_aside(epochs) <= self._left

        # Once the epochs take less than the rest of a run, fewer would save next to nothing.
        fewest = min(wanted, max(int(self.overhead / (self._typical_epoch or math.inf)), 1))
        return next((epochs for epochs in range(wanted, fewest, -1) if fits(epochs)), fewest)

    def affords_search(self, work: Iterable[tuple[TrialRow, int]] = ()) -> bool:
        """Whether these further seeds of these trials leave the confirmation its share."""
        return self._forecast(self._runs(work)) + self._set_aside(self.epochs) <= self._left

    def pairs(self, sides: Sequence[TrialRow], done: int, wanted: int) -> int:
        """How many pairs, up to `wanted`, the confirmation can have. Two give an interval."""
        left = self._left - self._ending(0, self.epochs)
        for pairs in range(wanted, max(done, _FEWEST_PAIRS), -1):
            if self._forecast(self._runs((side, pairs - done) for side in sides)) <= left:
                return pairs
        return max(done, _FEWEST_PAIRS)

    @property
    def _left(self) -> float:
        return (self.spec.budget or math.inf) - self.used

    def _set_aside(self, epochs: int) -> float:
        share = _CONFIRMATION_SHARE * (self.spec.budget or math.inf)
        first, full = (self._ending(self.looks[at], epochs) for at in (0, -1))
        return max(first, min(full, share))

    def _ending(self, pairs: int, epochs: int) -> float:
        """The seconds of a confirmation and of the final fit."""
        confirmation = self._typical(2 * pairs * self.spec.runs_per_seed, epochs)
        # The final fit has about twice the examples of a fold.
        final_fit = self._typical(1, 2 * epochs) if self.spec.folds else []
        return self._forecast(confirmation) + self._forecast(final_fit)

    def _typical(self, runs: int, epochs: int) -> list[float]:
        return [self.overhead + epochs * self._typical_epoch] * runs

    @property
    def _typical_epoch(self) -> float:
        return fmean(self.epoch_seconds.values() or [0])

    def _runs(self, work: Iterable[tuple[TrialRow, int]]) -> list[float]:
        runs = []
        for trial, seeds in work:
            epoch = self.epoch_seconds.get(trial.key, self._typical_epoch)
            seconds = self.overhead + trial.spec["training"]["epochs"] * epoch
            runs += [seconds] * seeds * self.spec.runs_per_seed
        return runs

    def _forecast(self, runs: Sequence[float]) -> float:
        return math.ceil(len(runs) / self.slots) * fmean(runs) + _STEP_SECONDS if runs else 0


def _times(connection: Connection, sweep: SweepRow, slots: int) -> tuple[dict[str, float], float]:
    """The seconds of an epoch by configuration, and a run's overhead."""
    own = EpochRow.experiment_id == ExperimentRow.id
    query = select(
        TrialRow.key,
        ExperimentRow.attempt,
        ExperimentRow.finished_at - ExperimentRow.started_at,
        select(func.avg(EpochRow.seconds)).where(own).scalar_subquery(),
        select(func.count()).where(own).scalar_subquery(),
    ).join_from(ExperimentRow, TrialRow)
    ended = query.where(ExperimentRow.sweep_id == sweep.id, ExperimentRow.finished_at.is_not(None))
    latest = ended.order_by(ExperimentRow.number.desc()).limit(_MEASURED_RUNS)
    by_key, overheads = defaultdict(list), []
    for key, attempt, lasted, seconds, epochs in connection.execute(latest):
        if epochs:
            by_key[key].append(seconds)
            # A reused run lasts less than it trained, and one that was paused lasts far longer.
            if attempt == 1 and lasted and lasted >= seconds * epochs:
                overheads.append(lasted - seconds * epochs)
    # Each runner's first run also loads the libraries and the data, which later runs are spared.
    warm = overheads[:-slots] or [0]
    return {key: median(each) for key, each in by_key.items()}, median_low(warm)
