"""Multi-sample dropout (Inoue, arXiv:1905.09788)."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from dropworks.nn.dropconnect import DropConnect
from dropworks.nn.functional import dropout_samples


class MultiSampleDropout(nn.Module):
    """Run `head`, which holds the dropout, under `samples` independent masks.

    The samples are folded into the batch, so the head runs once. Further arguments whose first
    axis is the batch, such as targets and attention masks, are repeated too. Each output
    (B, ...) becomes (M, B, ...) in training, and stays (B, ...) in evaluation.
    """

    def __init__(self, head: nn.Module, samples: int = 8) -> None:
        super().__init__()
        if not isinstance(samples, int) or samples < 1:
            raise ValueError(f"samples should be a whole number from 1 up, got {samples!r}")
        self.head, self.samples = head, samples
        for layer in head.modules():
            if isinstance(layer, DropConnect):
                layer.samples = samples

    def forward(self, features: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not self.training:
            return self.head(features, *args, **kwargs)
        batch = features.shape[0]

        def fold(tensor: Tensor) -> Tensor:
            if tensor.shape[:1] != (batch,):
                return tensor
            return tensor.repeat(self.samples, *[1] * (tensor.ndim - 1))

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
            args, kwargs = tree_map_only(Tensor, fold, (args, kwargs))
            outputs = head(fold(features), *args, **kwargs)
        return tree_map_only(Tensor, unfold, outputs)

    def extra_repr(self) -> str:
        return f"samples={self.samples}"


def _starts_with_dropout(head: nn.Sequential) -> bool:
    """Whether the chain opens with plain dropout, and no hook watches either of them."""
    if len(head) == 0:
        return False
    first = head[0]
    hooked = any(part._forward_hooks or part._forward_pre_hooks for part in (head, first))
    return type(first) is nn.Dropout and first.training and 0 < first.p < 1 and not hooked
