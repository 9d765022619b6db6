"""Reading YAML and JSON into plain data, within limits."""

import io
import json
import math
import re
import warnings
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, NoReturn

from ruamel.yaml import YAML, events
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from dropworks.messages import shown
from dropworks.validation import Problem, SpecError

MAX_BYTES = 128 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000
"""The most values in a document, counted with every YAML alias expanded."""

_TOO_DEEP = f"nests deeper than the limit of {MAX_DEPTH} levels"
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class _Constructor(SafeConstructor):
    """YAML 1.2 has no dates, so `name: 2027-01-02` is text."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def read(path: Path) -> Any:
    with path.open("rb") as file:
        return parse(file.read(MAX_BYTES + 1), is_json=path.suffix.lower() == ".json")


def parse(content: bytes, *, is_json: bool = False) -> Any:
    """Plain data that JSON can hold, or a `SpecError` that says where the document is wrong."""
    if len(content) > MAX_BYTES:
        _fail("", f"is larger than the limit of {MAX_BYTES // 1024} KiB")
    try:
        document = (
            json.loads(content, object_pairs_hook=_mapping_without_duplicates)
            if is_json
            else _yaml(content)
        )
    except SpecError:
        raise
    except RecursionError:
        _fail("", _TOO_DEEP)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cause = ", ".join(filter(None, [error.context, error.problem]))
        _fail("", f"is not valid YAML: {cause}, at line {mark.line + 1} column {mark.column + 1}")
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError) as error:
        language = "JSON" if is_json else "YAML"
        _fail("", f"is not valid {language} in UTF-8: {' '.join(str(error).split())}")
    return _as_json_data(document, (), count(1))


def dump(document: Any) -> str:
    """Plain data as YAML that `parse` reads back, with its keys in their order."""
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.dump(document, text)
    return text.getvalue()


def _yaml(content: bytes) -> Any:
    # The YAML scanner takes time quadratic in the nesting depth, so a first pass checks the depth
    # event by event and stops as soon as the limit is passed.
    depth = 0
    for event in YAML(typ="safe", pure=True).parse(content):
        depth += isinstance(event, events.CollectionStartEvent)
        depth -= isinstance(event, events.CollectionEndEvent)
        if depth > MAX_DEPTH:
            _fail("", _TOO_DEEP)
    loader = YAML(typ="safe", pure=True)
    loader.Constructor = _Constructor
    with warnings.catch_warnings(action="ignore"):
        return loader.load(content)


def _mapping_without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            _fail(shown(key).strip('"'), "is given twice: keep one", value)
        mapping[key] = value
    return mapping


def _as_json_data(value: Any, path: tuple[str, ...], counter: Iterator[int]) -> Any:
    field = ".".join(path)
    if len(path) > MAX_DEPTH:
        _fail("", _TOO_DEEP)
    if next(counter) > MAX_VALUES:
        _fail("", f"holds more than the limit of {MAX_VALUES:,} values, with its aliases expanded")
    match value:
        case dict():
            keys = [_as_json_data(str(key), path, counter) for key in value]
            items = zip(keys, value.values(), strict=True)
            return {key: _as_json_data(item, (*path, key), counter) for key, item in items}
        case list():
            return [_as_json_data(item, (*path, str(at)), counter) for at, item in enumerate(value)]
        case float() if not math.isfinite(value):
            _fail(field, "should be a finite number", value)
        case int() if abs(value) > 2**63:
            _fail(field, "is too large a number")
        case str() if _UNSTORABLE.search(value):
            _fail(field, "should be text without NUL or unpaired surrogates", value)
        case str() | int() | float() | None:
            return value
    return _fail(field, "should be text, a number, a list or a mapping")


def _fail(field: str, message: str, value: object = None) -> NoReturn:
    got = None if value is None else shown(value)
    raise SpecError(Problem(field=field, value=got, message=message)) from None
