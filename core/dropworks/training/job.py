"""`train`: one experiment, from its spec to its exported model."""

import platform
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from dropworks.data.loading import Outline, load
from dropworks.errors import ExperimentError
from dropworks.export import Classifier, Preprocessing
from dropworks.models.building import image_size
from dropworks.models.network import Network
from dropworks.records import Checkpoint, Environment, EpochMetrics, Summary
from dropworks.spec import ExperimentSpec, SpecError
from dropworks.training import hardware, memory, preparation
from dropworks.training.capture import should_capture
from dropworks.training.checkpoints import Checkpoints, Saved, State
from dropworks.training.loop import Loop
from dropworks.training.observer import Observer
from dropworks.training.step import Step
from dropworks.training.team import Stopped, Team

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
    device = hardware.choose_device(spec)
    try:
        with hardware.borrowed(spec, device):
            return _run(spec, device, Path(data_dir), storage, folder, resume, observer)
    except Stopped:
        return Result()
    except Exception as error:
        if not memory.is_out_of_memory(error):
            raise
    # Only outside the handler has the traceback let go of the run's tensors.
    hardware.free_gpu_memory()
    raise ExperimentError(f"out of memory on the {device.type}: {memory.what_to_lower(spec)}")


def _run(
    spec: ExperimentSpec,
    device: torch.device,
    data_dir: Path,
    storage: "Storage | None",
    folder: str,
    resume: str | None,
    observer: Observer | None,
) -> Result:
    team = Team(device)
    told = observer if observer and team.leads else Observer()
    neighbours = team.gather(platform.node()).count(platform.node())
    no_gpu = next(filter(None, team.gather(hardware.why_no_gpu(spec, device))), None)

    def progress(message: str) -> None:
        told.on_activity(message)
        if told.should_stop():
            raise Stopped

    with team.together():
        hardware.check_device(spec, device)
        if no_gpu:
            told.on_notice(f"Training on the CPU, since {no_gpu}")
        saved = None
        if resume is not None:
            told.on_activity("Reading the checkpoint")
            saved = Saved.read(storage, resume, told.on_activity)
        # A run keeps the size that it began with, also where the default has changed since.
        size = spec.dataset.image_size or (saved.header.image_size if saved else image_size(spec))
        networks: list[Network] = []

        def build(outline: Outline) -> None:
            """Comes before the images are decoded, so that a refusal is quick."""
            told.on_activity(f"Building {spec.model.name}")
            network = preparation.initial_network(spec, outline, size, resumed=resume is not None)
            itemsize = hardware.choose_precision(spec, network, device).itemsize
            needed = preparation.step_memory(spec, network, outline, size, team.size, itemsize)
            if device.type == "cpu":
                memory.check_fits(spec, needed * neighbours, memory.usable_memory())
            else:
                memory.check_fits(spec, needed, hardware.gpu_memory(spec, device), "GPU")
            networks.append(network)

        data = load(
            spec.dataset,
            image_size=size,
            data_dir=data_dir,
            storage=storage,
            progress=progress,
            on_outline=build,
        )
        told.on_data(data.summary)
        preparation.check_data(spec, data)
        [network] = networks
        model = Classifier(network, spec, data.classes, Preprocessing.of(data, size, network))
        precision = hardware.choose_precision(spec, model, device)
        examples, training = len(data.train), spec.training
        steps_per_epoch = -(-examples // training.batch_size)
        capture = should_capture(
            spec, device, precision, team.size, steps_per_epoch * training.epochs
        )
        state = State(Step(model.to(device), team, precision, capturable=capture), data.fingerprint)
        resumed = state.restore(saved, team.rank) if saved else None
        del saved
        checkpoints = Checkpoints(
            state, team, storage, folder, told.on_activity, prune=observer is None
        )
        loop = Loop(state, data, team, checkpoints, told, capture=capture)
        environment = hardware.describe(spec, device, precision, data, state.recipe)
    if len(set(team.gather(data.fingerprint))) > 1:
        raise ExperimentError(
            f"dataset.name: the workers found different data for {spec.dataset.name}"
        )

    position = state.position
    left = -(-(examples - position.current.examples) // training.batch_size)
    total_steps = position.step + left + steps_per_epoch * (training.epochs - position.epoch - 1)
    with team.together():
        told.on_start(environment, total_steps)
    with hardware.reusing_memory():
        summary = loop.run()

    model_key = None
    if summary and storage:
        model_key = team.gather(f"{folder}/model-{secrets.token_hex(6)}.safetensors")[0]
        with team.together():
            if team.leads:
                told.on_activity("Writing the model")
                storage.write(model_key, model.to_bytes(), progress=told.on_activity)
    return Result(
        loop.metrics, summary, environment, model, model_key, checkpoints.latest or resumed
    )
