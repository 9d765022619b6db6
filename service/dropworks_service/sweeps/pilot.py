"""The pilot: the slowest learners train for longer and longer, until they stop improving."""

from collections.abc import Sequence

import numpy as np

from dropworks.comparison.pilot import Length, choose_length
from dropworks.comparison.ranking import Question, margin_of
from dropworks.comparison.runs import Group
from dropworks.comparison.samples import trivial_score
from dropworks.messages import counted
from dropworks.spec.configuration import Configuration
from dropworks.spec.space import Point, probe_points
from dropworks.spec.sweep import DEFAULT_EPOCHS, Plan, SweepSpec
from dropworks.storage import Storage
from dropworks_service.database.engine import Database
from dropworks_service.database.tables import SEARCHED, SweepRow, TrialRow
from dropworks_service.sweeps import comparisons, lengths, trials
from dropworks_service.sweeps.budget import Budget
from dropworks_service.sweeps.prediction_files import PredictionFiles
from dropworks_service.sweeps.steps import Step, Values

_FEWEST_RUNS, _MOST_RUNS = 2, 4
_MOST_EPOCHS = 640
_PATIENCE = 160
"""From this length on, a run that is no better than the trivial prediction never will be."""


def first_trials(spec: SweepSpec, plan: Plan) -> list[Values]:
    """The likely slowest learner of each model and method."""
    candidates: list[tuple[Point | None, Configuration]] = list(plan)
    if spec.search == "tpe":
        candidates += ((point, spec.configuration(point)) for point in probe_points(spec.space))
    candidates.sort(key=lambda candidate: _pace(candidate[1]))
    kinds = [(each.spec.model.name, each.spec.dropout.method) for _, each in candidates]
    places = [kinds.index(kind) for kind in dict.fromkeys(kinds)][:_MOST_RUNS]
    if len(places) < _FEWEST_RUNS:
        places = list(range(min(_FEWEST_RUNS, len(candidates))))
    return [trials.planned(*candidates[at]) | {"seeds": spec.first_seeds[:1]} for at in places]


def announcement(runs: int, epochs: int) -> str:
    return f"Pilot: {counted(runs, 'configuration')} for {epochs} epochs, to choose the length."


def next_step(database: Database, storage: Storage, sweep: SweepRow, spec: SweepSpec) -> Step:
    """Double the length, or fix it for all trials."""
    files = PredictionFiles(storage)
    with database.read() as connection:
        piloted = trials.of(connection, sweep, TrialRow.role == "pilot")
        searched = trials.of(connection, sweep, TrialRow.role.in_(SEARCHED))
        groups = comparisons.groups(connection, spec, piloted, files=files)
        budget = Budget.measure(connection, sweep, spec)
    epochs = _epochs(piloted[-1])
    latest = [trial for trial in piloted if _epochs(trial) == epochs]
    length, note = _length(groups, len(latest), spec, epochs), None
    files.check()
    if not length.settled:
        doubled = 2 * epochs
        if doubled <= _MOST_EPOCHS and budget.affords_pilot(len(latest), doubled):
            again = lengths.replanned(latest, spec.at_length(epochs), spec.at_length(doubled))
            added = [values | {"seeds": latest[0].seeds} for values in again]
            return Step("pilot", lines=[announcement(len(added), doubled)], added=("pilot", added))
        cause = "The pilot ended" if epochs == _MOST_EPOCHS else "The budget cut the pilot short"
        note = f"{cause} at {counted(length.epochs, 'epoch')}, before validation stopped improving."
    to_come = sum(not row.point for row in searched) + (spec.trials or 0)
    chosen = budget.longest(to_come if sweep.takes_trials else len(searched), length.epochs)
    if chosen < length.epochs:
        wanted = f"{'' if length.settled else 'more than '}{length.epochs}"
        note = (
            f"The budget cut the runs to {counted(chosen, 'epoch')}: the pilot asked for {wanted}."
        )
    changed = lengths.replanned(searched, spec, spec.at_length(chosen))
    return Step(
        "search",
        lines=[f"All runs train for {counted(chosen, 'epoch')}. {note or ''}".strip()],
        values={"epochs": chosen, "epochs_note": note},
        changed={trial.id: values for trial, values in zip(searched, changed, strict=True)},
    )


def _pace(configuration: Configuration) -> tuple[float, float, int]:
    """A low learning rate, strong dropout and few samples each make learning slower."""
    spec = configuration.spec
    return spec.optimizer.lr, -sum(spec.dropout.ratios), spec.dropout.samples


def _epochs(trial: TrialRow) -> int:
    return int(trial.spec["training"]["epochs"])


def _length(groups: Sequence[Group], latest: int, spec: SweepSpec, epochs: int) -> Length:
    """What the curves of the `latest` groups ask for."""
    objective, runs = spec.scoring, [run for group in groups[-latest:] for run in group.runs]
    if any(run.status == "pruned" for run in runs):
        return Length(max(len(run.history) for group in groups for run in group.runs), False)
    curves = [run.column(objective.field) for run in runs if run.status == "succeeded"]
    if not (curves := [curve for curve in curves if np.isfinite(curve).all()]):
        # Nothing says that more epochs would help. The search shows what is wrong.
        return Length(max(epochs // 2, DEFAULT_EPOCHS), True)
    reference = next(group for group in groups[-latest:] if group.finished)
    margin = margin_of(reference, Question(objective, margin=spec.margin)) or 0
    waits = objective.metric.shows_learning and epochs < _PATIENCE
    trivial = trivial_score(reference, objective.metric, "val") if waits else None
    return choose_length(curves, objective.metric, margin, trivial)
