"""The loss over several dropout samples."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy


def multi_sample_loss(
    logits: Tensor, target: Tensor, loss: Callable[..., Tensor] | None = None, **options: Any
) -> Tensor:
    """The mean of the M samples' losses, and not the loss of their mean (Inoue, 2019).

    `logits` is (M, B, ..., C), or (B, ..., C) as in evaluation. By default the loss is
    cross-entropy over the last axis, against class indices (B, ...) or probabilities
    (B, ..., C). Another `loss` is called as `loss(sample, target)` for each sample. `options`,
    such as `ignore_index` or `label_smoothing`, go to the loss.
    """
    soft = target.is_floating_point()
    if logits.ndim == target.ndim + (not soft) and logits.shape[0] == target.shape[0]:
        logits = logits.unsqueeze(0)
    if loss is not None and logits.shape[1:2] == target.shape[:1]:
        return torch.stack([loss(sample, target, **options) for sample in logits]).mean(0)
    if target.shape != (logits.shape[1:] if soft else logits.shape[1:-1]):
        raise ValueError(
            f"logits of shape {tuple(logits.shape)} don't fit a {target.dtype} target of shape "
            f"{tuple(target.shape)}: give logits (M, B, ..., C) with class indices (B, ...) or "
            "probabilities (B, ..., C), or a loss of your own"
        )
    samples = logits.shape[0]
    targets = target.expand(samples, *target.shape)
    flat_targets = targets.flatten(0, -2) if soft else targets.flatten().long()
    losses = cross_entropy(logits.flatten(0, -2), flat_targets, **options)
    if losses.ndim:
        return losses.view(logits.shape[:-1]).mean(0)
    return losses / samples if options.get("reduction") == "sum" else losses
