"""The `dropout` section of a spec, which is validated by the class of the method it names."""

from functools import cache
from typing import Any

from pydantic import ConfigDict, Field, GetJsonSchemaHandler, create_model
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import core_schema

from dropworks import methods
from dropworks.messages import suggest
from dropworks.methods import Method
from dropworks.plugins.registry import Plugins
from dropworks.validation import refuse


def parse_dropout(section: object, plugins: Plugins) -> Method:
    """Validate the section with its method's class. Call this only inside a pydantic validator."""
    document = section.model_dump() if isinstance(section, Method) else section
    if not isinstance(document, dict):
        return Method.model_validate(document)
    known, name = plugins.methods(), document.get("method") or methods.DEFAULT
    if not isinstance(name, str) or name not in known:
        refuse("method", name, f"is not a known method: {suggest(str(name), known)}")
    for key, value in document.items():
        owners = [other for other, method in known.items() if key in method.model_fields]
        if owners and name not in owners and value is not None:
            message = f"applies only with method: {' or '.join(owners)}: leave it out"
            refuse(key, value, message, inert=True)
    given = {key: value for key, value in document.items() if value is not None}
    return known[name].model_validate(given | {"method": name})


class DropoutSchema:
    """An annotation that shows the fields of all built-in methods in the spec's JSON Schema."""

    @classmethod
    def __get_pydantic_json_schema__(cls, _: Any, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        # pydantic would inline a bare model schema here. Wrapping it gives the model a named
        # definition that the JSON Schema refers to.
        return handler(core_schema.with_default_schema(_all_fields().__pydantic_core_schema__))


@cache
def _all_fields() -> type[Method]:
    names = list(methods.built_in())
    described = f"{', '.join(names)}, or a plugin's method."
    fields: dict[str, Any] = {
        "method": (str, Field(methods.DEFAULT, description=described, examples=names))
    }
    for name, method in methods.built_in().items():
        for key, field in method.model_fields.items():
            if key not in Method.model_fields:
                description = f"With method: {name}. {field.description}"
                fields[key] = (
                    field.rebuild_annotation() | None,
                    Field(None, description=description),
                )

    class Open(Method):
        model_config = ConfigDict(json_schema_extra={"additionalProperties": True})

    return create_model("DropoutSpec", __base__=Open, __doc__="The method under study.", **fields)
