"""What is known of a plugin without running it: enough for the server to check a spec."""

import json
from dataclasses import asdict
from functools import cache
from typing import Annotated, Any, Literal, NoReturn

from pydantic import Field, JsonValue, StringConstraints, TypeAdapter, create_model

from dropworks.errors import ExperimentError
from dropworks.methods import Method
from dropworks.models.catalog import ModelInfo
from dropworks.validation import NotBoolean, Section, Text

Kind = Literal["model", "method", "dataset"]
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][\w.-]{0,99}$")]
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
MAX_PLUGINS = 200

_TYPES: dict[str, Any] = {
    "number": Annotated[float, NotBoolean],
    "integer": Annotated[int, NotBoolean],
    "boolean": bool,
    "string": str,
}
_BOUNDS = {"minimum": "ge", "maximum": "le", "exclusiveMinimum": "gt", "exclusiveMaximum": "lt"}


class Plugin(Section):
    """A model, a method or a data set that a user's file defines."""

    kind: Kind
    """What it adds."""
    name: Name
    """What specs call it."""
    file: Text | None = None
    """The name of its file. Null for a definition in a notebook."""
    sha256: Sha256 | None = None
    """The hash of that file. Runs of different hashes are different configurations."""
    description: Annotated[str, Field(max_length=200)] = ""
    """The first line of its docstring."""
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    """A model's defaults, or the JSON Schema of each field that a method adds."""

    def model_info(self, builder: Any = None) -> ModelInfo:
        described = {"description": self.description, "builder": builder or self.missing}
        return _MODEL_INFO.validate_python(self.settings | described)

    def method_fields(self) -> type[Method]:
        """A stand-in with the method's fields, which checks a spec but can't train."""
        return _stand_in(self.name, json.dumps(self.settings, sort_keys=True))

    def missing(self, *_: object) -> NoReturn:
        place = f"the plugin {self.file}" if self.file else "a notebook"
        raise ExperimentError(
            f"the {self.kind} {self.name} comes from {place}: import its code in this process "
            "first, or give `dropworks predict` its file with --plugin"
        )


_MODEL_INFO = TypeAdapter(ModelInfo)


def source_key(sha256: str) -> str:
    """Where in the storage a plugin's source is kept."""
    return f"plugins/{sha256}.py"


def model_settings(info: ModelInfo) -> dict[str, JsonValue]:
    found: dict[str, Any] = asdict(info) | {"ratios": list(info.ratios)}
    return {name: found[name] for name in found if name not in ("description", "builder")}


def method_settings(method: type[Method]) -> dict[str, JsonValue]:
    """A nested section is described by its default alone, and only the runner checks it."""
    schemas = method.model_json_schema()["properties"]
    kept = ("type", "enum", "description", *_BOUNDS)
    settings: dict[str, Any] = {}
    for name, field in method.model_fields.items():
        if name not in Method.model_fields or (name == "samples" and field.default != 1):
            settings[name] = {key: schemas[name][key] for key in kept if key in schemas[name]}
            if not field.is_required():
                default = field.get_default(call_default_factory=True)
                settings[name]["default"] = TypeAdapter(Any).dump_python(default, mode="json")
    return settings


@cache
def _stand_in(name: str, settings: str) -> type[Method]:
    fields: dict[str, Any] = {}
    for field, schema in json.loads(settings).items():
        kind = _TYPES.get(schema.get("type"), JsonValue)
        if "enum" in schema:
            kind = Literal[tuple(schema["enum"])]
        bounds = {bound: schema[key] for key, bound in _BOUNDS.items() if key in schema}
        default, description = schema.get("default", ...), schema.get("description")
        fields[field] = kind, Field(default, description=description, **bounds)
    return create_model(name, __base__=Method, **fields)
