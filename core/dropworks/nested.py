"""Reading and changing nested mappings, such as specs, by their dotted paths."""

from collections.abc import Iterable, Mapping
from typing import Any


def value_at(document: Any, keys: Iterable[object]) -> Any:
    """The value that a sequence of keys leads to, or None if a key along the path is missing."""
    for key in keys:
        document = document.get(key) if isinstance(document, Mapping) else None
    return document


def flattened(document: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Every leaf value other than None, by its dotted path."""
    leaves: dict[str, Any] = {}
    for key, value in document.items():
        if isinstance(value, Mapping):
            leaves |= flattened(value, f"{prefix}{key}.")
        elif value is not None:
            leaves[prefix + key] = value
    return leaves


def with_value(document: Any, path: str, value: Any) -> dict[str, Any]:
    """A copy of the document with `value` at a dotted path. A key may itself contain dots."""
    mapping = dict(document) if isinstance(document, Mapping) else {}
    key = next((key for key in mapping if f"{path}.".startswith(f"{key}.")), path.split(".")[0])
    rest = path[len(key) + 1 :]
    return mapping | {key: with_value(mapping.get(key), rest, value) if rest else value}


def merged(document: Any, changes: Any) -> Any:
    """A recursive merge of two mappings, in which the values of `changes` win."""
    if not (isinstance(document, Mapping) and isinstance(changes, Mapping)):
        return changes
    return {**document, **{key: merged(document.get(key), new) for key, new in changes.items()}}
