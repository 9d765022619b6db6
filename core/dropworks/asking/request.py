"""What the user asks for, beside the data."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue

from dropworks.spec.duration import Duration
from dropworks.spec.experiment import ObjectiveName
from dropworks.spec.sweep import placed
from dropworks.validation import NotBoolean, Section, Text

DEFAULT_BUDGET = "10m"
_OWN_OPTIONS = {
    "base.dataset.name": "DATA",
    "base.model.name": "--model",
    "objective": "--objective",
    "budget": "--budget",
}


def _names(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else value


def _on_validation(value: Any) -> Any:
    return f"val_{value.removeprefix('val_')}" if isinstance(value, str) else value


def _in_the_sweep(changes: dict[str, JsonValue]) -> dict[str, JsonValue]:
    for path in changes:
        if option := _OWN_OPTIONS.get(placed(path)):
            raise ValueError(f"can't set {path}, which the plan depends on: give it as {option}")
    return {placed(path): value for path, value in changes.items()}


_Changes = Annotated[dict[str, JsonValue], AfterValidator(_in_the_sweep)]


class Request(Section):
    """The planner chooses whatever is left out."""

    model: Text | None = None
    """A model's name."""
    methods: Annotated[list[Text], Field(min_length=1), BeforeValidator(_names)] | None = None
    """The challengers. The baselines always take part."""
    objective: Annotated[ObjectiveName, BeforeValidator(_on_validation)] | None = None
    """A metric's name, with or without `val_`."""
    budget: Duration = Field(default=DEFAULT_BUDGET, validate_default=True)
    """The time until the answer, from the start of the command."""
    margin: Annotated[float, Field(gt=0), NotBoolean] | None = None
    """The largest difference that doesn't matter, in the objective's units."""
    changes: _Changes = Field(default_factory=dict)
    """Fields of the sweep or its experiments by their dotted paths. They win over the planner's."""
