"""The base of every spec section: unknown keys are refused, and errors say what would work."""

from typing import Annotated, Any, NoReturn, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    StringConstraints,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from dropworks.messages import shown, suggest


class Problem(BaseModel):
    """One thing that is wrong with a request."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    field: str
    """The field's dotted path. Empty for the document as a whole."""
    value: str | None = None
    """The value that it got, as JSON text."""
    message: str
    """What would work."""

    def __str__(self) -> str:
        got = "" if self.value is None else f" (got {self.value})"
        return f"{self.field or 'spec'}: {self.message}{got}"

    @classmethod
    def from_pydantic(cls, error: ErrorDetails) -> Self:
        path, value = list(error["loc"]), error["input"]
        message = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
        if error["type"] == "refused":
            path, value = [*path, error["ctx"]["field"]], error["ctx"]["value"]
        elif error["type"] == "missing":
            value, message = None, "is required"
        elif error["type"] == "model_type":
            message = "should be a mapping of keys to values"
        elif error["type"] == "string_type" and isinstance(value, int | float):
            message = "should be text: put it in quotes"
        field = ".".join(str(part) for part in path if part != "")
        return cls(field=field, value=None if value is None else shown(value), message=message)


class SpecError(ValueError):
    def __init__(self, *problems: Problem) -> None:
        super().__init__("; ".join(map(str, problems)))
        self.problems = list(problems)


def refuse(field: str, value: object, message: str, *, inert: bool = False) -> NoReturn:
    """Fail a validator, blaming `field`, a dotted path below the part being validated.

    An `inert` field is wrong only because it would have no effect, so a sweep may leave it out.
    """
    context = {"field": field, "value": value, "message": message, "inert": inert}
    raise PydanticCustomError("refused", "{message}", context)


def percentage(number: float) -> str:
    """A percentage in the form that specs store: without an exponent or trailing zeros."""
    return f"{number:.10f}".rstrip("0").rstrip(".") + "%"


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _one_line(text: str) -> str:
    if any(ord(character) < 32 or 127 <= ord(character) < 160 for character in text):
        raise ValueError("should be one line of text, without control characters")
    return text


NotBoolean = BeforeValidator(_not_boolean)
Text = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=200),
    AfterValidator(_one_line),
]


class Section(BaseModel):
    """A mapping in a spec. A key that is null counts as left out."""

    model_config = ConfigDict(
        extra="forbid",
        allow_inf_nan=False,
        revalidate_instances="always",
        use_attribute_docstrings=True,
        json_schema_serialization_defaults_required=True,
    )

    @classmethod
    def parse(cls, document: object) -> Self:
        """Check a document and fill in its defaults, or raise `SpecError`."""
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            raise SpecError(*map(Problem.from_pydantic, error.errors())) from None

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for key, value in data.items():
            if key not in cls.model_fields:
                name = shown(key).strip('"')
                refuse(name, value, f"is not a known key: {suggest(name, cls.model_fields)}")
        return {key: value for key, value in data.items() if value is not None}

    def _default(self, **values: object) -> None:
        """Give these fields their defaults, unless the user set them."""
        for name, value in values.items():
            if name not in self.model_fields_set or getattr(self, name) is None:
                setattr(self, name, value)

    def _only_for(self, condition: str, *names: str) -> None:
        """Refuse fields that were given although `condition`, on which they depend, is false."""
        for name in names:
            if (value := getattr(self, name)) is not None:
                refuse(name, value, f"applies only with {condition}: leave it out", inert=True)
