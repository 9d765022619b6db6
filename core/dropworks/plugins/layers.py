"""A method from a plain layer, such as `class Jitter(nn.Module)`."""

import inspect
from typing import Any

from pydantic import JsonValue, create_model
from torch import nn

from dropworks.errors import ExperimentError
from dropworks.methods import Method
from dropworks.models.sites import Site


def method_of_layer(layer_class: type[nn.Module]) -> type[Method]:
    """Its first argument gets the site's ratio. Each further one becomes a field of `dropout`."""
    signature = inspect.signature(layer_class, eval_str=True)
    named = [
        parameter
        for parameter in signature.parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    if not named:
        raise ExperimentError(
            f"{layer_class.__name__} should take the site's ratio as its first argument, "
            "as in __init__(self, ratio: float)"
        )
    fields = {parameter.name: _field(layer_class, parameter) for parameter in named[1:]}

    class LayerMethod(Method):
        def layer(self, site: Site) -> nn.Module:
            return layer_class(site.ratio, **{name: getattr(self, name) for name in fields})

    return create_model(layer_class.__name__, __base__=LayerMethod, **fields)


def _field(layer_class: type[nn.Module], parameter: inspect.Parameter) -> Any:
    if parameter.name in Method.model_fields or hasattr(Method, parameter.name):
        raise ExperimentError(
            f"the argument {parameter.name!r} of {layer_class.__name__} would hide a name that "
            "every method has: rename it"
        )
    default = ... if parameter.default is parameter.empty else parameter.default
    if parameter.annotation is not parameter.empty:
        return parameter.annotation, default
    # A default of 1 without an annotation doesn't rule out 0.5.
    return (type(default) if isinstance(default, bool | float | str) else JsonValue), default
