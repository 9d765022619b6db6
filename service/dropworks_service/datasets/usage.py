"""Finding the work that still needs a data set, which keeps an upload from being removed."""

from contextlib import suppress

from sqlalchemy import Connection, select

from dropworks.schemas import UNFINISHED
from dropworks.spec import SpecError
from dropworks.spec.space import probe_points
from dropworks.spec.sweep import SweepSpec
from dropworks_service.database.tables import experiments, sweeps, trials
from dropworks_service.queue import states
from dropworks_service.queue.states import AnyRow


def unfinished_on(connection: Connection, dataset: str) -> str | None:
    """The id of an experiment that has yet to train on this data set, or of a sweep that may."""
    named = experiments.c.status.in_(UNFINISHED), experiments.c.dataset == dataset
    if found := connection.scalar(select(experiments.c.id).where(*named).limit(1)):
        return str(found)
    unfinished = select(sweeps).where(sweeps.c.status.in_(UNFINISHED), states.visible(sweeps))
    rows = connection.execute(unfinished).all()
    return next((row.id for row in rows if dataset in _datasets_to_come(connection, row)), None)


def _datasets_to_come(connection: Connection, sweep: AnyRow) -> set[str]:
    """Those of its planned trials, of any that a confirmation may repeat, and of TPE's choices."""
    to_come = trials.c.phase == "planned"
    if sweep.spec["confirmation"] and not sweep.search_ended:
        may_win = trials.c.standing.is_(None) | (trials.c.standing == "complete")
        to_come |= may_win | (trials.c.role == "baseline")
    names = select(trials.c.spec["dataset", "name"].as_string()).distinct()
    found = set(connection.scalars(names.where(trials.c.sweep_id == sweep.id, to_come)))
    if sweep.takes_trials:
        spec = SweepSpec.model_validate(sweep.spec)
        for point in probe_points(spec.space):
            with suppress(SpecError):  # TPE passes over such a point too
                found.add(spec.configuration(point).spec.dataset.name)
    return found
