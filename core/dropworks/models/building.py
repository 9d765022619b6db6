"""From a spec's model to a network that is known to fit the data."""

from functools import cache
from pkgutil import resolve_name

import torch
from torch import nn

from dropworks.errors import ExperimentError
from dropworks.models.backbones import timm_image_sizes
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
        name, pretrained = spec.model.name, spec.model.pretrained
        *smaller, native = timm_image_sizes(name, pretrained=pretrained, data_side=side)
        return next((size for size in smaller if _takes(name, size)), native)
    return side or max(_USUAL_IMAGE_SIZE, model.min_image_size)


@cache
def _takes(name: str, size: int) -> bool:
    """timm states the smallest input of few of its models, so this tries one."""
    blueprint = Blueprint(name, channels=1, image_size=size, classes=2)
    try:
        with torch.random.fork_rng(devices=[]):
            check_sees_whole_image(build_network(blueprint), blueprint)
    except ExperimentError:
        return False
    return True


@torch.no_grad()
def check_sees_whole_image(network: Network, blueprint: Blueprint) -> None:
    """Refuse a size at which a timm model's patches or strides leave an edge of the image out.

    An edge of under 1/16 of the side passes: evaluation's centre crop takes as much. The trial
    fills the edge with NaN, which reaches the output from any pixel that is seen.
    """
    name, size = blueprint.name, blueprint.image_size
    if not name.startswith(TIMM_PREFIX):
        return
    images = torch.zeros(2, network.channels or blueprint.channels, size, size)
    images[0], images[1, :, -max(size // 16, 2) :] = torch.nan, torch.nan
    sees_anything, sees_edge = network.eval()(images).isnan().any(1).tolist()
    if sees_anything and not sees_edge:
        stem = next((layer for layer in network.modules() if isinstance(layer, nn.Conv2d)), None)
        patch = stem.stride[0] if stem and size % stem.stride[0] else 32
        raise ExperimentError(
            f"dataset.image_size: {name} would not see the bottom and right of {size}x{size} "
            f"images, which its patches or strides don't cover: try {(size // patch + 1) * patch}, "
            "or leave it out"
        )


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
