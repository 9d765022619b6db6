"""The `dropout` section of a spec."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from dropworks.models.catalog import ModelInfo
from dropworks.spec.base import NotBoolean, Section, percentage, refuse

Method = Literal["none", "standard", "dropconnect", "malicious"]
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


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _ratio_or_auto(value: Any) -> Any:
    if value == "auto" or (type(value) in (int, float) and 0 <= value < 1):
        return value
    raise ValueError('should be a ratio from 0 to below 1, or "auto"')


Ratio = Annotated[float, Field(ge=0, lt=1), NotBoolean]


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

    def span(self, epochs: int) -> None:
        """Spread the annealing over a run of this length, unless a rate is given."""
        if self.anneals:
            self._default(rate=_ANNEALING_SPAN / max(epochs - 1, 1))

    @model_validator(mode="after")
    def _suit_kind(self) -> Self:
        if self.anneals:
            self._default(offset=-_ANNEALING_SPAN / 2)
        else:
            self._only_for("an annealing schedule", "offset", "rate")
        if self.kind == "periodic":
            self._default(period=4, otherwise="standard")
        else:
            self._only_for("kind: periodic", "period", "otherwise")
        return self


class DropoutSpec(Section):
    """The method under study."""

    method: Method = "standard"
    """What happens at the model's dropout sites. Malicious dropout takes the last site only."""
    samples: Annotated[int, Field(ge=1, le=1024), NotBoolean] = 1
    """M, the number of masks for each example. 1 is ordinary dropout."""
    ratios: Annotated[
        list[Ratio], BeforeValidator(_listed, json_schema_input_type=list[Ratio] | Ratio)
    ] = Field(default_factory=list)
    """The share dropped at each site, or one number for all. By default the model's own."""
    backbone: Annotated[float | Literal["auto"], BeforeValidator(_ratio_or_auto)] | None = None
    """Dropout inside a timm or plugin backbone: a ratio, or "auto" for the model's own ratios."""
    views: bool = False
    """Mirror some samples, where the model can. By default on if images are flipped."""
    schedule: ScheduleSpec | None = None
    """Malicious: the ρ schedule. By default static, at 0.5%."""
    omega: Annotated[float, Field(ge=0, le=1e6), NotBoolean] | None = None
    """Malicious: the weight of the other classes in a unit's score. By default 1/(C-1)."""
    scope: Literal["example", "batch"] | None = None
    """Malicious: rank units for each example (the default), or once for the batch."""
    rescale: bool | None = None
    """Malicious: scale the kept units up, as ordinary dropout does. By default false."""

    @model_validator(mode="after")
    def _suit_method(self) -> Self:
        if self.method == "malicious":
            self._default(schedule=ScheduleSpec(), scope="example", rescale=False)
        else:
            self._only_for("method: malicious", "schedule", "omega", "scope", "rescale")
        if self.method == "none":
            self._check_plain()
        return self

    def _check_plain(self) -> None:
        message = "has no effect with method: none: leave it out"
        if any(self.ratios):
            refuse("ratios", self.ratios, message, inert=True)
        if self.backbone:
            refuse("backbone", self.backbone, message, inert=True)
        if self.samples > 1 and not self.views:
            message = (
                "would all be identical with method: none: use 1, or set views: true to train "
                "on mirrored samples without dropout"
            )
            refuse("samples", self.samples, message, inert=True)

    def suit(self, model: ModelInfo, *, flip: bool, epochs: int, frozen: bool) -> None:
        """Fill in and check what depends on the rest of the spec."""
        if not model.has_backbone_dropout:
            self._no_backbone_dropout("this model has no dropout but at its sites", stored=None)
        elif frozen:
            self._no_backbone_dropout("a frozen backbone is in evaluation mode", stored=0.0)
        else:
            self._default(backbone=0.0 if self.method == "none" else "auto")
        sites = len(model.ratios)
        self._default(ratios=[0.0] if self.method == "none" else list(model.ratios), views=flip)
        if len(self.ratios) == 1:
            self.ratios = self.ratios * sites
        if len(self.ratios) != sites:
            message = f"should be one number, or one for each of the model's {sites} dropout sites"
            refuse("dropout.ratios", self.ratios, message)
        self.views = self.views and model.has_views and self.samples > 1
        if self.schedule:
            self.schedule.span(epochs)
        if self.samples > 1 and not (self.views or any(self.random_ratios)):
            message = (
                "would all be identical, since no dropout site draws a random mask: "
                "use 1, or a method and ratios that leave one random"
            )
            refuse("dropout.samples", self.samples, message, inert=True)

    def _no_backbone_dropout(self, cause: str, *, stored: float | None) -> None:
        if self.backbone:
            message = f"has no effect, since {cause}: leave it out"
            refuse("dropout.backbone", self.backbone, message, inert=True)
        self.backbone = stored

    @property
    def random_ratios(self) -> list[float]:
        """The ratios of the sites that ever draw a random mask."""
        last_is_random = self.schedule is None or (
            self.schedule.otherwise == "standard" and self.schedule.period != 1
        )
        return self.ratios if last_is_random else self.ratios[:-1]
