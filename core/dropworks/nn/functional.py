"""The methods as pure functions. They always drop: only the modules check `training`."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from dropworks.nn import masks

Scope = Literal["example", "batch"]


def dropout_samples(features: Tensor, p: float, samples: int) -> Tensor:
    """Inverted dropout under independent masks: (...) becomes (samples, ...)."""
    shape = (samples, *features.shape)
    if p == 0:
        return features.expand(shape).contiguous()
    # Broadcasting over a missing axis would make the backward pass sum over that axis even for a
    # single sample. Adding the sample axis explicitly avoids that extra pass.
    return masks.random_mask(shape, p, features) * (features / (1 - p)).unsqueeze(0)


def dropconnect(features: Tensor, weight: Tensor, bias: Tensor | None, p: float) -> Tensor:
    """An affine layer with one weight mask for each sample (Wan et al., 2013; Inoue, 2019).

    Features of shape (M, ..., n) and a weight of shape (C, n) give (M, ..., C).
    """
    samples, device = features.shape[0], features.device.type
    if device != "meta" and torch.is_autocast_enabled(device):
        # Cast the weight once here. Otherwise autocast would cast all M masked copies of it.
        weight = weight.to(torch.get_autocast_dtype(device))
    weights = dropout_samples(weight, p, samples).mT  # (M, n, C)
    rows = features.reshape(samples, -1, features.shape[-1])
    outputs = torch.bmm(rows, weights) if bias is None else torch.baddbmm(bias, rows, weights)
    return outputs.view(*features.shape[:-1], weight.shape[0])


@torch.no_grad()
def malicious_scores(
    features: Tensor,
    weight: Tensor,
    target: Tensor,
    omega: float | None = None,
    *,
    ignore_index: int = -100,
) -> Tensor:
    """Each unit's contribution to the true logit, minus `omega` times that to the other logits.

    `features` is (..., n) and `weight` is (C, n). `target` holds class indices (...) or
    probabilities (..., C), which give the expected score. An ignored example scores 0.
    """
    classes = weight.shape[0]
    _check_target(features, target, classes)
    omega = 1 / (classes - 1) if omega is None else omega
    # Score in float32 at least: half precision would round different scores to ties.
    weight = weight.to(torch.promote_types(weight.dtype, torch.float32))
    others = omega * weight.sum(0)
    if target.is_floating_point():
        with torch.autocast(features.device.type, enabled=False):
            true = target.to(weight.dtype) @ weight
        return features * ((1 + omega) * true - others)
    counted = target != ignore_index
    true = torch.nn.functional.embedding(target.long() * counted, weight)
    return features * true.mul_(1 + omega).sub_(others).mul_(counted.unsqueeze(-1))


@torch.no_grad()
def malicious_mask(
    features: Tensor,
    weight: Tensor,
    target: Tensor,
    rho: int | Tensor,
    omega: float | None = None,
    *,
    scope: Scope = "example",
    ignore_index: int = -100,
    max_rho: int | None = None,
    share: Callable[[Tensor], object] | None = None,
) -> Tensor:
    """True for the units to keep: all but the `rho` that score highest (Maris and Pashayev).

    The mask has the shape of `features`, and an ignored example keeps every unit. A tensor `rho` is
    never read on the host, which would synchronize with the GPU, so all units are ranked unless
    `max_rho` gives an upper bound. With `scope="batch"`, the scores are summed over the batch to
    shape (n,), and `share` may then add the other workers' scores in place, as an all-reduce does.
    """
    units = features.shape[-1]
    if scope not in ("example", "batch"):
        raise ValueError(f"scope should be 'example' or 'batch', got {scope!r}")
    if isinstance(rho, Tensor):
        max_rho = units if max_rho is None else max_rho
    elif isinstance(rho, int) and 0 <= rho <= units:
        max_rho = rho
    else:
        raise ValueError(f"rho should be a count from 0 to the layer's {units} units, got {rho!r}")
    scores = malicious_scores(features, weight, target, omega, ignore_index=ignore_index)
    if scope == "batch":
        scores = scores.reshape(-1, units).sum(0)
        if share:
            share(scores)
    ranked = scores.topk(max_rho).indices
    beyond_rho = torch.arange(max_rho, device=scores.device) >= rho
    keep = torch.ones_like(scores, dtype=torch.bool).scatter_(
        -1, ranked, beyond_rho.expand_as(ranked)
    )
    if not target.is_floating_point():
        keep = keep | (target == ignore_index).unsqueeze(-1)
    return keep.expand_as(features)


def malicious_dropout(
    features: Tensor, keep: Tensor, rho: Tensor, *, rescale: bool = False, otherwise: float = 0.0
) -> Tensor:
    """Apply a `malicious_mask`. Where `rho` is 0, apply ordinary dropout at `otherwise`."""
    dropped = torch.where(keep, features, 0)
    if rescale:
        units = features.shape[-1]
        scale_dtype = torch.promote_types(features.dtype, torch.float32)
        dropped = dropped * (units / (units - rho).clamp(min=1).to(scale_dtype))
    if otherwise:
        dropped = torch.where(rho > 0, dropped, dropout_samples(features, otherwise, 1).squeeze(0))
    return dropped


def _check_target(features: Tensor, target: Tensor, classes: int) -> None:
    if classes < 2:
        raise ValueError(
            "malicious dropout scores units against the other classes, so the layer needs at "
            f"least 2 outputs, got {classes}: use two logits for a binary task"
        )
    examples = tuple(features.shape[:-1])
    soft = target.is_floating_point()
    labelled = target.shape[:-1] if soft else target.shape
    if (
        len(labelled) != len(examples)
        or any(got != 1 and got != wanted for got, wanted in zip(labelled, examples, strict=True))
        or (soft and target.shape[-1] != classes)
    ):
        raise ValueError(
            f"malicious dropout needs class indices of shape {examples} or probabilities of shape "
            f"{(*examples, classes)}, got a {target.dtype} target of shape {tuple(target.shape)}"
        )
