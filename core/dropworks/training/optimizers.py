"""The optimizer, and the learning rate over the run."""

from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor, nn, optim

from dropworks.spec.optimizer import OptimizerSpec
from dropworks.torch_private import skip_capture_check


def build_optimizer(
    spec: OptimizerSpec, groups: Sequence[Sequence[nn.Parameter]], lrs: Tensor, *, capturable: bool
) -> optim.Optimizer:
    """A fused optimizer that reads each group's rate from `lrs`, on the device.

    Its state exists before the first step.
    """
    rated = [{"params": group, "lr": lr} for group, lr in zip(groups, lrs, strict=True)]
    optimizer: optim.Optimizer
    if spec.name == "sgd":
        optimizer = optim.SGD(
            rated, momentum=spec.momentum, weight_decay=spec.weight_decay, fused=True
        )
        moments = ["momentum_buffer"] if spec.momentum else []
    else:
        optimizer = (optim.AdamW if spec.name == "adamw" else optim.Adam)(
            rated,
            betas=(spec.momentum, 0.999),
            weight_decay=spec.weight_decay,
            capturable=capturable,
            fused=True,
        )
        moments = ["exp_avg", "exp_avg_sq"]
    if lrs.is_cpu:
        skip_capture_check(optimizer)
    for weight in chain(*groups):
        state = optimizer.state[weight] = {name: torch.zeros_like(weight) for name in moments}
        if spec.name != "sgd":
            state["step"] = weight.new_zeros(())
    return optimizer


def learning_rates(spec: OptimizerSpec, epochs: int, start: Tensor, end: Tensor) -> Tensor:
    """The rate of each step, given where it starts and ends, in epochs since the run began."""
    schedule = spec.lr_schedule
    if not schedule.follows_length:
        return spec.lr * torch.pow(schedule.gamma or 1.0, start.floor())
    warmup = schedule.warmup or 0.0
    descent = ((start / epochs - warmup) / (1 - warmup)).clamp(min=0)
    factor = (1 + torch.cos(torch.pi * descent)) / 2
    if warmup:
        factor = factor * (end / epochs / warmup).clamp(max=1)
    return spec.lr * factor
