"""From a model's description to a network that is known to fit the data."""

from functools import cache
from pkgutil import resolve_name

import torch
from torch import nn

from dropworks.errors import ExperimentError
from dropworks.models.backbones import timm_image_sizes
from dropworks.models.catalog import TIMM_PREFIX, ModelInfo, model_info
from dropworks.models.network import Blueprint, Network

_USUAL_IMAGE_SIZE = 224


def default_image_size(
    name: str, info: ModelInfo, *, pretrained: bool, data_size: int | None
) -> int:
    """For a spec that leaves the size open. `data_size` is the size that resizes the data least."""
    if name.startswith(TIMM_PREFIX):
        *smaller, native = timm_image_sizes(name, pretrained=pretrained, data_side=data_size)
        return next((size for size in smaller if _takes(name, size)), native)
    return data_size or max(_USUAL_IMAGE_SIZE, info.min_image_size)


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


def build_network(blueprint: Blueprint, info: ModelInfo | None = None) -> Network:
    """Call the model's builder, and try its network on a batch. It is left in evaluation mode."""
    info = info or model_info(blueprint.name)
    try:
        builder = resolve_name(info.builder) if isinstance(info.builder, str) else info.builder
        network = builder(blueprint)
        if not isinstance(network, nn.Module):
            raise _unfit(
                blueprint, f"should be built as an nn.Module, got {type(network).__name__}"
            )
        if not isinstance(network, Network):
            network = Network.around(network, blueprint.trial_batch())
        _check_layout(network, blueprint, len(info.ratios))
    except (ExperimentError, MemoryError):
        raise
    except Exception as error:
        advice = "" if blueprint.tensor_shape else ": check dataset.image_size"
        if blueprint.fetch_weights:
            advice += ", and that its published weights are cached or can be downloaded"
        raise ExperimentError(
            f"model.name: {blueprint.name} can't be built for {blueprint.inputs}{advice} "
            f"({type(error).__name__}: {error})"
        ) from error
    return network


@torch.no_grad()
def _check_layout(network: Network, blueprint: Blueprint, ratios: int) -> None:
    if len(network.sites) != ratios:
        raise _unfit(blueprint, f"has {ratios} ratios, but {len(network.sites)} dropout sites")
    if blueprint.channels not in (1, network.channels or blueprint.channels):
        cause = f"takes {network.channels} channels, and the data has {blueprint.channels}"
        raise _unfit(blueprint, cause)
    if network.head and network.head[-1] is not network.output_layer:
        raise _unfit(blueprint, "should have a head that ends in a Linear")
    inputs = blueprint.trial_batch(network.channels)
    outputs = network.eval()(inputs)
    expected = (len(inputs), blueprint.classes)
    if (found := getattr(outputs, "shape", None)) != expected:
        got = type(outputs).__name__ if found is None else tuple(found)
        raise _unfit(blueprint, f"should give (batch, classes) logits, here {expected}, got {got}")


def _unfit(blueprint: Blueprint, cause: str) -> ExperimentError:
    return ExperimentError(f"model.name: {blueprint.name} {cause}")
