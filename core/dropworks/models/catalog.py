"""What a spec can know about a model without building it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from typing import Any

ENTRY_POINT_GROUP = "dropworks.models"
TIMM_PREFIX = "timm/"


@dataclass(frozen=True)
class ModelInfo:
    """A model's description. A plugin's entry point names one of these."""

    description: str
    builder: str | Callable[..., Any]
    """`module:function`, imported only where the model is trained, or the function itself."""
    ratios: tuple[float, ...]
    """The default ratio at each dropout site."""
    image_size: int | None = 28
    """The input's side, where the data set has none of its own. None leaves it to the builder."""
    min_image_size: int = 1
    has_views: bool = False
    has_pretrained: bool = False
    has_backbone_dropout: bool = True
    """Whether the trunk may hold dropout of its own, which `dropout.backbone` then sets."""
    sites_are_in_order: bool = True
    """Whether each site is reached once, and the last one is just before the last Linear."""
    capturable: bool = False
    """Whether it draws only on the device and never waits for it, as a CUDA graph requires."""
    optimizer: str = "adam"
    adam_lr: float = 1e-3
    weight_decay: float = 0.0
    lr_schedule: str = "constant"


_BUILT_IN = {
    "cnn8": ModelInfo(
        "The 8-layer network of the multi-sample dropout paper",
        "dropworks.models.cnn8:build",
        ratios=(0.4, 0.3),
        has_backbone_dropout=False,
        capturable=True,
        min_image_size=8,
        has_views=True,
    ),
    "poster_cnn": ModelInfo(
        "The two-convolution network of the malicious dropout poster",
        "dropworks.models.poster_cnn:build",
        ratios=(0.5,),
        has_backbone_dropout=False,
        capturable=True,
    ),
    "mlp": ModelInfo(
        "Two hidden layers, each followed by dropout",
        "dropworks.models.mlp:build",
        ratios=(0.3, 0.3),
        has_backbone_dropout=False,
        capturable=True,
    ),
    "vgg16": ModelInfo(
        "VGG16 from torchvision",
        "dropworks.models.backbones:vgg16",
        ratios=(0.5, 0.5),
        has_backbone_dropout=False,
        capturable=True,
        image_size=224,
        min_image_size=32,
        has_pretrained=True,
        optimizer="sgd",
        adam_lr=1e-4,
        weight_decay=5e-4,
        lr_schedule="exponential",
    ),
    "squeezenet": ModelInfo(
        "SqueezeNet 1.1 from torchvision, with a Linear after its pooled features",
        "dropworks.models.backbones:squeezenet",
        ratios=(0.5,),
        has_backbone_dropout=False,
        capturable=True,
        image_size=224,
        min_image_size=17,
        has_pretrained=True,
        adam_lr=3e-4,
    ),
    f"{TIMM_PREFIX}<name>": ModelInfo(
        "Any timm backbone, with a new Linear after its pooled features",
        "dropworks.models.backbones:timm_backbone",
        ratios=(0.3,),
        image_size=None,
        has_pretrained=True,
    ),
}


@cache
def models() -> dict[str, ModelInfo]:
    """The built-in models, and those that installed packages add."""
    found = dict(_BUILT_IN)
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        if entry.name in found:
            raise RuntimeError(f"{entry.value} registers the model {entry.name!r}, which exists")
        found[entry.name] = entry.load()
    return found


def is_from_entry_point(name: str) -> bool:
    return name in models() and name not in _BUILT_IN


def model_info(name: str) -> ModelInfo:
    """Raises `KeyError` for a name that is neither built in nor an installed package's."""
    return models()[f"{TIMM_PREFIX}<name>" if name.startswith(TIMM_PREFIX) else name]
