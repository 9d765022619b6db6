"""From a spec and its data to a model that is known to train and to fit in memory."""

from contextlib import suppress
from dataclasses import replace

import torch

from dropworks.data.splits import Data
from dropworks.errors import ExperimentError
from dropworks.export import Classifier, Preprocessing
from dropworks.models.building import build_network
from dropworks.models.network import Blueprint
from dropworks.spec import ExperimentSpec
from dropworks.training import memory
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


def initial_model(spec: ExperimentSpec, data: Data, size: int, *, resumed: bool) -> Classifier:
    """Built on the CPU, so a seed gives the same weights on every worker and device."""
    pretrained = spec.model.pretrained
    blueprint = Blueprint(spec.model.name, data.channels, size, len(data.classes), pretrained)
    if size > _SAFE_IMAGE_SIZE:
        memory.check_fits(spec, _weight_bytes(blueprint))
    torch.default_generator.manual_seed(derive(spec.training.seed, "weights"))
    network = build_network(replace(blueprint, fetch_weights=pretrained and not resumed))
    if spec.model.freeze:
        network.trunk.requires_grad_(False)
    return Classifier(network, spec, data.classes, Preprocessing.of(data, size, network))


def step_memory(model: Classifier, images: int, precision: torch.dtype) -> int:
    """Try the model in training mode, and give the least memory that a step of it takes."""
    spec, size = model.spec, model.preprocessing.image_size
    shape = (len(model.mean), size, size)
    try:
        model.network.trunk.train(not spec.model.freeze)
        activations = memory.trunk_activations(model.network, shape, view_count(spec))
    except Exception as error:
        if memory.is_out_of_memory(error):
            raise
        raise ExperimentError(
            f"model.name: {spec.model.name} can't train on {size}x{size} images "
            f"({type(error).__name__}: {error})"
        ) from error
    return memory.step_bytes(
        spec, model.network, activations=activations, images=images, itemsize=precision.itemsize
    )


def _weight_bytes(blueprint: Blueprint) -> int:
    """Counted without allocating them. 0 for a builder that needs real tensors."""
    with suppress(ExperimentError), torch.device("meta"):
        return sum(weight.nbytes for weight in build_network(blueprint).parameters())
    return 0
