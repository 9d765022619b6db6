"""`train`: one experiment, from its spec to its exported model."""

import platform
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from dropworks import inputs, predictions
from dropworks.data.progress import throttled
from dropworks.errors import ExperimentError, Stopped, is_out_of_memory
from dropworks.export import Classifier
from dropworks.inputs import features
from dropworks.inputs.features import Features
from dropworks.models.network import Network
from dropworks.plugins.tracebacks import blaming
from dropworks.predictions import Predictions
from dropworks.records import Checkpoint, Environment, EpochMetrics, Summary
from dropworks.spec import ExperimentSpec, SpecError
from dropworks.tasks.classification import class_weights
from dropworks.training import allocator, batches, devices, memory, preparation, provenance
from dropworks.training.capture import CapturedStep, should_capture
from dropworks.training.checkpoints import Checkpoints
from dropworks.training.evaluation import predictions_file
from dropworks.training.forward import Forward
from dropworks.training.loop import fit
from dropworks.training.monitor import Monitor
from dropworks.training.observer import Observer
from dropworks.training.position import Position
from dropworks.training.state import SavedState, State
from dropworks.training.step import Step
from dropworks.training.workers import WorkerGroup

if TYPE_CHECKING:
    from dropworks.storage import Storage


@dataclass
class Result:
    metrics: list[EpochMetrics] = field(default_factory=list)
    """The epochs that this call completed."""
    summary: Summary | None = None
    """None if the observer stopped the run."""
    environment: Environment | None = None
    """None, like `model`, only if the run was stopped while its data was loading."""
    model: Classifier | None = None
    """The kept model, ready to predict and to save."""
    model_key: str | None = None
    """Where the kept model is in the storage."""
    checkpoint: Checkpoint | None = None
    """The last one."""
    predictions: Predictions | None = None
    """The kept model's, on the validation and test splits. None if the run was stopped."""


class _Files(NamedTuple):
    """Where a run reads and writes."""

    data_dir: Path
    storage: "Storage | None"
    folder: str
    resume: str | None
    prune: bool


def train(
    spec: ExperimentSpec | Mapping[str, Any],
    *,
    data_dir: Path | str | None = None,
    storage: "Storage | None" = None,
    folder: str = "run",
    resume: str | None = None,
    observer: Observer | None = None,
) -> Result:
    """Run an experiment in this process, or raise `ExperimentError` with what to change.

    Checkpoints and the model go to `folder` in the storage, and nothing is written without one.
    `resume` is the key of a checkpoint, whose spec may have differed from this one. Where
    torch.distributed has a default group, all of its workers call this with the same arguments.
    """
    try:
        spec = ExperimentSpec.parse(dict(spec) if isinstance(spec, Mapping) else spec)
    except SpecError as error:
        raise ExperimentError(str(error)) from error
    if data_dir is None:
        from dropworks.settings import Settings

        data_dir = Settings().data_dir
    workers = WorkerGroup(device := devices.choose_device(spec))
    # An observer may still need an older checkpoint, so only a run without one deletes them.
    files = _Files(Path(data_dir), storage, folder, resume, prune=observer is None)
    try:
        with devices.configured_for(spec, device):
            return _run(
                spec, workers, files, observer if observer and workers.is_leader else Observer()
            )
    except Stopped:
        return Result()
    except Exception as error:
        if not is_out_of_memory(error):
            raise
    # Inside the handler, the exception's traceback would still hold the run's tensors.
    devices.free_gpu_memory()
    raise ExperimentError(f"out of memory on the {device.type}: {memory.what_to_lower(spec)}")


def _run(spec: ExperimentSpec, workers: WorkerGroup, files: _Files, observer: Observer) -> Result:
    device, storage = workers.device, files.storage
    on_host = workers.gather(platform.node()).count(platform.node())
    no_gpu = next(filter(None, workers.gather(devices.why_no_gpu(spec, device))), None)
    with workers.failing_together():
        devices.check_device(spec, device)
        if no_gpu:
            observer.on_notice(f"Training on the CPU, since {no_gpu}")
        saved = None
        if files.resume is not None:
            saved = SavedState.read(storage, files.resume, observer.on_activity)
        network, forward, data = _prepare(spec, workers, on_host, files, saved, observer)
        precision = devices.choose_precision(spec, forward.network, device)
        examples = len(data.targets["train"])
        steps = batches.total_steps(spec, examples, Position())
        capture = should_capture(spec, device, precision, workers.size, steps)
        step = Step(forward, data, workers, precision, capturable=capture)
        trunk_digest = data.trunk_digest if isinstance(data, Features) else None
        blueprint = data.preprocessing.blueprint(spec.model, len(data.summary.classes))
        state = State(step, blueprint.image_size, data.fingerprint, trunk_digest)
        resumed = state.restore(saved, workers.rank) if saved else None
        del saved
        width = batches.shard_width(spec, examples, workers.size)
        take_step = CapturedStep(step, width, observer.on_notice) if capture else step
        environment = provenance.environment(spec, device, precision, data, state.recipe)
    if len(set(workers.gather(data.fingerprint))) > 1:
        raise ExperimentError(
            f"dataset.name: the workers found different data for {spec.dataset.name}"
        )

    with workers.failing_together():
        observer.on_start(environment, batches.total_steps(spec, examples, state.position))
    checkpoints = Checkpoints(
        state, workers, storage, files.folder, observer.on_activity, prune=files.prune
    )
    monitor, summary = Monitor(state, workers, checkpoints, observer), None
    with allocator.reusing_memory(), monitor.saving_at_a_stop():
        summary, evaluations = fit(state, take_step, data, workers, monitor)

    step.drop_gradients()
    model = Classifier(network, spec, data.summary.classes, data.preprocessing).to(device)
    model_key = predicted = None
    if summary:
        content = predictions_file(spec, data, evaluations)
        predicted = Predictions.from_bytes(content)
    if summary and storage:
        # A sweep may have hundreds of runs on single folds, and exports none of them.
        omitted = trunk_digest if isinstance(spec.dataset.fold, int) else None
        model_key = workers.gather(f"{files.folder}/model-{secrets.token_hex(6)}.safetensors")[0]
        with workers.failing_together():
            if workers.is_leader:
                observer.on_activity("Writing the model")
                storage.write(predictions.key_beside(model_key), content)
                storage.write(model_key, model.to_bytes(omitted), progress=observer.on_activity)
    checkpoint = checkpoints.latest or resumed
    return Result(monitor.epochs, summary, environment, model, model_key, checkpoint, predicted)


def _prepare(
    spec: ExperimentSpec,
    workers: WorkerGroup,
    on_host: int,
    files: _Files,
    saved: SavedState | None,
    observer: Observer,
) -> tuple[Network, Forward, inputs.Input]:
    """Build and try the model before the data is decoded, so that any refusal is quick."""

    def progress(message: str) -> None:
        observer.on_activity(message)
        if observer.should_stop():
            raise Stopped

    # A run keeps the image size that it began with, even if the default has changed since.
    size = saved.header.image_size if saved else None
    has_trunk = saved is not None and not saved.header.trunk_digest
    with blaming(spec.available.paths()):
        outline = inputs.outline(spec, files.data_dir, files.storage, progress, image_size=size)
        observer.on_activity(f"Building {spec.model.name}")
        network = preparation.initial_network(spec, outline.blueprint, resumed=has_trunk)
        if saved and saved.header.trunk_digest:
            network.check_trunk(saved.header.trunk_digest, saved.key)
        on_features = not has_trunk and features.are_fixed(spec, network, outline.train)
        if on_features:
            trained, trial = network.head_only(), torch.zeros(2, features.width(network))
        else:
            trained, trial = network, outline.blueprint.trial_batch(network.channels)
        forward = Forward(spec, trained, workers)
        forward.try_out(trial)
        preparation.check_memory(forward, trial, outline, workers, on_host)
        data = outline.prepare(network, workers.device, devices.gpu_memory(spec, workers.device))
        observer.on_data(data.summary)
        for notice in data.notices:
            observer.on_notice(notice)
        if on_features:
            name = str([spec.model.name, spec.plugin("model")])
            data = Features(data, name, network, workers.device, throttled(progress))
    if forward.repeats_inputs:
        observer.on_notice(
            f"Running all of {spec.model.name} for each sample, since the layers after its first "
            f"dropout site, {network.layout.first.name}, can't take a batch that grows there"
        )
    if spec.training.keep == "best" and not data.summary.val:
        raise ExperimentError(
            "training.keep: best needs validation examples, and the split leaves none: "
            "use last, or raise dataset.validation"
        )
    if asked := spec.training.class_weights:
        weights = class_weights(asked, data.summary.classes, data.summary.train_counts)
        forward.class_weights = torch.tensor(weights, dtype=torch.float32, device=workers.device)
    return network, forward, data
