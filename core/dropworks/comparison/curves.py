"""A configuration's course over time: mean curves, the time to a target, the time of a step."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from dropworks.comparison.pilot import choose_length
from dropworks.comparison.results import Band, Curves
from dropworks.comparison.runs import CURVES, Group, Run
from dropworks.comparison.statistics import ALPHA, quantile
from dropworks.objective import TARGET_FIELD, Objective
from dropworks.tasks.base import Floats

MAX_POINTS = 200


def mean_curves(group: Group) -> Curves | None:
    runs = group.counted or [run for run in group.runs if len(run.history)]
    if not runs:
        return None
    seconds = _stacked(runs, "seconds").mean(axis=0).cumsum()
    points = np.linspace(0, len(seconds) - 1, min(len(seconds), MAX_POINTS)).round().astype(int)
    metrics = {name: _stacked(runs, name)[:, points] for name in CURVES}
    return Curves(
        n=len(runs),
        epochs=(points + 1).tolist(),
        seconds=seconds[points].tolist(),
        metrics={name: _band(each) for name, each in metrics.items() if np.isfinite(each).all()},
    )


def default_target(baseline: Group, last_epochs: int) -> float | None:
    """The validation error that the baseline reaches in the end, or with `keep: best` at best."""
    if not (reached := baseline.scores(Objective(TARGET_FIELD, last_epochs))):
        return None
    if baseline.example.spec.training.keep == "best":
        # Each run's best epoch is a lucky one, so no mean curve would reach the mean of those.
        curve = _stacked(baseline.counted, TARGET_FIELD).mean(axis=0)
        if len(curve) and np.isfinite(curve).all():
            return float(curve.min())
    return fmean(reached.values())


def time_to_target(group: Group, target: float | None) -> tuple[int | None, float | None]:
    """Epochs and seconds. It reads the mean curve, since a single run gets there early by luck."""
    runs = group.counted
    if target is None or not runs:
        return None, None
    reached = np.flatnonzero(_stacked(runs, TARGET_FIELD).mean(axis=0) <= target + 1e-12)
    if not reached.size:
        return None, None
    epochs = int(reached[0]) + 1
    return epochs, float(_stacked(runs, "seconds").mean(axis=0)[:epochs].sum())


def seconds_per_step(group: Group) -> float | None:
    """The median, which a first epoch's warm-up does not move."""
    times = [
        run.column("seconds") / np.diff(run.column("step"), prepend=0) for run in group.counted
    ]
    return float(np.median(np.concatenate(times))) if times else None


def still_improving(group: Group, objective: Objective, margin: float) -> bool:
    if not group.counted:
        return False
    curve = _stacked(group.counted, objective.field).mean(axis=0)
    if not (len(curve) and np.isfinite(curve).all()):
        return False
    return not choose_length([curve], objective.metric, margin).settled


def _stacked(runs: Sequence[Run], name: str) -> Floats:
    """(runs, epochs), over the epochs that all of them have."""
    epochs = min(len(run.history) for run in runs)
    return np.stack([run.column(name)[:epochs] for run in runs])


def _band(values: Floats) -> Band:
    mean = values.mean(axis=0)
    if len(values) == 1:
        return Band(mean=mean.tolist(), low=None, high=None)
    half = quantile(len(values) - 1, ALPHA) * values.std(axis=0, ddof=1) / np.sqrt(len(values))
    return Band(mean=mean.tolist(), low=(mean - half).tolist(), high=(mean + half).tolist())
