"""Configurations: a base spec with some fields changed, and the key that identifies each."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args

from pydantic import ValidationError

from dropworks import methods
from dropworks.messages import shown, suggest
from dropworks.methods import Method
from dropworks.nested import flattened, value_at
from dropworks.plugins.registry import Plugins
from dropworks.spec.experiment import ExperimentSpec
from dropworks.spec.space import Params
from dropworks.validation import Problem, Section, SpecError

RUN_FIELDS = ("name", "tags", "priority", "training.seed")
"""The fields that may differ between the runs of one configuration."""
HASH_DIGITS = 8


@dataclass(frozen=True)
class Configuration:
    params: Params
    """The changes that took effect."""
    spec: ExperimentSpec
    left_out: tuple[Problem, ...] = ()
    """Fields that were removed because they have no effect in this configuration."""

    @property
    def key(self) -> str:
        return training_key(self.spec)


def configure(
    base: Mapping[str, Any], params: Params, defaults: Params | None = None
) -> Configuration:
    """Apply `params` to the base, and remove fields that the other settings make ineffective.

    `defaults` fill the paths for which neither the base nor the params have a value.
    """
    document = deepcopy(dict(base))
    for path in sorted(params, key=lambda path: path.count(".")):
        _parent_mapping(document, path)[path.rpartition(".")[2]] = deepcopy(params[path])
    for path, value in (defaults or {}).items():
        if value_at(document, path.split(".")) is None:
            _parent_mapping(document, path)[path.rpartition(".")[2]] = value
    if method := methods.built_in().get(str(params.get("dropout.method"))):
        for name in method.overrides:
            if f"dropout.{name}" not in params:
                document["dropout"].pop(name, None)
    left_out: list[Problem] = []
    while True:
        try:
            spec = ExperimentSpec.model_validate(document)
            break
        except ValidationError as failure:
            errors = failure.errors()
            problems = [Problem.from_pydantic(error) for error in errors]
            if not all(error.get("ctx", {}).get("inert") for error in errors):
                raise SpecError(*problems) from None
            for problem in problems:
                del _parent_mapping(document, problem.field)[problem.field.rpartition(".")[2]]
            left_out += problems
    applied = {
        # Report a boolean as it was resolved, which can differ from what was asked for:
        # `dropout.views: true` becomes false when there is only one sample.
        path: lookup(spec, path) if isinstance(value, bool) else value
        for path, value in params.items()
        if not any(within(path, problem.field) for problem in left_out)
    }
    return Configuration(applied, spec, tuple(left_out))


def training_fields(spec: ExperimentSpec) -> Params:
    """Every field that a configuration fixes, by its path. A plugin appears as its file's hash."""
    fields = flattened(spec.model_dump(mode="json", exclude={"plugins"}))
    fields |= {f"plugins.{each.kind}": each.sha256 for each in spec.plugins if each.sha256}
    return {path: value for path, value in fields.items() if path not in RUN_FIELDS}


def training_key(spec: ExperimentSpec) -> str:
    """A hash that is equal for two specs that train identically when given the same seed."""
    fields = training_fields(spec)
    fields["dropout.method"] = spec.dropout.equivalent
    if not spec.plugin("model"):
        fields["dropout.ratios"] = [*spec.dropout.random_ratios]
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def lookup(spec: ExperimentSpec, path: str) -> Any:
    """The value at a path, as JSON data. None where it does not apply."""
    value: Any = spec
    for key in path.split("."):
        value = getattr(value, key, None)
    return value.model_dump(mode="json", exclude_none=True) if isinstance(value, Section) else value


def within(path: str, section: str) -> bool:
    return f"{path}.".startswith(f"{section}.")


def path_fault(path: str, plugins: Plugins) -> str | None:
    """The reason why a sweep cannot vary this path, or None if it can."""
    if path in RUN_FIELDS:
        return "cannot vary between configurations: use the sweep's seeds, name, tags or priority"
    known = _paths(tuple(plugins.methods().values()))
    if path in known:
        return None
    endings = [other for other in known if other.endswith(f".{path}")]
    return f"is not a field of an experiment: {suggest(path, endings or known)}"


def label(params: Params) -> str:
    """A short name for a configuration, such as `samples=8 ratios=[0.4, 0.3]`."""
    # PostgreSQL does not keep the order of keys, so they are put in the order of the spec.
    order = {
        path: position for position, path in enumerate(_paths(tuple(methods.built_in().values())))
    }
    paths = sorted(params, key=lambda path: (order.get(path, len(order)), path))
    last_keys = [path.rpartition(".")[2] for path in paths]
    parts = []
    for path, last_key in zip(paths, last_keys, strict=True):
        if within(path, "plugins"):
            parts.append(f"{last_key}@{str(params[path])[:HASH_DIGITS]}")
        else:
            is_unclear = last_key in ("name", "kind") or last_keys.count(last_key) > 1
            name = path if is_unclear else last_key
            parts.append(f"{name}={_format_value(params[path])}")
    return " ".join(parts) or "base"


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_format_value(part)}" for key, part in value.items()) + "}"
    return " ".join(value.split()) if isinstance(value, str) else shown(value)


def _parent_mapping(document: dict[str, Any], path: str) -> dict[str, Any]:
    """The mapping that holds a path's last key. Missing mappings on the way are created."""
    keys = path.split(".")[:-1]
    for depth, key in enumerate(keys, 1):
        if document.get(key) is None:
            document[key] = {}
        if not isinstance(document[key], dict):
            field, message = ".".join(keys[:depth]), f"should be a mapping, to hold {path}"
            raise SpecError(Problem(field=field, value=shown(document[key]), message=message))
        document = document[key]
    return document


@cache
def _paths(known_methods: tuple[type[Method], ...]) -> list[str]:
    """The path of every field that a sweep may vary, including the fields of these methods."""

    def below(section: type[Section], prefix: str) -> Iterator[str]:
        for name, field in section.model_fields.items():
            yield prefix + name
            kinds = (field.annotation, *get_args(field.annotation))
            for kind in known_methods if field.annotation is Method else kinds:
                if isinstance(kind, type) and issubclass(kind, Section):
                    yield from below(kind, f"{prefix}{name}.")

    return [
        path for path in dict.fromkeys(below(ExperimentSpec, "")) if not within(path, "plugins")
    ]
