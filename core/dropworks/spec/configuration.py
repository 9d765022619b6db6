"""Configurations: a base spec with some fields changed, and what makes two of them the same."""

import hashlib
import json
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args

from pydantic import ValidationError

from dropworks.nested import flattened, value_at
from dropworks.spec.base import Problem, Section, SpecError
from dropworks.spec.experiment import ExperimentSpec
from dropworks.spec.space import Params
from dropworks.words import shown, suggest

RUN_FIELDS = ("name", "tags", "priority", "training.seed")
"""What may differ between the runs of one configuration."""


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
    if params.get("dropout.method") == "none":
        # Views that were meant for the other methods' samples would make this no plain network.
        document["dropout"].pop("views", None)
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
    """Every field that a configuration fixes, by its path."""
    fields = flattened(spec.model_dump(mode="json"))
    return {path: value for path, value in fields.items() if path not in RUN_FIELDS}


def training_key(spec: ExperimentSpec) -> str:
    """Equal for two specs that train alike under one seed."""
    fields = training_fields(spec) | {"dropout.ratios": [*spec.dropout.random_ratios]}
    if spec.dropout.schedule is None and not any(spec.dropout.ratios):
        fields["dropout.method"] = "none"
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def lookup(spec: ExperimentSpec, path: str) -> Any:
    """The value at a path, as JSON data. None where it does not apply."""
    value: Any = spec
    for key in path.split("."):
        value = getattr(value, key, None)
    return value.model_dump(mode="json", exclude_none=True) if isinstance(value, Section) else value


def within(path: str, section: str) -> bool:
    return f"{path}.".startswith(f"{section}.")


def path_fault(path: str) -> str | None:
    """Why a sweep cannot vary this path, if it cannot."""
    if path in RUN_FIELDS:
        return "cannot vary between configurations: use the sweep's seeds, name, tags or priority"
    known = _paths(ExperimentSpec)
    if path in known:
        return None
    endings = [other for other in known if other.endswith(f".{path}")]
    return f"is not a field of an experiment: {suggest(path, endings or known)}"


def label(params: Params) -> str:
    """A short name for a configuration, such as `samples=8 ratios=[0.4, 0.3]`."""
    order = [*_paths(ExperimentSpec), "forked", "recipe"].index  # JSONB loses the order of keys
    params = {path: params[path] for path in sorted(params, key=order)}
    ends = [path.rpartition(".")[2] for path in params]
    names = [
        path if end == "name" or ends.count(end) > 1 else end
        for path, end in zip(params, ends, strict=True)
    ]
    return " ".join(map("{}={}".format, names, map(_written, params.values()))) or "base"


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
def _paths(section: type[Section], prefix: str = "") -> list[str]:
    paths = []
    for name, field in section.model_fields.items():
        paths.append(prefix + name)
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Section):
                paths += _paths(kind, f"{prefix}{name}.")
    return paths
