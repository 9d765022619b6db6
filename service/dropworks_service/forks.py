"""Starting a new experiment from another's checkpoint."""

from dropworks.records import Checkpoint
from dropworks.spec import ExperimentSpec, Problem, SpecError, documents
from dropworks.spec.base import shown
from dropworks_service.errors import Conflict
from dropworks_service.service import Service
from dropworks_service.store import experiments, files, states, tables
from dropworks_service.store.idempotency import Submission
from dropworks_service.store.states import AnyRow


def fork(service: Service, source_id: str, submission: Submission) -> AnyRow:
    with service.database.read() as connection:
        source = experiments.get(connection, source_id)
    if source.checkpoint is None:
        raise Conflict(f"{source.id} has no checkpoint to start from: submit a spec instead.")
    start = Checkpoint.model_validate(source.checkpoint)
    changes = {} if submission.document is None else submission.document
    spec = ExperimentSpec.parse(documents.merged(source.spec, changes))
    _check(source, spec, start)

    # The fork gets a copy, so that either of the two can be deleted.
    fork_id = states.new_id(tables.experiments)
    copy = start.model_copy(update={"key": f"{files.attempt_folder(fork_id, 0)}/start.safetensors"})
    try:
        service.storage.copy(start.key, copy.key)
        with service.database.write() as connection:

            def create() -> AnyRow:
                can_grow = service.settings.cluster_can_grow
                values = {"id": fork_id, "forked_from": source.id}
                row = experiments.submit(
                    connection, spec, submission.owner, can_grow=can_grow, **values
                )
                return experiments.inherit(connection, row, copy)

            return submission.once(connection, create)
    except FileNotFoundError:
        raise Conflict(f"{start.key} was just replaced, or is gone: try again.") from None
    finally:
        files.prune(service.database, service.storage, fork_id)


def _check(source: AnyRow, spec: ExperimentSpec, start: Checkpoint) -> None:
    before = ExperimentSpec.parse(source.spec)
    fixed = {
        "model.name": (before.model.name, spec.model.name),
        "model.pretrained": (before.model.pretrained, spec.model.pretrained),
        **{
            f"dataset.{name}": (value, getattr(spec.dataset, name))
            for name, value in before.dataset.model_dump(exclude={"augment"}).items()
        },
    }
    problems = [
        Problem(field=field, value=shown(new), message=f"should stay {shown(old)} in a fork")
        for field, (old, new) in fixed.items()
        if old != new
    ]
    if spec.training.epochs <= start.epoch:
        message = f"should be more than the {start.epoch} that the checkpoint has behind it"
        value = shown(spec.training.epochs)
        problems.append(Problem(field="training.epochs", value=value, message=message))
    if problems:
        raise SpecError(*problems)
