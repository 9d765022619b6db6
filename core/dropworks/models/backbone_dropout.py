"""The dropout that a timm backbone or a plugin's network already has, outside our sites."""

from contextlib import ExitStack
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from dropworks.errors import ExperimentError
from dropworks.models.network import Network, unchanged_buffers

_DROPOUT_LAYERS = (
    *(nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d),
    *(nn.AlphaDropout, nn.FeatureAlphaDropout),
)
# The attribute that holds each drop-path layer's ratio. Layers are matched by class name, so that
# checking one library's model never imports the other library.
_DROP_PATH_RATIOS = {"DropPath": "drop_prob", "StochasticDepth": "p"}


class _RandomModule(NamedTuple):
    """A module whose own forward pass drew random numbers."""

    module: nn.Module
    is_last: bool
    """Whether no layer with weights followed it, other than the last Linear."""


def set_backbone_dropout(network: Network, ratio: float | Literal["auto"], images: Tensor) -> None:
    """Set the trunk's built-in dropout, and turn off any that would add to the studied dropout.

    Dropout takes many forms, including calls inside a `forward`. So a trial pass on `images` finds
    the modules that draw random numbers, and those to be turned off are kept in evaluation mode.
    """
    sites = {site.module for site in network.sites if _is_dropout(site.module)}
    changed = _set_ratios(network.trunk, ratio) if ratio != "auto" and ratio > 0 else None
    if ratio == 0:
        # These layers can't be put in evaluation mode: cuDNN's RNNs would have no backward pass.
        for module in filter(_has_inner_dropout, network.trunk.modules()):
            vars(module)["dropout"] = 0.0
    network.keep_in_eval([*sites, *filter(_is_dropout, network.head.modules())])
    random_modules = _random_modules(network, images)
    turned_off = [
        module
        for module, is_last in random_modules
        if ratio == 0 or (is_last and _drops_its_output(module))
    ]
    also_earlier = [each for each, is_last in random_modules if each in turned_off and not is_last]
    if ratio != 0 and also_earlier:
        raise ExperimentError(
            f"dropout.backbone: {type(also_earlier[0]).__name__} draws masks both just before the "
            "last layer and earlier, and the two can't be set apart: give each place an nn.Dropout "
            "layer, or set this to 0 to turn them all off"
        )
    network.keep_in_eval(turned_off)
    if ratio == 0 and random_modules and (remaining := _random_modules(network, images)):
        raise ExperimentError(
            f"dropout.backbone can't be 0: {type(remaining[0].module).__name__} draws random "
            "numbers even in evaluation mode. Pass training=self.training to its dropout"
        )
    if changed is not None and changed <= {*turned_off, *sites}:
        raise ExperimentError(
            f"dropout.backbone: {ratio:g} would have no effect, since the backbone has no dropout "
            "layers of its own: leave it out"
        )


def _is_dropout(module: nn.Module) -> bool:
    return isinstance(module, _DROPOUT_LAYERS)


def _has_inner_dropout(module: nn.Module) -> bool:
    """Whether it has dropout between its own weights, at the ratio in its attribute `dropout`."""
    is_stacked = isinstance(module, nn.RNNBase) and module.num_layers > 1
    return is_stacked or isinstance(module, nn.MultiheadAttention)


def _drops_its_output(module: nn.Module) -> bool:
    return not (_has_inner_dropout(module) or type(module).__name__ in _DROP_PATH_RATIOS)


def _set_ratios(trunk: nn.Module, ratio: float) -> set[nn.Module]:
    """Set the ratio of every dropout layer, and return those layers.

    Drop-path ratios keep their proportions across depth, scaled so that the largest is `ratio`.
    """
    paths = [
        (module, name)
        for module in trunk.modules()
        if (name := _DROP_PATH_RATIOS.get(type(module).__name__))
    ]
    deepest = max((getattr(module, name) for module, name in paths), default=0)
    for module, name in paths:
        setattr(module, name, ratio * getattr(module, name) / deepest if deepest else ratio)
    layers = [(module, "p") for module in trunk.modules() if _is_dropout(module)]
    layers += [(module, "dropout") for module in trunk.modules() if _has_inner_dropout(module)]
    for module, name in layers:
        setattr(module, name, ratio)
    return {module for module, _ in paths + layers}


def _random_modules(network: Network, images: Tensor) -> list[_RandomModule]:
    """Run the trunk in training mode, and list the modules that advance the random generator."""
    running: list[nn.Module] = []
    drew: list[nn.Module] = []
    followed_by_weights = 0
    state = torch.get_rng_state()

    def note_draw() -> None:
        nonlocal state
        before, state = state, torch.get_rng_state()
        if not state.equal(before):
            drew.append(running[-1])

    def enter(module: nn.Module, _: object) -> None:
        nonlocal followed_by_weights
        note_draw()
        running.append(module)
        has_weights = next(module.parameters(recurse=False), None) is not None
        if has_weights and module is not network.layout.last_linear:
            followed_by_weights = len(drew)

    def leave(*_: object) -> None:
        note_draw()
        running.pop()

    with ExitStack() as hooks, unchanged_buffers(network), torch.no_grad():
        for module in network.trunk.modules():
            hooks.enter_context(module.register_forward_pre_hook(enter))
            hooks.enter_context(module.register_forward_hook(leave))
        network.train().features(images)
    return [
        _RandomModule(module, position >= followed_by_weights)
        for position, module in enumerate(drew)
    ]
