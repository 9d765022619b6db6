"""Multi-sample dropout (Inoue, arXiv:1905.09788)."""

import inspect
from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor, nn

from dropworks.nn.dropconnect import DropConnect
from dropworks.nn.dropout import Dropout
from dropworks.nn.functional import dropout_samples
from dropworks.torch_private import has_forward_hooks, tree_map_only


class MultiSampleDropout(nn.Module):
    """Run `head`, which holds the dropout, under `samples` independent masks.

    The samples are folded into the batch, so the head runs once. Further tensor arguments, such
    as targets and attention masks, are repeated too. `shared` names those arguments of the head
    that have no batch axis, such as class weights. Each output (B, ...) becomes (M, B, ...) in
    training, and stays (B, ...) in evaluation.
    """

    def __init__(
        self, head: nn.Module, samples: int = 8, *, shared: Iterable[str] | str = ()
    ) -> None:
        super().__init__()
        if not isinstance(samples, int) or samples < 1:
            raise ValueError(f"samples should be a whole number from 1 up, got {samples!r}")
        self.head, self.samples = head, samples
        self.shared = (shared,) if isinstance(shared, str) else tuple(shared)
        signature = inspect.getfullargspec(inspect.unwrap(type(head).forward))
        self._positional = signature.args[2:]  # those after `self` and the features
        known = [*self._positional, *signature.kwonlyargs]
        for name in self.shared:
            if name not in known and signature.varkw is None:
                raise ValueError(f"shared names {name!r}, but the head's arguments are {known}")
        for layer in head.modules():
            if isinstance(layer, DropConnect):
                layer.samples = samples

    def forward(self, features: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not self.training:
            return self.head(features, *args, **kwargs)
        batch = features.shape[0]

        def fold(name: str, argument: Any) -> Any:
            def repeat(tensor: Tensor) -> Tensor:
                if tensor.ndim == 0:
                    return tensor
                if tensor.shape[0] != batch:
                    raise ValueError(
                        f"the head's argument {name!r} has shape {tuple(tensor.shape)}, whose "
                        f"first axis is not the batch of {batch}: if all examples share it, "
                        f"pass shared=[{name!r}] to MultiSampleDropout"
                    )
                return tensor.repeat(self.samples, *[1] * (tensor.ndim - 1))

            return argument if name in self.shared else tree_map_only(Tensor, repeat, argument)

        def unfold(tensor: Tensor) -> Tensor:
            if tensor.shape[:1] != (self.samples * batch,):
                raise ValueError(
                    f"the head's outputs should keep the batch as their first axis, here "
                    f"{self.samples} samples of {batch}, got shape {tuple(tensor.shape)}: "
                    "take the loss outside the head, with multi_sample_loss"
                )
            return torch.unflatten(tensor, 0, (self.samples, batch))

        head = self.head
        if type(head) is nn.Sequential and not args and not kwargs and _starts_with_dropout(head):
            first, *rest = head
            # The first masks broadcast over the features, which saves copying them M times.
            outputs = dropout_samples(features, cast(nn.Dropout, first).p, self.samples)
            outputs = outputs.flatten(0, 1)
            for layer in rest:
                outputs = layer(outputs)
        else:
            names = [*self._positional, *["*args"] * len(args)]
            outputs = head(
                fold("features", features),
                *[fold(names[position], argument) for position, argument in enumerate(args)],
                **{name: fold(name, argument) for name, argument in kwargs.items()},
            )
        return tree_map_only(Tensor, unfold, outputs)

    def extra_repr(self) -> str:
        return f"samples={self.samples}"


def _starts_with_dropout(head: nn.Sequential) -> bool:
    """Whether the head starts with plain, active dropout that `forward` can apply directly.

    Doing so bypasses the forward hooks of the head and of that layer, so neither may have any.
    """
    if len(head) == 0:
        return False
    first = head[0]
    hooked = has_forward_hooks(head) or has_forward_hooks(first)
    is_plain = type(first) in (nn.Dropout, Dropout) and 0 < cast(nn.Dropout, first).p < 1
    return is_plain and first.training and not hooked
