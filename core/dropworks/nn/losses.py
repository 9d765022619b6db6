"""The loss over several dropout samples."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy


def multi_sample_loss(
    logits: Tensor,
    target: Tensor,
    loss: Callable[..., Tensor] | None = None,
    *,
    sampled: bool | None = None,
    **options: Any,
) -> Tensor:
    """The mean of the M samples' losses, and not the loss of their mean (Inoue, 2019).

    `logits` is (M, B, ..., C), or (B, ..., C) as in evaluation. By default the loss is
    cross-entropy over the last axis, against class indices (B, ...) or probabilities
    (B, ..., C). Another `loss` is called as `loss(sample, target)` for each sample. `options`,
    such as `ignore_index` or `label_smoothing`, go to the loss. `sampled` says whether there is a
    sample axis, for layouts whose shapes don't.
    """
    given, soft = logits.shape, target.is_floating_point()
    if sampled is None:
        sampled = (
            logits.ndim != target.ndim + (not soft)
            if loss is None
            else _has_samples(logits, target)
        )
    if not sampled:
        logits = logits.unsqueeze(0)
    if loss is not None:
        return torch.stack([loss(sample, target, **options) for sample in logits]).mean(0)
    if target.shape != (logits.shape[1:] if soft else logits.shape[1:-1]):
        raise ValueError(
            f"logits of shape {tuple(given)} don't fit a {target.dtype} target of shape "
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


def _has_samples(outputs: Tensor, target: Tensor) -> bool:
    """Infer from the shapes whether the first axis of `outputs` is a sample axis.

    Every loss takes one target for each example, so the batch axis is the one whose length equals
    the target's. If both of the first two axes have that length, the remaining axes decide.
    """
    batch = target.shape[:1]
    first, second = outputs.shape[:1] == batch, outputs.shape[1:2] == batch
    if first != second:
        return second
    if first:
        if outputs.ndim != target.ndim + 1:
            return outputs.ndim > target.ndim
        elementwise, indexed = outputs.shape[1:] == target.shape, outputs.shape[:-1] == target.shape
        if elementwise != indexed:
            return elementwise
        if elementwise and (target.is_floating_point() or target.ndim == 1):
            return target.is_floating_point() and outputs.numel() > 1
    raise ValueError(
        f"outputs of shape {tuple(outputs.shape)} and a target of shape {tuple(target.shape)} "
        "don't show whether the first axis holds samples: pass sampled=model.training"
    )
