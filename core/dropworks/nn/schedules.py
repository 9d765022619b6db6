"""The five ρ schedules of malicious dropout."""

from typing import Literal

import torch
from torch import Tensor

from dropworks.rho_schedules import ScheduleKind, ScheduleSpec

_WORD = 2**32


class Schedule:
    """How many units to drop at each step, as a pure function of the step number.

    `rho` is a count, or a percentage of the layer such as "1%". An annealing schedule needs
    `steps_per_epoch`, and either its `rate` or the run's `epochs`, over which the sigmoid's
    argument then grows by 8. `seed` determines the random schedule, so all workers draw the same ρ.
    """

    def __init__(
        self,
        kind: ScheduleKind = "static",
        rho: int | str = "0.5%",
        *,
        offset: float | None = None,
        rate: float | None = None,
        period: int | None = None,
        otherwise: Literal["standard", "none"] | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        seed: int = 0,
    ) -> None:
        shape = {"offset": offset, "rate": rate, "period": period, "otherwise": otherwise}
        spec = ScheduleSpec.parse({"kind": kind, "rho": rho, **shape})
        if epochs is not None:
            spec.span(epochs)
        if spec.anneals and (spec.rate is None or (steps_per_epoch or 0) < 1):
            raise ValueError(f"{kind} moves by the epoch: give steps_per_epoch, and epochs or rate")
        self.kind, self.rho, self.seed = spec.kind, spec.rho, seed
        self.offset, self.rate, self.period = spec.offset or 0.0, spec.rate or 0.0, spec.period or 1
        self.steps_per_epoch = steps_per_epoch or 1
        self.falls_back = spec.falls_back
        """Whether the steps that drop nothing maliciously use ordinary dropout."""

    def __repr__(self) -> str:
        return f"Schedule({self.kind!r}, {self.rho!r})"

    def limit(self, units: int) -> int:
        """The largest number of units that the schedule drops from a layer of this size."""
        if isinstance(self.rho, str):
            return max(1, int(units * float(self.rho[:-1]) / 100 + 0.5))
        if self.rho > units:
            raise ValueError(f"rho should be at most the layer's {units} units, got {self.rho}")
        return self.rho

    def at(self, step: Tensor, units: int, *, epoch: Tensor | None = None) -> Tensor:
        """ρ at each of these steps. Steps and epochs count from 0."""
        limit = self.limit(units)
        if self.kind == "random":
            return _hash32(step + _hash32(torch.full_like(step, self.seed))) % (limit + 1)
        if self.kind in ("static", "periodic"):
            return (step % self.period == 0) * limit
        epoch = step // self.steps_per_epoch if epoch is None else epoch
        argument = self.offset + self.rate * epoch
        fraction = torch.sigmoid(argument if self.kind == "forward_annealing" else -argument)
        return (limit * fraction + 0.5).long()


def _hash32(numbers: Tensor) -> Tensor:
    """A 32-bit hash. Its multiplier is small enough that no product overflows 64 bits."""
    numbers = (numbers + 0x9E3779B9) % _WORD
    for _ in range(3):
        numbers = (numbers ^ (numbers >> 16)) * 0x45D9F3B % _WORD
    return numbers ^ (numbers >> 16)
