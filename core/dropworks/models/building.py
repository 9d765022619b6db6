"""From a spec's model to a network that is known to fit the data."""

from pkgutil import resolve_name

import torch
from torch import nn

from dropworks.errors import ExperimentError
from dropworks.models.backbones import timm_image_size
from dropworks.models.catalog import TIMM_PREFIX, model_info
from dropworks.models.network import Blueprint, Network
from dropworks.spec import ExperimentSpec

_USUAL_IMAGE_SIZE = 224


def image_size(spec: ExperimentSpec) -> int:
    """The side of the network's input, also where the spec leaves it open."""
    if spec.dataset.image_size is not None:
        return spec.dataset.image_size
    model = model_info(spec.model.name)
    side = spec.dataset.own_size(model)
    if spec.model.name.startswith(TIMM_PREFIX):
        return timm_image_size(spec.model.name, pretrained=spec.model.pretrained, data_side=side)
    return side or max(_USUAL_IMAGE_SIZE, model.min_image_size)


def build_network(blueprint: Blueprint) -> Network:
    """Call the model's builder, and try its network on a blank image. It is left in eval mode."""
    name, size, info = blueprint.name, blueprint.image_size, model_info(blueprint.name)
    try:
        network = resolve_name(info.builder)(blueprint)
        _check_layout(network, blueprint, len(info.ratios))
        channels = network.channels or blueprint.channels
        with torch.no_grad():
            network.eval()(torch.zeros(1, channels, size, size))
    except ExperimentError:
        raise
    except Exception as error:
        advice = "check dataset.image_size"
        if blueprint.fetch_weights:
            advice += ", and that its published weights are cached or can be downloaded"
        raise ExperimentError(
            f"model.name: {name} can't be built for {size}x{size} images: {advice} "
            f"({type(error).__name__}: {error})"
        ) from error
    built: Network = network
    return built


def _check_layout(network: object, blueprint: Blueprint, sites: int) -> None:
    if not isinstance(network, Network):
        problem = f"should be built as a Network, got {type(network).__name__}"
    elif len(network.sites) != sites:
        problem = f"has {sites} ratios, so its head should have as many Linear layers"
    elif (
        not isinstance(last := network.head[-1], nn.Linear)
        or last.out_features != blueprint.classes
    ):
        problem = f"should end in a Linear with {blueprint.classes} outputs, one for each class"
    elif blueprint.channels not in (1, network.channels or blueprint.channels):
        problem = f"takes {network.channels} channels, and the data has {blueprint.channels}"
    else:
        return
    raise ExperimentError(f"model.name: {blueprint.name} {problem}")
