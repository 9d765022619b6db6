"""`@dropworks.model`, `@dropworks.method` and `@dropworks.dataset`."""

import hashlib
import inspect
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, overload

import torch
from pydantic import JsonValue, TypeAdapter, ValidationError
from torch import nn

from dropworks.errors import ExperimentError
from dropworks.methods import Method
from dropworks.models.catalog import ModelInfo
from dropworks.models.network import Blueprint, Network
from dropworks.models.sites import DEFAULT_RATIO, dropout_layers
from dropworks.plugins import registry
from dropworks.plugins.description import Kind, Name, method_settings, model_settings
from dropworks.plugins.layers import method_of_layer
from dropworks.plugins.tracebacks import blaming

T = TypeVar("T", bound=Callable[..., Any])

_WORD_START = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
"""Splits `MyNet` and `MLPMixer` into two words each."""
_BLUEPRINT_FIELDS = {
    "channels": "channels",
    "in_channels": "channels",
    "image_size": "image_size",
    "classes": "classes",
    "num_classes": "classes",
}


@overload
def model(target: T, /) -> T: ...
@overload
def model(*, name: str | None = None, **defaults: Any) -> Callable[[T], T]: ...
def model(target: Any = None, /, *, name: str | None = None, **defaults: Any) -> Any:
    """Make a function that builds an `nn.Module`, or its class, a model that specs can name.

    Its first argument gets the `Blueprint`, or arguments such as `num_classes` get its fields.
    `defaults` are fields of `ModelInfo`, such as `image_size`.
    """
    if target is None:
        return partial(model, name=name, **defaults)
    builder = partial(_build, target)
    info = ModelInfo("", builder, **{"ratios": (), "sites_are_in_order": False, **defaults})

    def settings() -> dict[str, JsonValue]:
        with blaming([_path_of(target)]):
            return model_settings(replace(info, ratios=info.ratios or _ratios(builder, info)))

    _register("model", name, target, builder, settings)
    return target


@overload
def method(target: T, /) -> T: ...
@overload
def method(*, name: str | None = None) -> Callable[[T], T]: ...
def method(target: Any = None, /, *, name: str | None = None) -> Any:
    """Make a layer's class, or a subclass of `Method`, a method that specs can name.

    A layer's first argument gets the site's ratio, and the others become fields of `dropout`.
    """
    if target is None:
        return partial(method, name=name)
    if not (isinstance(target, type) and issubclass(target, Method | nn.Module)):
        raise TypeError(f"@method takes a subclass of nn.Module or of Method, got {target!r}")
    found = target if issubclass(target, Method) else method_of_layer(target)
    _register("method", name, target, found, partial(method_settings, found))
    return target


@overload
def dataset(target: T, /) -> T: ...
@overload
def dataset(*, name: str | None = None) -> Callable[[T], T]: ...
def dataset(target: Any = None, /, *, name: str | None = None) -> Any:
    """Make a function that gives torch Datasets by split a data set that specs can name."""
    if target is None:
        return partial(dataset, name=name)
    _register("dataset", name, target, target, dict)
    return target


def _register(
    kind: Kind,
    name: str | None,
    target: Any,
    implementation: Any,
    settings: Callable[[], dict[str, JsonValue]],
) -> None:
    name = name or _WORD_START.sub("_", target.__name__).lower()
    try:
        TypeAdapter(Name).validate_python(name)
    except ValidationError:
        raise ExperimentError(
            f"{name!r} can't name a {kind}: pass name=, with letters, digits, '_', '-' and '.'"
        ) from None
    path = _path_of(target)
    source = Path(path).read_bytes() if Path(path).is_file() else None
    definition = registry.Definition(
        kind,
        name,
        implementation,
        description=(target.__doc__ or "").strip().partition("\n")[0][:200],
        settings=settings,
        path=path,
        file=Path(path).name if source else None,
        sha256=hashlib.sha256(source).hexdigest() if source else None,
    )
    registry.register(definition)


def _path_of(target: Any) -> str:
    """A notebook's module has no file, but the code of its functions names the cell."""
    functions = [target, *vars(target).values()] if isinstance(target, type) else [target]
    codes = (inspect.unwrap(each).__code__ for each in functions if inspect.isfunction(each))
    path = getattr(sys.modules.get(target.__module__), "__file__", None)
    return path or next((code.co_filename for code in codes), "")


def _build(target: Callable[..., Any], blueprint: Blueprint) -> Any:
    parameters = inspect.signature(target).parameters
    arguments = {
        name: getattr(blueprint, field)
        for name, field in _BLUEPRINT_FIELDS.items()
        if name in parameters
    }
    first = next(iter(parameters.values()), None)
    if first and first.name not in arguments and first.default is first.empty:
        is_named = first.kind in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD)
        return target(*[blueprint] * is_named, **arguments)
    return target(**arguments)


def _ratios(builder: Callable[[Blueprint], Any], info: ModelInfo) -> tuple[float, ...]:
    """The default ratio of each site, from a model that is built for made-up data."""
    with torch.random.fork_rng(devices=[]):
        built = builder(Blueprint("plugin", 3, info.image_size or 32, classes=10))
    if isinstance(built, Network):
        return (DEFAULT_RATIO,) * len(built.sites)
    if not isinstance(built, nn.Module):
        raise TypeError(f"a model should be built as an nn.Module, got {type(built).__name__}")
    return tuple(layer.p for layer in dropout_layers(built).values()) or (DEFAULT_RATIO,)
