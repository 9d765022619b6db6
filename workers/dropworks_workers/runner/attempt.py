"""One attempt at an experiment, on one of a runner's workers."""

from contextlib import nullcontext

import torch

from dropworks.errors import ExperimentError, StorageError
from dropworks.plugins.description import Plugin
from dropworks.plugins.loading import load_stored
from dropworks.plugins.process_state import restored_settings
from dropworks.plugins.registry import Plugins
from dropworks.plugins.tracebacks import blaming
from dropworks.protocol import Assignment, Outcome
from dropworks.spec import ExperimentSpec, SpecError
from dropworks.storage import Storage
from dropworks.training import Observer, train
from dropworks.training.workers import WorkerGroup
from dropworks_workers.runner.storage_gate import StorageGate


def attempt(
    assignment: Assignment,
    observer: Observer | None,
    *,
    data_dir: str,
    storage: Storage,
    gate: StorageGate,
) -> Outcome:
    """All workers call this together. It raises only where the runner itself may be broken."""
    try:
        spec = _parse_with_plugins(assignment, storage, observer)
        with restored_settings() if spec.plugins else nullcontext():
            result = train(
                spec,
                data_dir=data_dir,
                storage=storage,
                folder=assignment.folder,
                resume=assignment.resume,
                observer=observer,
            )
    except (ExperimentError, SpecError) as error:
        return Outcome(kind="failed", reason=str(error))
    except StorageError as error:
        return Outcome(
            kind="blocked", reason=gate.note_failed_write(error, assignment.experiment_id)
        )
    if result.summary is None:
        return Outcome(kind="stopped")
    return Outcome(kind="succeeded", summary=result.summary, model_key=result.model_key)


def _parse_with_plugins(
    assignment: Assignment, storage: Storage, observer: Observer | None
) -> ExperimentSpec:
    """The plugins are loaded first, since a method's own class checks its part of the spec."""
    if not (plugins := [Plugin.parse(each) for each in assignment.spec.get("plugins", ())]):
        return ExperimentSpec.parse(assignment.spec)
    if observer:
        observer.on_activity("Loading its plugins")
    # An import may fail on one node only, and the other workers must not start without it.
    with WorkerGroup(torch.device("cpu")).failing_together():
        load_stored(storage, plugins)
    # Pydantic passes on whatever a method's validator raises, unless that is a ValueError.
    with blaming(Plugins(plugins).paths()):
        try:
            return ExperimentSpec.parse(assignment.spec)
        except SpecError as error:
            raise ExperimentError(str(error)) from None
