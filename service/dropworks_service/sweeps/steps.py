"""A sweep's next step, which is worked out in a read and then taken in a write."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, bindparam, func, select, update

from dropworks.schemas import PhaseName
from dropworks_service.database.tables import ExperimentRow, Role, SweepRow, TrialRow
from dropworks_service.queue import logs, states
from dropworks_service.sweeps import trials

Values = dict[str, Any]


@dataclass(frozen=True)
class Step:
    phase: PhaseName
    number: int | None = None
    lines: Sequence[str] = ()
    """For the sweep's log."""
    values: Values = field(default_factory=dict)
    """Further changes to the sweep's row."""
    added: tuple[Role, Sequence[Values]] | None = None
    changed: Mapping[int, Values] = field(default_factory=dict)
    """Changes to the same columns of some trials, by the trials' ids."""


def reopened(ended: Sequence[TrialRow], seeds: Sequence[int]) -> dict[int, Values]:
    """The changes that bring these trials up to these seeds."""
    return {trial.id: {"phase": "planned", "seeds": list(seeds)} for trial in ended}


def position(connection: Connection, sweep: SweepRow) -> tuple[object, ...] | None:
    """None while the sweep waits for trials. Otherwise a mark that every step changes."""
    waits_for = TrialRow.phase != "ended"
    if sweep.phase == "pilot":
        waits_for &= TrialRow.role == "pilot"
    elif sweep.takes_trials or sweep.phase == "verdict":
        return None
    if trials.count(connection, sweep, waits_for):
        return None
    runs = connection.scalar(select(func.count()).where(ExperimentRow.sweep_id == sweep.id))
    return sweep.phase, sweep.extension, trials.count(connection, sweep), runs


def take(connection: Connection, sweep: SweepRow, step: Step) -> SweepRow:
    if step.changed:
        statement = update(TrialRow).where(TrialRow.id == bindparam("trial"))
        connection.execute(statement, [each | {"trial": id} for id, each in step.changed.items()])
    if step.added:
        trials.add(connection, sweep, *step.added)
    for line in step.lines:
        logs.write(connection, sweep.id, line)
    values = {"phase": step.phase, "phase_number": step.number} | step.values
    return states.change(connection, sweep, **values)
