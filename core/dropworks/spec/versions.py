"""Parsing a submitted spec with the plugins that a server has, whichever the spec itself lists.

The list decides which code runs, so it never comes from whoever submits.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dropworks.plugins.description import Plugin
from dropworks.spec.experiment import ExperimentSpec
from dropworks.spec.sweep import SweepSpec


def parse_experiment(document: Any, plugins: Iterable[Plugin]) -> ExperimentSpec:
    """The spec records those of the plugins that it names."""
    return ExperimentSpec.parse(_listing(document, plugins))


def parse_sweep(document: Any, plugins: Iterable[Plugin]) -> SweepSpec:
    """The base records each of the plugins that any configuration may name."""
    plugins = list(plugins)
    if isinstance(document, Mapping) and "base" in document:
        document = {**document, "base": _listing(document["base"], plugins)}
    sweep = SweepSpec.parse(document)
    written = sweep.model_dump(mode="json", include={"space", "baseline", "configurations"})
    words = {*_strings(written), *_strings(_listing(sweep.base, []))}
    sweep.base = _listing(sweep.base, [each for each in plugins if each.name in words])
    return sweep


def _listing(document: Any, plugins: Iterable[Plugin]) -> Any:
    """An experiment's document with these plugins in place of its own."""
    if not isinstance(document, Mapping):
        return document  # Parsing refuses it.
    rest = {key: value for key, value in document.items() if key != "plugins"}
    listed = [each.model_dump(mode="json") for each in plugins]
    return rest | {"plugins": listed} if listed else rest


def _strings(value: object) -> Iterator[str]:
    """Every text among the values of a document, at any depth."""
    if isinstance(value, str):
        yield value.strip()
    elif isinstance(value, Mapping | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(part)
