"""The `optimizer` section of a spec."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from dropworks.models.catalog import ModelInfo
from dropworks.validation import NotBoolean, Section

LrScheduleKind = Literal["constant", "exponential", "cosine", "one_cycle"]


def _from_kind(value: Any) -> Any:
    return {"kind": value} if isinstance(value, str) else value


class LrScheduleSpec(Section):
    """How the learning rate moves over the run."""

    kind: LrScheduleKind = "constant"
    """The shape. Cosine and one_cycle end at zero; one_cycle first rises to `lr`."""
    gamma: Annotated[float, Field(gt=0, le=1), NotBoolean] | None = None
    """Exponential: the factor for each epoch. By default 0.95."""
    warmup: Annotated[float, Field(gt=0, lt=1), NotBoolean] | None = None
    """One_cycle: the share of the run spent rising. By default 0.25."""

    @property
    def follows_length(self) -> bool:
        """Whether the rate at a step depends on how long the whole run is."""
        return self.kind in ("cosine", "one_cycle")

    @model_validator(mode="after")
    def _resolve_for_kind(self) -> Self:
        if self.kind == "exponential":
            self._default(gamma=0.95)
        else:
            self._only_for("kind: exponential", "gamma")
        if self.kind == "one_cycle":
            self._default(warmup=0.25)
        else:
            self._only_for("kind: one_cycle", "warmup")
        return self


class OptimizerSpec(Section):
    """The optimizer. Its defaults follow the model."""

    name: Literal["adam", "adamw", "sgd"] = "adam"
    """By default adam; sgd for vgg16; adamw for pretrained weights."""
    lr: Annotated[float, Field(gt=0, le=1e30), NotBoolean] = 1e-3
    """The learning rate. By default 0.001, or 0.01 with sgd; less when fine-tuning."""
    last_lr_factor: Annotated[float, Field(gt=0, le=1e6), NotBoolean] = 1.0
    """The last layer's learning rate over `lr`. By default 1, and 10 when fine-tuning."""
    momentum: Annotated[float, Field(ge=0, lt=1), NotBoolean] = 0.9
    """SGD's momentum, or Adam's first beta."""
    weight_decay: Annotated[float, Field(ge=0, le=1e6), NotBoolean] = 0.0
    """By default 0; 0.01 with adamw; 0.0005 for vgg16."""
    lr_schedule: Annotated[
        LrScheduleSpec,
        BeforeValidator(_from_kind, json_schema_input_type=LrScheduleSpec | LrScheduleKind),
    ] = Field(default_factory=LrScheduleSpec)
    """A schedule, or just its kind. By default constant; exponential for vgg16."""

    def resolve(self, model: ModelInfo, *, pretrained: bool, frozen: bool) -> None:
        """Fill in what depends on the model."""
        self._default(name="adamw" if pretrained else model.optimizer)
        lr = 0.01 if self.name == "sgd" else model.adam_lr
        # When fine-tuning, the pretrained weights train at a tenth of the learning rate, and
        # `last_lr_factor` restores the full rate for the newly initialised last layer.
        reduction = 10.0 if pretrained and not frozen else 1.0
        self._default(
            lr=lr / reduction,
            last_lr_factor=reduction,
            weight_decay=0.01 if self.name == "adamw" else model.weight_decay,
            lr_schedule=LrScheduleSpec.parse({"kind": model.lr_schedule}),
        )
