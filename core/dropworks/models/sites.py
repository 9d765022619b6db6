"""Sites: the named places in a network at which a method acts, and how they are found."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dropworks.errors import ExperimentError

DEFAULT_RATIO = 0.5
"""For the one site of a model that has no dropout layers."""


@dataclass(frozen=True)
class Site:
    name: str
    """The path of its module in the network."""
    module: nn.Module
    """An `nn.Dropout` that the method's layer stands in for, or a Linear that it goes before."""
    linears: tuple[nn.Linear, ...]
    """The layers that take its features directly. Empty on a feature map or a residual branch."""
    ratio: float = 0.0
    """The spec's ratio for it."""


class Layout(NamedTuple):
    sites: list[Site]
    first: Site
    """The site that a forward pass reaches first."""
    last_linear: nn.Linear | None
    output_layer: nn.Linear | None
    """The last Linear, if it takes one row of features for each example and gives the outputs."""


def head_layout(head: nn.Sequential) -> Layout:
    """A site before each Linear of a head, which ends in one."""
    sites = [
        Site(f"head.{name}", layer, (layer,))
        for name, layer in head.named_children()
        if isinstance(layer, nn.Linear)
    ]
    if not sites:
        raise ExperimentError("model.name: the head of a Network should end in an nn.Linear")
    return Layout(sites, sites[0], sites[-1].linears[0], sites[-1].linears[0])


def dropout_layers(module: nn.Module) -> dict[str, nn.Dropout]:
    return {name: each for name, each in module.named_modules() if isinstance(each, nn.Dropout)}


class _Call(NamedTuple):
    module: nn.Module
    input: Tensor
    output: Tensor


def traced_layout(module: nn.Module, inputs: Tensor) -> Layout:
    """A site at each `nn.Dropout` of any module or, with none, before its last Linear."""
    calls, outputs = _trace(module, inputs)
    linears = [(call.module, call) for call in calls if isinstance(call.module, nn.Linear)]

    def fed_by(dropout: nn.Dropout) -> tuple[nn.Linear, ...]:
        """The Linears that take its output directly, with the batch as the first axis."""
        given = [call.output for call in calls if call.module is dropout]
        given = [each for each in given if len(each) == len(inputs)]
        fed = (
            layer for layer, call in linears if any(_is_view(call.input, each) for each in given)
        )
        return tuple(dict.fromkeys(fed))

    sites = [Site(name, layer, fed_by(layer)) for name, layer in dropout_layers(module).items()]
    last, last_call = linears[-1] if linears else (None, None)
    if not sites and last:
        sites = [Site(name, last, (last,)) for name, each in module.named_modules() if each is last]
    reached = (site for call in calls for site in sites if site.module is call.module)
    if (first := next(reached, None)) is None:
        raise ExperimentError(
            "model.name: the model's forward pass calls no nn.Dropout, so there is no place for a "
            "method: add one, or have the model end in an nn.Linear"
        )
    gives_outputs = last_call and last_call.output.shape == getattr(outputs, "shape", None)
    return Layout(sites, first, last, last if gives_outputs else None)


@torch.no_grad()
def _trace(module: nn.Module, inputs: Tensor) -> tuple[list[_Call], object]:
    """Each call of a dropout layer or a Linear in one forward pass, and the pass's outputs."""
    calls: list[_Call] = []

    def record(layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
        # In evaluation, dropout returns its input. A copy tells the two apart further on.
        calls.append(_Call(layer, arguments[0], output.clone()))
        return calls[-1].output

    with ExitStack() as hooks:
        for layer in module.modules():
            if isinstance(layer, nn.Dropout | nn.Linear):
                hooks.enter_context(layer.register_forward_hook(record))
        return calls, module.eval()(inputs)


def _is_view(tensor: Tensor, of: Tensor) -> bool:
    return tensor.data_ptr() == of.data_ptr() and tensor.numel() == of.numel()
