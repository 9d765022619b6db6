"""The interface of a method, and the fields that all methods have."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from dropworks.models.catalog import ModelInfo
from dropworks.validation import NotBoolean, Section, refuse

if TYPE_CHECKING:
    from torch import Tensor, nn

    from dropworks.models.sites import Site
    from dropworks.training.forward import Forward


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _ratio_or_auto(value: Any) -> Any:
    if value == "auto" or (type(value) in (int, float) and 0 <= value < 1):
        return value
    raise ValueError('should be a ratio from 0 to below 1, or "auto"')


Ratio = Annotated[float, Field(ge=0, lt=1), NotBoolean]
TRIED_RATIOS = (0.2, 0.5, 0.1, 0.35)
"""The first two already span the usual range, for a budget that allows no more."""


class Entrant(NamedTuple):
    """A way to use a method, as `dropworks ask` enters it in a comparison."""

    settings: Sequence[Mapping[str, Any]]
    """Fields of `dropout` by their dotted paths, in the order in which a budget admits them."""
    name: str = ""
    """What the plan and `--methods` call it. By default the method's name."""
    is_baseline: bool = False
    """Whether it is what one would use anyway, so that the others must beat it."""


class Method(Section):
    """The `dropout` section of a spec, and what it does in training.

    A subclass adds its own fields, and overrides `layer` or, to see more of a step, `attach` and
    `loss`. The rest is optional.
    """

    method: str = ""
    """The method's name. By default standard."""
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

    capturable: ClassVar[bool] = False
    """Whether a step draws only on the device and never waits for it, as a CUDA graph requires."""
    masks_each_example: ClassVar[bool] = True
    """False where a batch shares its masks, so that its copies would train alike."""
    scheduled: ClassVar[Mapping[str, str]] = {}
    """The names of what `schedule_values` gives, with their meanings. Epochs record their means."""
    dependents: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """For a field, the fields whose defaults follow it. A fork that changes it resets those."""
    overrides: ClassVar[tuple[str, ...]] = ()
    """The common fields that it sets otherwise. They don't carry over from or to other methods."""

    @classmethod
    def entrants(cls) -> list[Entrant]:
        """What `dropworks ask` tries of it. By default, several ratios."""
        return [Entrant([{"ratios": ratio} for ratio in TRIED_RATIOS])]

    def layer(self, site: "Site") -> "nn.Module":
        """The layer for a site, which takes and gives its features. By default, dropout."""
        from dropworks.nn import Dropout

        return Dropout(site.ratio)

    def attach(self, forward: "Forward") -> None:
        """Put layers at the network's sites, or raise `ExperimentError` with why it can't."""
        for site in forward.sites:
            forward.insert(site, self.layer(site))

    def loss(self, forward: "Forward") -> "Tensor":
        """The loss of the current batch, summed over its examples."""
        return forward.task_loss(forward())

    def schedule_values(self, forward: "Forward", steps: "Tensor", epoch: int) -> "list[Tensor]":
        """Each of `scheduled` at these steps of one epoch. Layers read `forward.scheduled`."""
        return []

    def mask_size(self, linear: "nn.Linear", examples: int) -> int:
        """The numbers in one sample's mask before this layer, for the estimate of memory."""
        return examples * linear.in_features

    @property
    def random_ratios(self) -> list[float]:
        """The ratios of the sites that ever draw a random mask."""
        return self.ratios

    @property
    def equivalent(self) -> str:
        """The method that it trains as with these settings, such as none at ratios of 0."""
        return self.method

    def resolve(self, model: ModelInfo, *, flip: bool, epochs: int, frozen: bool) -> None:
        """Fill in and check what depends on the rest of the spec."""
        self._resolve_backbone(model, frozen=frozen)
        self._default(ratios=list(model.ratios), views=flip)
        if len(self.ratios) == 1:
            self.ratios = self.ratios * len(model.ratios)
        if len(self.ratios) != (sites := len(model.ratios)):
            message = f"should be one number, or one for each of the model's {sites} dropout sites"
            refuse("dropout.ratios", self.ratios, message)
        self.views = self.views and model.has_views and self.samples > 1
        # Where only a trial pass tells which site is the last, any of them may draw masks.
        ratios = self.random_ratios if model.sites_are_in_order else self.ratios
        if self.samples > 1 and not (self.views or any(ratios)):
            message = (
                "would all be identical, since no dropout site draws a random mask: "
                "use 1, or a method and ratios that leave one random"
            )
            refuse("dropout.samples", self.samples, message, inert=True)

    def _resolve_backbone(self, model: ModelInfo, *, frozen: bool) -> None:
        if model.has_backbone_dropout and not frozen:
            self._default(backbone="auto")
            return
        if self.backbone:
            cause = "a frozen backbone is in evaluation mode"
            if not model.has_backbone_dropout:
                cause = "this model has no dropout but at its sites"
            message = f"has no effect, since {cause}: leave it out"
            refuse("dropout.backbone", self.backbone, message, inert=True)
        self.backbone = 0.0 if model.has_backbone_dropout else None
