"""Malicious dropout (Maris and Pashayev)."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed, nn

from dropworks.nn.functional import Scope, malicious_dropout, malicious_mask
from dropworks.nn.schedules import Schedule


class MaliciousDropout(nn.Module):
    """A last affine layer that, in training, drops the inputs that most support the true class.

    `schedule` is a `Schedule`, its arguments as a mapping, or just a static ρ. Each call in
    training advances the schedule by one step, and the step count is saved in `state_dict`. `p` is
    the ratio of the ordinary dropout between a periodic schedule's malicious steps. With
    `scope="batch"`, the workers of `group` sum their scores and so drop the same units. `group` may
    also be a function that adds the other workers' scores in place.
    """

    step: Tensor

    def __init__(
        self,
        linear: nn.Linear,
        schedule: Schedule | Mapping[str, Any] | int | str = "0.5%",
        omega: float | None = None,
        *,
        scope: Scope = "example",
        rescale: bool = False,
        p: float = 0.5,
        ignore_index: int = -100,
        group: "distributed.ProcessGroup | Callable[[Tensor], object] | None" = None,
    ) -> None:
        super().__init__()
        if not isinstance(linear, nn.Linear):
            raise TypeError(
                "malicious dropout scores units by the weights of the last affine layer, so it "
                f"takes an nn.Linear, got {type(linear).__name__}"
            )
        if isinstance(schedule, Mapping):
            schedule = Schedule(**schedule)
        self.schedule = schedule if isinstance(schedule, Schedule) else Schedule(rho=schedule)
        self.max_rho = self.schedule.limit(linear.in_features)
        self.linear, self.omega, self.scope, self.rescale = linear, omega, scope, rescale
        self.p, self.ignore_index = p, ignore_index
        self._share = (
            group
            if group is None or callable(group)
            else partial(distributed.all_reduce, group=group)
        )
        self.register_buffer("step", torch.tensor(0, device=linear.weight.device))

    @property
    def rho(self) -> Tensor:
        """The number of units that the next step drops."""
        return self.schedule.at(self.step, self.linear.in_features)

    def forward(
        self, features: Tensor, target: Tensor | None = None, *, rho: Tensor | None = None
    ) -> Tensor:
        """A caller that runs the schedule itself passes `rho`, and `step` then doesn't advance."""
        if self.training:
            if target is None:
                raise ValueError(
                    "malicious dropout needs the target in training, to score the units: "
                    "call it with (features, target), or call eval() first"
                )
            if rho is None:
                rho = self.rho
                self.step += 1
            keep = malicious_mask(
                features,
                self.linear.weight,
                target,
                rho,
                self.omega,
                scope=self.scope,
                ignore_index=self.ignore_index,
                max_rho=self.max_rho,
                share=self._share,
            )
            otherwise = self.p if self.schedule.falls_back else 0.0
            features = malicious_dropout(
                features, keep, rho, rescale=self.rescale, otherwise=otherwise
            )
        logits: Tensor = self.linear(features)
        return logits

    def extra_repr(self) -> str:
        return f"schedule={self.schedule}, omega={self.omega}, scope={self.scope!r}"
