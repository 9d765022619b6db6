"""Checking what a client says that a file defines, since every later submission relies on it."""

from collections import Counter

from pydantic import ValidationError

from dropworks.errors import ExperimentError
from dropworks.messages import shown
from dropworks.plugins.description import Plugin
from dropworks.plugins.registry import check_name
from dropworks.spec import ExperimentSpec, Problem, SpecError, documents
from dropworks.spec.versions import parse_experiment

MAX_DESCRIPTION_BYTES = 16 * 1024
"""Each spec holds the descriptions that it uses, and has to stay within its own limit."""


def check(plugins: list[Plugin]) -> None:
    """Raise `SpecError` for each description that a spec could not use."""
    counts = Counter((plugin.kind, plugin.name) for plugin in plugins)
    problems = [
        Problem(field=f"plugins.{index}", value=shown(plugin.name), message=fault)
        for index, plugin in enumerate(plugins)
        if (fault := "is listed twice" if counts[plugin.kind, plugin.name] > 1 else _fault(plugin))
    ]
    if problems:
        raise SpecError(*problems)


def _fault(plugin: Plugin) -> str | None:
    content = plugin.model_dump_json().encode()
    if len(content) > MAX_DESCRIPTION_BYTES:
        limit = MAX_DESCRIPTION_BYTES // 1024
        return f"has a description past the limit of {limit} KiB: give it fewer or smaller defaults"
    try:
        check_name(plugin.kind, plugin.name)
        documents.parse(content, is_json=True)
        _try_out(plugin)
    except ExperimentError as error:
        return str(error)
    except ValidationError as error:
        cause = "; ".join(str(Problem.from_pydantic(each)) for each in error.errors())
        return f"has settings that a spec can't use: {cause}"
    except Exception as error:  # Pydantic refuses a bad field with exceptions of many types.
        return f"has settings that a spec can't use: {error}"
    return None


def _try_out(plugin: Plugin) -> None:
    if plugin.kind == "method":
        plugin.method_fields()
    elif plugin.kind == "model":
        document = {"dataset": {"name": "digits"}, "model": {"name": plugin.name}}
        # A spec takes the model's defaults on trust, so only a second parse checks them.
        ExperimentSpec.parse(parse_experiment(document, [plugin]).model_dump(mode="json"))
