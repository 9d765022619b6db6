"""From a spec and its data to a model that is known to train and to fit in memory."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import torch
from torch import Tensor

from dropworks.data.loading import Outline
from dropworks.data.splits import Data
from dropworks.errors import ExperimentError
from dropworks.models.backbone_dropout import set_backbone_dropout
from dropworks.models.building import build_network, check_sees_whole_image
from dropworks.models.network import Blueprint, Network
from dropworks.spec import ExperimentSpec
from dropworks.training import memory
from dropworks.training.batches import shard_width
from dropworks.training.objective import view_count
from dropworks.training.seeds import derive

# A Linear on flattened maps grows with the image. Past this size, it alone may outgrow the RAM.
_SAFE_IMAGE_SIZE = 256


def check_data(spec: ExperimentSpec, data: Data) -> None:
    if len(data.classes) < 2:
        raise ExperimentError(f"dataset.name: {spec.dataset.name} needs at least 2 classes")
    if spec.training.keep == "best" and not len(data.val):
        raise ExperimentError(
            "training.keep: best needs validation examples, and the split leaves none: "
            "use last, or raise dataset.validation"
        )


def initial_network(spec: ExperimentSpec, outline: Outline, size: int, *, resumed: bool) -> Network:
    """Built on the CPU, so a seed gives the same weights on every worker and device."""
    pretrained = spec.model.pretrained
    blueprint = Blueprint(spec.model.name, outline.channels, size, outline.classes, pretrained)
    if size > _SAFE_IMAGE_SIZE:
        memory.check_fits(spec, _weight_bytes(blueprint), memory.usable_memory())
    torch.default_generator.manual_seed(derive(spec.training.seed, "weights"))
    network = build_network(replace(blueprint, fetch_weights=pretrained and not resumed))
    if not resumed:
        check_sees_whole_image(network, blueprint)
    if spec.model.freeze:
        network.freeze_trunk()
    if spec.dropout.backbone is not None:
        with _trial(spec, size):
            set_backbone_dropout(network, spec.dropout.backbone, _blank(network, outline, size))
    return network


def step_memory(
    spec: ExperimentSpec, network: Network, outline: Outline, size: int, workers: int, itemsize: int
) -> int:
    """Try the network in training mode, and give the least memory that a worker's step takes."""
    with _trial(spec, size):
        blank = _blank(network, outline, size)
        activations = memory.trunk_activations(network, blank, view_count(spec))
    images = shard_width(spec, outline.train, workers)
    return memory.step_bytes(
        spec, network, activations=activations, images=images, itemsize=itemsize
    )


def _blank(network: Network, outline: Outline, size: int) -> Tensor:
    """Two images, since BatchNorm can't train on one."""
    return torch.zeros(2, network.channels or outline.channels, size, size)


@contextmanager
def _trial(spec: ExperimentSpec, size: int) -> Iterator[None]:
    """Blame the model for a failure of its first pass in training mode."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ExperimentError) or memory.is_out_of_memory(error):
            raise
        raise ExperimentError(
            f"model.name: {spec.model.name} can't train on {size}x{size} images "
            f"({type(error).__name__}: {error})"
        ) from error


def _weight_bytes(blueprint: Blueprint) -> int:
    """Counted without allocating them. 0 for a builder that needs real tensors."""
    with suppress(ExperimentError), torch.device("meta"):
        return sum(weight.nbytes for weight in build_network(blueprint).parameters())
    return 0
