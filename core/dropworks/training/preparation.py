"""From a spec and an outline of its data to a network that is known to train and to fit."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import torch
from torch import Tensor

from dropworks.errors import ExperimentError, is_out_of_memory
from dropworks.inputs import Outline
from dropworks.models.backbone_dropout import set_backbone_dropout
from dropworks.models.building import build_network, check_sees_whole_image
from dropworks.models.network import Blueprint, Network
from dropworks.seeds import derive, seed_generators
from dropworks.spec import ExperimentSpec
from dropworks.training import devices, memory
from dropworks.training.batches import shard_width
from dropworks.training.forward import Forward, view_count
from dropworks.training.workers import WorkerGroup

# A Linear on flattened maps grows with the image. Past this size, it alone may outgrow the RAM.
_SAFE_IMAGE_SIZE = 256


def initial_network(spec: ExperimentSpec, blueprint: Blueprint, *, resumed: bool) -> Network:
    """Built on the CPU, so a seed gives the same weights on every worker and device.

    `resumed` says that a checkpoint will overwrite all of them.
    """
    if blueprint.image_size > _SAFE_IMAGE_SIZE:
        memory.check_fits(spec, _weight_bytes(spec, blueprint), memory.usable_memory())
    seed_generators(derive(spec.training.seed, "weights"), for_plugins=bool(spec.plugins))
    fetch_weights = blueprint.pretrained and not resumed
    network = build_network(replace(blueprint, fetch_weights=fetch_weights), spec.model_info)
    if not resumed:
        check_sees_whole_image(network, blueprint)
    if spec.model.freeze:
        network.freeze_trunk()
    if spec.dropout.backbone is not None:
        with _first_training_pass(blueprint):
            inputs = blueprint.trial_batch(network.channels)
            set_backbone_dropout(network, spec.dropout.backbone, inputs)
    return network


def check_memory(
    forward: Forward, trial: Tensor, outline: Outline, workers: WorkerGroup, on_host: int
) -> None:
    """Refuse a step that can't fit. `on_host` counts the workers that share this one's RAM."""
    spec, network, device = forward.spec, forward.network, workers.device
    with _first_training_pass(outline.blueprint):
        activations = memory.trunk_activations(network, trial, view_count(spec))
    needed = memory.step_bytes(
        spec,
        network,
        activations=activations * (spec.dropout.samples if forward.repeats_inputs else 1),
        examples=shard_width(spec, outline.train, workers.size),
        classes=outline.blueprint.classes,
        itemsize=devices.choose_precision(spec, network, device).itemsize,
    )
    if device.type == "cpu":
        memory.check_fits(spec, needed * on_host, memory.usable_memory())
    else:
        memory.check_fits(spec, needed, devices.gpu_memory(spec, device), "GPU")


@contextmanager
def _first_training_pass(blueprint: Blueprint) -> Iterator[None]:
    """Report a failure in the block as one of the model."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ExperimentError) or is_out_of_memory(error):
            raise
        raise ExperimentError(
            f"model.name: {blueprint.name} can't train on {blueprint.inputs} "
            f"({type(error).__name__}: {error})"
        ) from error


def _weight_bytes(spec: ExperimentSpec, blueprint: Blueprint) -> int:
    """Counted without allocating them. 0 for a builder that needs real tensors."""
    with suppress(ExperimentError), torch.device("meta"):
        network = build_network(blueprint, spec.model_info)
        return sum(weight.nbytes for weight in network.parameters())
    return 0
