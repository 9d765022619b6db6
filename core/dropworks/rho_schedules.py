"""The settings of a ρ schedule, free of torch. Specs and `dropworks.nn.Schedule` share them."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from dropworks.validation import NotBoolean, Section, percentage

ScheduleKind = Literal["static", "random", "forward_annealing", "reverse_annealing", "periodic"]
_ANNEALING_SPAN = 8.0


def _rho(value: Any) -> int | str:
    if isinstance(value, str) and (match := re.fullmatch(r"\s*(\d*\.?\d+)\s*%\s*", value)):
        if 0 < (percent := float(match[1])) <= 100:
            return percentage(percent)
    elif isinstance(value, float) and 0 < value <= 1:
        raise ValueError(f'should be a count or a percentage: write "{value * 100:g}%"')
    elif type(value) is int and 0 < value < 2**31:
        return value
    raise ValueError('should be a count of units, such as 32, or a percentage up to "100%"')


class ScheduleSpec(Section):
    """How many units malicious dropout drops at each step."""

    kind: ScheduleKind = "static"
    """How the number of dropped units moves over the run."""
    rho: Annotated[int | str, BeforeValidator(_rho)] = "0.5%"
    """The most units dropped: a count (32), or a percentage of the layer ("1%")."""
    offset: Annotated[float, NotBoolean] | None = None
    """Annealing: the sigmoid's argument in the first epoch. By default -4."""
    rate: Annotated[float, Field(ge=0), NotBoolean] | None = None
    """Annealing: what each epoch adds to the argument. By default 8 over the whole run."""
    period: Annotated[int, Field(ge=1, le=10**9), NotBoolean] | None = None
    """Periodic: one step in this many is malicious. By default 4."""
    otherwise: Literal["standard", "none"] | None = None
    """Periodic: the dropout at the other steps. By default standard."""

    @property
    def anneals(self) -> bool:
        return self.kind in ("forward_annealing", "reverse_annealing")

    @property
    def falls_back(self) -> bool:
        """Whether some steps drop nothing maliciously, and use ordinary dropout instead."""
        return self.otherwise == "standard" and self.period != 1

    def span(self, epochs: int) -> None:
        """Spread the annealing over a run of this length, unless a rate is given."""
        if self.anneals:
            self._default(rate=_ANNEALING_SPAN / max(epochs - 1, 1))

    @model_validator(mode="after")
    def _resolve_for_kind(self) -> Self:
        if self.anneals:
            self._default(offset=-_ANNEALING_SPAN / 2)
        else:
            self._only_for("an annealing schedule", "offset", "rate")
        if self.kind == "periodic":
            self._default(period=4, otherwise="standard")
        else:
            self._only_for("kind: periodic", "period", "otherwise")
        return self
