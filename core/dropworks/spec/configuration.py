"""Configurations: a base spec with some fields changed, and what makes two of them the same."""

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
"""What may differ between the runs of one configuration."""
_HASH_DIGITS = 8


@dataclass(frozen=True)
class Configuration:
    params: Params
    """The changes that took effect."""
    spec: ExperimentSpec
    left_out: tuple[Problem, ...] = ()
    """Fields that would have had no effect here."""

    @property
    def key(self) -> str:
        return training_key(self.spec)


def configure(
    base: Mapping[str, Any], params: Params, defaults: Params | None = None
) -> Configuration:
    """Apply `params`, and leave out fields that have no effect beside the others.

    `defaults` go where neither the base nor the params have a value.
    """
    document = deepcopy(dict(base))
    for path in sorted(params, key=lambda path: path.count(".")):
        _holder(document, path)[path.rpartition(".")[2]] = deepcopy(params[path])
    for path, value in (defaults or {}).items():
        if value_at(document, path.split(".")) is None:
            _holder(document, path)[path.rpartition(".")[2]] = value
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
                del _holder(document, problem.field)[problem.field.rpartition(".")[2]]
            left_out += problems
    applied = {
        # A switch may resolve to false, as views do with one sample.
        path: lookup(spec, path) if isinstance(value, bool) else value
        for path, value in params.items()
        if not any(within(path, problem.field) for problem in left_out)
    }
    return Configuration(applied, spec, tuple(left_out))


def training_fields(spec: ExperimentSpec) -> Params:
    """Every field that a configuration fixes, by its path. A plugin counts by its file's hash."""
    fields = flattened(spec.model_dump(mode="json", exclude={"plugins"}))
    fields |= {f"plugins.{each.kind}": each.sha256 for each in spec.plugins if each.sha256}
    return {path: value for path, value in fields.items() if path not in RUN_FIELDS}


def training_key(spec: ExperimentSpec) -> str:
    """Equal for two specs that train alike under one seed."""
    fields = training_fields(spec)
    fields["dropout.method"] = spec.dropout.equivalent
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
    """Why a sweep cannot vary this path, if it cannot."""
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
    order = {path: place for place, path in enumerate(_paths(tuple(methods.built_in().values())))}
    paths = sorted(params, key=lambda path: (order.get(path, len(order)), path))
    ends = [path.rpartition(".")[2] for path in paths]
    parts = []
    for path, end in zip(paths, ends, strict=True):
        if within(path, "plugins"):
            parts.append(f"{end}@{str(params[path])[:_HASH_DIGITS]}")
        else:
            name = path if end == "name" or ends.count(end) > 1 else end
            parts.append(f"{name}={_written(params[path])}")
    return " ".join(parts) or "base"


def _written(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_written(part)}" for key, part in value.items()) + "}"
    return " ".join(value.split()) if isinstance(value, str) else shown(value)


def _holder(document: dict[str, Any], path: str) -> dict[str, Any]:
    """The mapping that holds a path's last key, made where it is missing."""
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
    """The path of every field that a sweep may vary, with those of all these methods."""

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
