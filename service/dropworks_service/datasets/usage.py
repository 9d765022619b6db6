"""Finding the work that still needs a data set, which keeps an upload from being removed."""

from contextlib import suppress

from sqlalchemy import Connection, select

from dropworks.schemas import UNFINISHED
from dropworks.spec import SpecError
from dropworks.spec.space import probe_points
from dropworks.spec.sweep import SweepSpec
from dropworks_service.database import rows
from dropworks_service.database.tables import ExperimentRow, SweepRow, TrialRow
from dropworks_service.queue import states


def unfinished_on(connection: Connection, dataset: str) -> str | None:
    """The id of an experiment that has yet to train on this data set, or of a sweep that may."""
    named = ExperimentRow.status.in_(UNFINISHED), ExperimentRow.dataset == dataset
    if found := connection.scalar(select(ExperimentRow.id).where(*named).limit(1)):
        return found
    unfinished = select(SweepRow).where(SweepRow.status.in_(UNFINISHED), states.visible(SweepRow))
    sweeps = rows.every(connection, unfinished)
    return next((row.id for row in sweeps if dataset in _datasets_to_come(connection, row)), None)


def _datasets_to_come(connection: Connection, sweep: SweepRow) -> set[str]:
    """Those of its planned trials, of any that a later phase may repeat, and of TPE's choices."""
    to_come = TrialRow.phase == "planned"
    repeats = sweep.spec["seeds"] == "auto" or sweep.spec.get("folds")
    if repeats or (sweep.spec["confirmation"] and not sweep.search_ended):
        may_win = TrialRow.standing.is_(None) | (TrialRow.standing == "complete")
        to_come |= may_win | (TrialRow.role == "baseline")
    names = select(TrialRow.spec["dataset", "name"].as_string()).distinct()
    found = set(connection.scalars(names.where(TrialRow.sweep_id == sweep.id, to_come)))
    if sweep.takes_trials:
        spec = SweepSpec.model_validate(sweep.spec)
        for point in probe_points(spec.space):
            with suppress(SpecError):  # TPE passes over such a point too
                found.add(spec.configuration(point).spec.dataset.name)
    return found
