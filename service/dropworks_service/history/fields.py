"""The fields that a filter or an order may name, read off the API's and the specs' models."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from enum import StrEnum
from functools import cache, lru_cache
from typing import Any, Self

from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode

from dropworks.schemas import Experiment, Sweep
from dropworks.spec import ExperimentSpec
from dropworks.spec.space import Dimension
from dropworks.spec.sweep import SweepSpec
from dropworks_service.database.tables import SweepRow, WorkRow

Schema = dict[str, Any]


class Kind(StrEnum):
    """The types of values, as messages name them. A field of several sorts them in this order."""

    NUMBER = "a number"
    PERCENTAGE = "a percentage such as '1%'"
    TEXT = "text in quotes"
    BOOLEAN = "true or false"
    TIME = "an ISO date or time in quotes, such as '2027-01-31' or '2027-01-31T09:00+01:00'"


_KINDS = {"integer": Kind.NUMBER, "number": Kind.NUMBER, "boolean": Kind.BOOLEAN}
ANY_KIND = Kind.NUMBER, Kind.TEXT, Kind.BOOLEAN
_ANY_KEY = "*"
_EXPORTED_WHOLE = (
    "environment.versions",
    "verdict.recommended.params",
    *(f"spec.{name}" for name in ("plugins", "base", "space", "configurations", "baseline")),
)


@dataclass(frozen=True)
class Field:
    keys: tuple[str | int, ...]
    """A column's name, then the way into its document."""
    kinds: tuple[Kind, ...]
    """What it holds, or what its items hold. Empty for a section."""
    choices: tuple[str, ...] = ()
    is_list: bool = False

    def below(self, key: str | int) -> Self:
        return replace(self, keys=(*self.keys, key), is_list=False)


@dataclass(frozen=True)
class Fields:
    """The fields of a table."""

    table: type[WorkRow]
    added: frozenset[str] = frozenset()
    """The names that plugins' methods add to the `dropout` section."""

    @property
    def by_path(self) -> dict[str, Field]:
        return _by_path(self)

    def find(self, path: str) -> Field | None:
        """The field at a dotted path. A list's item is `ratios[0]` or `ratios.0`."""
        known, path = self.by_path, re.sub(r"\[(\d+)\]", r".\1", path)
        if path in known:
            return known[path]
        parent, _, last = path.rpartition(".")
        if parent in known and known[parent].is_list and last.isdigit():
            return known[parent].below(int(last)) if len(last) < 6 else None
        if entry := known.get(f"{parent}.{_ANY_KEY}"):
            return replace(entry, keys=(*entry.keys[:-1], last))
        return None

    def advice(self, path: str) -> str:
        """What was probably meant by a path that is no field. Often its start was left out."""
        endings: dict[str, str] = {}
        for known in sorted(self.by_path, key=lambda known: known.count(".")):
            parts = known.split(".")
            for start in range(len(parts)):
                endings.setdefault(".".join(parts[start:]), known)
        if nearest := get_close_matches(path.lower()[:100], endings, n=1):
            return f"did you mean {endings[nearest[0]]!r}?"
        return f"start with one of {', '.join(each for each in self.by_path if '.' not in each)}"

    def columns(self) -> dict[str, tuple[str | int, ...]]:
        """The keys of the fields that an export has as columns, by their paths."""
        return {
            path: field.keys
            for path, field in self.by_path.items()
            if path in _EXPORTED_WHOLE
            or (field.kinds and path != "tags" and not path.startswith(_EXPORTED_WHOLE))
        }


@lru_cache(maxsize=8)
def _by_path(fields: Fields) -> dict[str, Field]:
    is_sweeps = fields.table is SweepRow
    added = [Field(("dropout", name), ANY_KIND) for name in sorted(fields.added)]
    shown = _read(Sweep if is_sweeps else Experiment)
    stored = set(fields.table.__table__.c.keys()) - {"phase"}  # the API shows two columns as one
    found = [field for field in shown if field.keys[0] in stored]
    found += _read(SweepSpec if is_sweeps else ExperimentSpec, "spec")
    if is_sweeps:  # its spec holds experiments' fields as they were written, by paths with dots
        dimension = _read(Dimension)
        for field in (*_read(ExperimentSpec, mode="validation"), *added):
            path = _path(field)
            found += [
                replace(field, keys=("spec", "base", *field.keys)),
                replace(field, keys=("spec", "baseline", path)),
                Field(("spec", "space", path), ()),
                *(replace(each, keys=("spec", "space", path, *each.keys)) for each in dimension),
            ]
    else:
        found += (replace(field, keys=("spec", *field.keys)) for field in added)
    known = {_path(field): field for field in found}
    return known | {"tags": known["spec.tags"]}


def _path(field: Field) -> str:
    return ".".join(map(str, field.keys))


@cache
def _read(
    model: type[BaseModel], *keys: str, mode: JsonSchemaMode = "serialization"
) -> list[Field]:
    root = model.model_json_schema(mode=mode)

    def options(schema: Schema) -> list[Schema]:
        if "$ref" in schema:
            return options(root["$defs"][schema["$ref"].rpartition("/")[2]])
        return [each for option in schema.get("anyOf", []) for each in options(option)] or [schema]

    def below(section: Schema, keys: tuple[str, ...]) -> Iterator[Field]:
        members = section.get("properties", {})
        if section.get("additionalProperties") == {"type": "string"}:
            members = {_ANY_KEY: section["additionalProperties"]}
        for key, member in members.items():
            found = options(member)
            lists = [each for each in found if each.get("type") == "array"]
            items = [options(each.get("items") or each["prefixItems"][0]) for each in lists]
            values = items[0] if items else found
            choices = tuple(choice for each in values for choice in each.get("enum", []))
            yield Field((*keys, key), _kinds(values), choices, is_list=bool(lists))
            for each in found:
                yield from below(each, (*keys, key))

    return list(below(root, keys))


def _kinds(options: list[Schema]) -> tuple[Kind, ...]:
    if options == [{}]:
        return ANY_KIND
    found = {_KINDS.get(option["type"]) for option in options}
    for option in options:
        if option.get("format") == "date-time":
            found.add(Kind.TIME)
        elif option["type"] == "string":  # where a number would do too, free text is a percentage
            is_share = Kind.NUMBER in found and "enum" not in option
            found.add(Kind.PERCENTAGE if is_share else Kind.TEXT)
    return tuple(kind for kind in Kind if kind in found)
