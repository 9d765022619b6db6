"""Networks from torchvision and timm. Each library is imported only for a model of its own."""

import math
from typing import Any

import torch
from torch import nn

from dropworks.errors import ExperimentError
from dropworks.messages import suggest
from dropworks.models.catalog import TIMM_PREFIX
from dropworks.models.network import Blueprint, Network

_VGG_WIDTH = 4096
_VGG_POOL = 7
_TIMM_STRIDE = 32


def vgg16(blueprint: Blueprint) -> Network:
    from torchvision.models import VGG16_Weights, vgg

    # Images below 224 pixels give a feature map smaller than 7x7. Pooling it up to 7x7 would only
    # duplicate fc6's inputs, so that is done only to fit pretrained weights.
    side = _VGG_POOL if blueprint.pretrained else min(_VGG_POOL, blueprint.image_size // 32)
    convolutions = vgg.make_layers(vgg.cfgs["D"])
    fc6, fc7 = nn.Linear(512 * side**2, _VGG_WIDTH), nn.Linear(_VGG_WIDTH, _VGG_WIDTH)
    network = Network(
        nn.Sequential(convolutions, nn.AdaptiveAvgPool2d(side), nn.Flatten(), fc6, nn.ReLU()),
        fc7,
        nn.ReLU(),
        nn.Linear(_VGG_WIDTH, blueprint.classes),
        **_torchvision_inputs(blueprint, VGG16_Weights.IMAGENET1K_V1),
    )
    _initialise_vgg(network, side)
    if blueprint.fetch_weights:
        published = VGG16_Weights.IMAGENET1K_V1.get_state_dict(progress=False, check_hash=True)
        for prefix, part in (
            ("features", convolutions),
            ("classifier.0", fc6),
            ("classifier.3", fc7),
        ):
            part.load_state_dict({key: published[f"{prefix}.{key}"] for key in part.state_dict()})
    return network


def squeezenet(blueprint: Blueprint) -> Network:
    from torchvision.models import SqueezeNet1_1_Weights, squeezenet1_1

    weights = SqueezeNet1_1_Weights.IMAGENET1K_V1
    backbone = squeezenet1_1(weights=weights if blueprint.fetch_weights else None, progress=False)
    return Network(
        nn.Sequential(backbone.features, nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        nn.Linear(512, blueprint.classes),
        **_torchvision_inputs(blueprint, weights),
    )


def timm_backbone(blueprint: Blueprint) -> Network:
    import timm

    name = blueprint.name.removeprefix(TIMM_PREFIX)
    config = _timm_config(name, pretrained=blueprint.pretrained)
    options: dict[str, Any] = {"img_size": blueprint.image_size} if config.fixed_input_size else {}
    backbone = timm.create_model(name, blueprint.fetch_weights, num_classes=0, **options)
    # Measure the width of the pooled features, because in several timm families `num_features` is a
    # different number.
    with torch.no_grad():
        blank = torch.zeros(1, config.input_size[0], blueprint.image_size, blueprint.image_size)
        features = backbone.eval()(blank).shape[1]
    return Network(
        backbone,
        nn.Linear(features, blueprint.classes),
        channels=config.input_size[0],
        normalization=(config.mean, config.std) if blueprint.pretrained else None,
    )


def timm_image_sizes(model: str, *, pretrained: bool, data_side: int | None) -> list[int]:
    """The image sizes to try, in order. The last is the size that the model was designed for.

    When training from scratch, the data's own size comes first, and then each multiple of 32 above
    it.
    """
    config = _timm_config(model.removeprefix(TIMM_PREFIX), pretrained=pretrained)
    native = int(config.input_size[-1])
    if pretrained or config.fixed_input_size or data_side is None:
        return [native]
    smallest = max(data_side, _TIMM_STRIDE, *config.min_input_size or ())
    return [smallest, *(size for size in range(0, native, _TIMM_STRIDE) if size > smallest), native]


def _initialise_vgg(network: Network, side: int) -> None:
    """He initialisation, with the convolutions scaled down for larger feature maps.

    VGG has no BatchNorm, so the magnitude of the initial features decides whether SGD learns.
    torchvision's initialisation leaves small images at chance accuracy, and plain He initialisation
    makes the loss explode on large ones. The damping is chosen so that 224-pixel images give
    features of the magnitude that torchvision's initialisation gives.
    """
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
            damping = side**-0.1 if isinstance(layer, nn.Conv2d) else 1
            nn.init.normal_(layer.weight, std=damping * math.sqrt(2 / layer.weight[0].numel()))
            nn.init.zeros_(layer.bias)
    nn.init.normal_(network.sites[-1].linears[0].weight, std=0.01)


def _timm_config(name: str, *, pretrained: bool) -> Any:
    from timm import models

    architecture = name.partition(".")[0]
    if not models.is_model(architecture):
        names = models.list_models()
        hint = suggest(architecture, names)
        hint = hint if len(hint) < 200 else "timm.list_models() has the names"
        raise ExperimentError(f"model.name: timm has no model {architecture!r}: {hint}")
    published = models.list_pretrained(f"{architecture}.*")
    if (name != architecture and name not in published) or (pretrained and not published):
        hint = suggest(name, published) if published else "it has none, so train it from scratch"
        raise ExperimentError(f"model.name: timm has no published weights {name!r}: {hint}")
    return models.get_pretrained_cfg(name) or models.PretrainedCfg()


def _torchvision_inputs(blueprint: Blueprint, weights: Any) -> dict[str, Any]:
    preset = weights.transforms()
    normalization = (preset.mean, preset.std) if blueprint.pretrained else None
    return {"channels": 3, "normalization": normalization}
