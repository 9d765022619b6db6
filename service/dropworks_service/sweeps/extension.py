"""Reopening a sweep that has ended, with more seeds, configurations or epochs.

Its trials are planned again, and then queue only the runs that they lack. A run that no longer
counts is superseded: it stays in the sweep without a trial, and lends its checkpoint to the next.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import ColumnElement, Connection, delete, func, select, update

from dropworks.messages import counted
from dropworks.plugins.description import Plugin
from dropworks.recipe import RECIPE
from dropworks.schemas import Status
from dropworks.spec import Problem, SpecError
from dropworks.spec.configuration import label
from dropworks.spec.extension import extended
from dropworks.spec.sweep import Plan, SweepSpec
from dropworks_service.database.engine import Database, now
from dropworks_service.database.tables import SEARCHED, ExperimentRow, SweepRow, TrialRow
from dropworks_service.errors import Conflict
from dropworks_service.experiments.idempotency import Submission
from dropworks_service.queue import cluster, jobs, states
from dropworks_service.sweeps import lengths, lifecycle, progress, steps, stored, trials
from dropworks_service.sweeps.steps import Step, Values

_OPEN_OUTCOMES = ("not_distinguishable", "undecided")
_CUT_SHORT = ExperimentRow.status.in_([Status.CANCELLED, Status.PRUNED])


@dataclass(frozen=True)
class Extension:
    """A sweep as it ended, and what it is to become."""

    sweep: SweepRow
    searched: Sequence[TrialRow]
    cut_short: set[int | None]
    """The ids of the trials that have a cancelled or pruned run."""
    written: SweepSpec
    """The new spec, as it is stored."""
    spec: SweepSpec
    """The same with a number in place of `epochs: auto`."""
    plan: Plan


def prepare(
    database: Database, sweep_id: str, submission: Submission, added: Iterable[Plugin]
) -> Extension | None:
    """Check the sweep and the changes. None for a request that has already been carried out."""
    with database.read() as connection:
        if submission.earlier(connection, SweepRow):
            return None
        sweep = lifecycle.get(connection, sweep_id)
        _check_extensible(connection, sweep)
        searched = trials.of(connection, sweep, TrialRow.role.in_(SEARCHED))
        stopped = select(ExperimentRow.trial_id).where(ExperimentRow.sweep_id == sweep.id)
        cut_short = set(connection.scalars(stopped.where(_CUT_SHORT)))
    seeds = {seed for trial in searched for seed in trial.seeds or ()}
    old = SweepSpec.model_validate(sweep.spec)
    changes = {} if submission.document is None else submission.document
    written = extended(old, changes, added, epochs=sweep.epochs, seeds=seeds)
    spec = written.at_length(sweep.epochs) if sweep.epochs and written.needs_pilot else written
    return Extension(sweep, searched, cut_short, written, spec, spec.plan())


def _check_extensible(connection: Connection, sweep: SweepRow) -> None:
    if sweep.status == Status.PAUSED:
        raise Conflict(f"{sweep.id} is paused: resume it and let it end, or cancel it first.")
    if sweep.status.active:
        raise Conflict(f"{sweep.id} is still {sweep.status}: let it end, or cancel it first.")
    if trials.with_unfinished_runs(connection, sweep):
        raise Conflict(f"The runs of {sweep.id} are still stopping: try again in a few seconds.")
    if sweep.phase == "pilot":
        raise Conflict(f"{sweep.id} ended before its pilot chose a length: submit its spec again.")
    recipe = func.coalesce(ExperimentRow.environment["recipe"].as_string(), "1")
    trained = ExperimentRow.sweep_id == sweep.id, ExperimentRow.environment.is_not(None)
    if older := connection.scalar(select(recipe).where(*trained, recipe != RECIPE).limit(1)):
        raise Conflict(
            f"{sweep.id} trained under recipe {older}, and its runs can't be compared with new "
            f"ones of recipe {RECIPE}: submit its spec again, with the changes."
        )


def reopen(
    database: Database, submission: Submission, wanted: Extension, *, can_grow: bool
) -> None:
    """Queue the sweep again, or raise if that would drop a configuration or add nothing."""
    sweep, spec = wanted.sweep, wanted.spec
    with database.read() as connection:
        capacity = cluster.read(connection).capacity
    concurrency = lifecycle.default_concurrency(spec, wanted.plan, capacity, can_grow=can_grow)
    written = wanted.written.model_copy(update={"concurrency": spec.concurrency or concurrency})
    step = _first_step(wanted)
    values = {"spec": written.model_dump(mode="json"), "priority": spec.priority}

    def create() -> SweepRow:
        if lifecycle.get(connection, sweep.id).finished_at != sweep.finished_at:
            raise Conflict(f"{sweep.id} has just been extended by another request.")
        _supersede_runs(connection, wanted, step)
        has_tested = _drop_later_phases(connection, sweep)
        for job in jobs.alive(connection):
            if job.work_id == sweep.id:  # Its driver's Tuner has ended, so it needs a new one.
                jobs.retire(connection, job.id)
        # The budget and the time limit apply anew, so all the time so far counts as a pause.
        paused = func.coalesce(now() - SweepRow.started_at, 0)
        extension = sweep.extension + has_tested
        row = states.reopen(connection, sweep, extension=extension, paused_seconds=paused, **values)
        row = steps.take(connection, row, step)
        progress.start_due(connection, row, stored.spec_of(row))
        return row

    with database.write() as connection:
        submission.once(connection, SweepRow, create)


def _first_step(wanted: Extension) -> Step:
    """The search begins again, with the trials that lack a run and with the new ones."""
    sweep, spec, old = wanted.sweep, wanted.spec, stored.spec_of(wanted.sweep)
    replanned = _replanned(wanted, old)
    changed = {
        trial.id: values | _course(wanted, old, trial, is_longer=values["key"] != trial.key)
        for trial, values in zip(wanted.searched, replanned, strict=True)
    }
    added = _new_trials(wanted, replanned)
    drawn = sum(each["point"] is not None for each in replanned)
    to_propose = max((spec.trials or 0) - drawn, 0) if spec.search == "tpe" else 0
    going_on = sum(each["phase"] == "planned" for each in changed.values())
    parts = [f"{counted(going_on, 'configuration')} to go on"] * bool(going_on)
    parts += [counted(new, "new configuration")] if (new := len(added) + to_propose) else []
    if not (parts or _needs_confirmation(sweep, old, spec)):
        raise Conflict(_nothing_to_add(sweep, spec))
    values: Values = {"takes_trials": to_propose > 0, "verdict": None, "baseline_trial": 0}
    values |= {"last_followed_trial": 0, "attempts_without_progress": 0}
    if not wanted.written.needs_pilot:
        values |= {"epochs": None, "epochs_note": None}
    length = f", for {counted(spec.base_epochs, 'epoch')}" * (spec.base_epochs != old.base_epochs)
    line = f"\nExtended with {' and '.join(parts) or 'another confirmation'}{length}."
    return Step("search", None, [line], values, ("search", added), changed)


def _replanned(wanted: Extension, old: SweepSpec) -> list[Values]:
    """Each trial under the new spec, in which a grid's points may have moved."""
    spec, searched = wanted.spec, wanted.searched
    as_long = spec.at_length(old.base_epochs)
    points = {trial.key: trial.point for trial in searched if trial.point}
    if spec.search == "grid":
        points = {each.key: point for point, each in as_long.plan() if point}
    listed = {each.key for each in as_long.listed_configurations().values()}
    if lost := [trial for trial in searched if trial.key not in listed | points.keys()]:
        was_listed = lost[0].key in {each.key for each in old.listed_configurations().values()}
        message = f"should still include {label(lost[0].params)}: give the old values with the new"
        raise SpecError(Problem(field="configurations" if was_listed else "space", message=message))
    moved = [replace(t, point=None if t.key in listed else points[t.key]) for t in searched]
    planned = {each.key: trials.planned(point, each) for point, each in wanted.plan}
    return [planned.get(each["key"], each) for each in lengths.replanned(moved, as_long, spec)]


def _course(wanted: Extension, old: SweepSpec, trial: TrialRow, *, is_longer: bool) -> Values:
    """Whether a trial goes on. What ASHA pruned stays so, unless a new length moves the rungs."""
    ended = {name: getattr(trial, name) for name in ("seeds", "judged_epoch", "score", "standing")}
    again = ended | {"phase": "planned", "score": None, "standing": None}
    if is_longer:
        return again | {"seeds": None, "judged_epoch": 0}
    if trial.standing == "pruned" and trial.score is not None:
        return ended | {"phase": "ended", "seeds": stored.seeds_of(trial, old)}
    if not wanted.spec.races:
        again["seeds"] = ended["seeds"] = None
    lacks_seeds = {*wanted.spec.first_seeds} - {*stored.seeds_of(trial, old)}
    goes_on = lacks_seeds or trial.id in wanted.cut_short or trial.phase != "ended"
    return again if goes_on else ended | {"phase": "ended"}


def _new_trials(wanted: Extension, replanned: Sequence[Values]) -> list[Values]:
    """Those of the plan that the sweep lacks. A random search stops at its number of trials."""
    spec, present = wanted.spec, {each["key"] for each in replanned}
    listed = {each.key for each in spec.listed_configurations().values()}
    lacking = [trials.planned(*each) for each in wanted.plan if each[1].key not in present]
    room = None if spec.trials is None else max(spec.trials - len(present - listed), 0)
    drawn = [each for each in lacking if each["key"] not in listed][:room]
    return [each for each in lacking if each["key"] in listed] + drawn


def _needs_confirmation(sweep: SweepRow, old: SweepSpec, spec: SweepSpec) -> bool:
    if sweep.status != Status.SUCCEEDED or spec.confirmation > old.confirmation:
        return True
    is_open = (sweep.verdict or {}).get("outcome") in _OPEN_OUTCOMES
    return is_open and spec.races and spec.confirmation > 0


def _nothing_to_add(sweep: SweepRow, spec: SweepSpec) -> str:
    state = "has its answer" if spec.races else "has run all that this asks for"
    seeds = "" if spec.races else f"seeds={2 * len(spec.first_seeds)}, "
    return (
        f"{sweep.id} {state}. To add to it, set {seeds}training.epochs={2 * spec.base_epochs}, "
        f"or more {'configurations' if spec.search == 'grid' else 'trials'}."
    )


def _supersede_runs(connection: Connection, wanted: Extension, step: Step) -> None:
    """Those of another length, and those that were cut short in a trial that goes on."""
    longer = [t.id for t in wanted.searched if step.changed[t.id]["key"] != t.key]
    going_on = [id for id, values in step.changed.items() if values["phase"] == "planned"]
    _detach(connection, ExperimentRow.trial_id.in_(longer))
    _detach(connection, ExperimentRow.trial_id.in_(going_on), _CUT_SHORT)


def _drop_later_phases(connection: Connection, sweep: SweepRow) -> bool:
    """Remove the trials after the search, and keep their runs. True if one had test results."""
    later = TrialRow.sweep_id == sweep.id, TrialRow.role.in_(["confirmation", "final fit"])
    tested = select(ExperimentRow.id).join(TrialRow).where(*later, TrialRow.role == "confirmation")
    has_tested = connection.scalar(tested.where(ExperimentRow.summary.is_not(None)).limit(1))
    _detach(connection, ExperimentRow.trial_id.in_(select(TrialRow.id).where(*later)))
    connection.execute(delete(TrialRow).where(*later))
    return has_tested is not None


def _detach(connection: Connection, *which: ColumnElement[bool]) -> None:
    connection.execute(update(ExperimentRow).where(*which).values(trial_id=None))
