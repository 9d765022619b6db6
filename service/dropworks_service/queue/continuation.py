"""Starting a run of an extended sweep from the checkpoint of the run that it supersedes.

The checkpoint is not copied, because a sweep's experiments are only ever deleted together.
"""

from sqlalchemy import Connection, select

from dropworks.protocol import experiment_folder
from dropworks.spec import ExperimentSpec
from dropworks_service.database import metrics, rows
from dropworks_service.database.tables import ExperimentRow
from dropworks_service.queue import logs, reuse, states


def take_over(connection: Connection, row: ExperimentRow) -> ExperimentRow:
    """Before its first attempt, give a run the furthest checkpoint that lies on its own course."""
    if row.sweep_id is None:
        return row
    twins = select(ExperimentRow).filter_by(
        spec_key=reuse.spec_key(row.spec), sweep_id=row.sweep_id
    )
    starts = [
        (each.checkpoint["step"], each.number, each.checkpoint, each.id)
        for each in rows.every(connection, twins)
        if each.checkpoint and each.trial_id is None and _leads_to(each, row)
    ]
    if not starts:
        return row
    step, _, checkpoint, source_id = max(starts)
    metrics.copy_epochs(connection, source_id, row.id, last=checkpoint["epoch"])
    logs.write(connection, row.id, f"Going on from the checkpoint of {source_id}, at step {step}")
    return states.change(connection, row, checkpoint=checkpoint)


def is_borrowed(experiment_id: str, key: str) -> bool:
    """Whether a checkpoint belongs to the run that this one took over from."""
    return key.startswith(experiment_folder("")) and key.split("/")[1] != experiment_id


def _leads_to(earlier: ExperimentRow, row: ExperimentRow) -> bool:
    """Whether the run begins with the same steps. The two specs differ at most in their length."""
    before, spec = earlier.spec["training"]["epochs"], ExperimentSpec.stored(row.spec)
    if before == spec.training.epochs:
        return True
    # An annealed ρ needs no check here, since its rate is in the spec. What a plugin's method does
    # with the length is unknown to the server.
    follows_length = spec.optimizer.lr_schedule.follows_length or spec.plugin("method")
    return before < spec.training.epochs and not follows_length
