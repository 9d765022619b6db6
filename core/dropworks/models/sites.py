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
    calls: tuple[tuple[nn.Linear, ...], ...]
    """For each time that a forward pass reaches it: the layers that take its features directly."""
    ratio: float = 0.0
    """The spec's ratio for it."""

    @property
    def linears(self) -> list[nn.Linear]:
        """All layers that take its features directly. None do on a feature map."""
        return list(dict.fromkeys(linear for call in self.calls for linear in call))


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
        Site(f"head.{name}", layer, ((layer,),))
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

    def fed_by(features: Tensor) -> tuple[nn.Linear, ...]:
        """The Linears that take these features as they are, with the batch as the first axis."""
        takers = (layer for layer, call in linears if _is_view(call.input, features))
        return tuple(filter(_is_affine, takers)) if len(features) == len(inputs) else ()

    sites = [
        Site(name, layer, tuple(fed_by(call.output) for call in calls if call.module is layer))
        for name, layer in dropout_layers(module).items()
    ]
    last, last_call = linears[-1] if linears else (None, None)
    if not sites and last:
        name = next(name for name, each in module.named_modules() if each is last)
        sites = [Site(name, last, ((last,) if _is_affine(last) else (),))]
    reached = (site for call in calls for site in sites if site.module is call.module)
    if (first := next(reached, None)) is None:
        raise ExperimentError(
            "model.name: the model's forward pass calls no nn.Dropout, so there is no place for a "
            "method: add one, or have the model end in an nn.Linear"
        )
    gives_outputs = (
        last and last_call and _is_affine(last) and _predict_alike(last_call.output, outputs)
    )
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


def _is_affine(linear: nn.Linear) -> bool:
    """A subclass with a `forward` of its own may do anything with its weights."""
    return type(linear).forward is nn.Linear.forward


def _predict_alike(logits: Tensor, outputs: object) -> bool:
    """Whether the outputs are these logits, or their log-probabilities."""
    if not isinstance(outputs, Tensor) or outputs.shape != logits.shape:
        return False
    return torch.allclose(logits.log_softmax(-1), outputs.log_softmax(-1), atol=1e-5)


def _is_view(tensor: Tensor, of: Tensor) -> bool:
    return tensor.data_ptr() == of.data_ptr() and tensor.numel() == of.numel()
