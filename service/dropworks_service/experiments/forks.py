"""Starting a new experiment from another's checkpoint."""

from collections.abc import Iterable, Iterator
from typing import Any

from dropworks import checksums
from dropworks.messages import shown
from dropworks.methods import Method
from dropworks.nested import merged, value_at, with_value
from dropworks.plugins.description import Plugin
from dropworks.protocol import attempt_folder
from dropworks.records import Checkpoint
from dropworks.spec import ExperimentSpec, Problem, SpecError
from dropworks.spec.versions import parse_experiment
from dropworks_service import datasets, plugins
from dropworks_service.database.tables import Document, ExperimentRow
from dropworks_service.errors import Conflict
from dropworks_service.experiments import files, lifecycle
from dropworks_service.experiments.idempotency import Submission
from dropworks_service.queue import states
from dropworks_service.service import Service

# For a field outside the method, the fields whose defaults follow it.
_DEPENDENTS = {
    "model.freeze": ["optimizer.lr", "optimizer.last_lr_factor", "dropout.backbone"],
    "optimizer.name": ["optimizer.lr", "optimizer.weight_decay"],
    "optimizer.lr_schedule.kind": ["optimizer.lr_schedule.gamma", "optimizer.lr_schedule.warmup"],
    "resources.workers": ["resources.cpus_per_worker"],
}


def fork(service: Service, source_id: str, submission: Submission) -> ExperimentRow:
    with service.database.read() as connection:
        if earlier := submission.earlier(connection, ExperimentRow):
            return earlier
        source = lifecycle.get(connection, source_id)
    if source.checkpoint is None:
        raise Conflict(f"{source.id} has no checkpoint to start from: submit a spec instead.")
    start = Checkpoint.model_validate(source.checkpoint)
    changes = {} if submission.document is None else submission.document
    spec = changed_spec(source.spec, changes, plugins.added(service))
    _check(source, spec, start)
    datasets.check_named(service, [spec])

    # The fork gets a copy, so that either of the two can be deleted.
    fork_id = states.new_id(ExperimentRow)
    copy = start.model_copy(update={"key": f"{attempt_folder(fork_id, 0)}/start.safetensors"})
    try:
        service.storage.copy(start.key, copy.key)
        with service.storage.open(copy.key) as file:
            checksums.check_file(file, start.key)
        with service.database.write() as connection:

            def create() -> ExperimentRow:
                can_grow = service.settings.cluster_can_grow
                values = {"id": fork_id, "forked_from": source.id}
                row = lifecycle.submit(
                    connection, spec, submission.owner, can_grow=can_grow, **values
                )
                return lifecycle.inherit(connection, row, copy)

            return submission.once(connection, ExperimentRow, create)
    except FileNotFoundError:
        if source.status.active:
            raise Conflict(f"{start.key} was just replaced by a newer one: try again.") from None
        raise Conflict(f"{start.key} is not in the storage. {checksums.RETRAIN}") from None
    except checksums.DamagedFile as damage:
        raise Conflict(str(damage)) from None
    finally:
        files.prune(service.database, service.storage, fork_id)


def changed_spec(stored: Document, changes: Any, added: Iterable[Plugin] = ()) -> ExperimentSpec:
    """The stored spec with these changes, where defaults that a change outdates are found anew.

    It keeps the versions of its plugins. Only a name that it did not use comes from `added`.
    """
    before, wanted, kept = ExperimentSpec.stored(stored), merged(stored, changes), stored
    for path in _outdated(before, wanted):
        if value_at(kept, path.split(".")) is not None:
            kept = with_value(kept, path, None)
    used = {
        "dataset": before.dataset.name,
        "model": before.model.name,
        "method": before.dropout.method,
    }
    new = [plugin for plugin in added if plugin.name != used[plugin.kind]]
    return parse_experiment(merged(kept, changes), [*before.plugins, *new])


def _outdated(before: ExperimentSpec, wanted: Any) -> Iterator[str]:
    """The paths of the filled-in defaults that don't carry over to the wanted spec."""
    old, stored = before.dropout, before.model_dump(mode="json")
    of_method = {
        f"dropout.{path}": [f"dropout.{each}" for each in dependents]
        for path, dependents in old.dependents.items()
    }
    for path, dependents in (_DEPENDENTS | of_method).items():
        if value_at(wanted, path.split(".")) != value_at(stored, path.split(".")):
            yield from dependents
    if old.samples == 1:  # with one sample, views are stored as off
        yield "dropout.views"
    if (name := value_at(wanted, ["dropout", "method"])) != old.method:
        new = before.available.methods().get(str(name), Method)
        added = type(old).model_fields.keys() - Method.model_fields.keys()
        yield from (f"dropout.{field}" for field in (*added, *old.overrides, *new.overrides))
        if before.name == ExperimentSpec.parse(stored | {"name": None}).name:
            yield "name"


def _check(source: ExperimentRow, spec: ExperimentSpec, start: Checkpoint) -> None:
    before = ExperimentSpec.parse(source.spec)
    fixed = {
        "model.name": (before.model.name, spec.model.name),
        "model.pretrained": (before.model.pretrained, spec.model.pretrained),
        "training.seed": (before.training.seed, spec.training.seed),  # it chose the weights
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
