"""The definitions that this process has run, and which of them a spec's name stands for."""

from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import JsonValue

from dropworks import methods
from dropworks.data.catalog import BUILT_IN as BUILT_IN_DATASETS
from dropworks.errors import ExperimentError
from dropworks.methods import Method
from dropworks.models import catalog
from dropworks.models.catalog import ModelInfo
from dropworks.plugins.description import Kind, Plugin


@dataclass(eq=False)
class Definition:
    """What a decorator registered."""

    kind: Kind
    name: str
    implementation: Any
    """A model's builder, a subclass of `Method`, or the function that gives a data set."""
    description: str
    settings: Callable[[], dict[str, JsonValue]]
    """Called only when it is needed, since it builds a model to find its sites."""
    path: str
    """The file of its code, as tracebacks name it."""
    file: str | None
    sha256: str | None

    @cached_property
    def plugin(self) -> Plugin:
        names = ("kind", "name", "description", "file", "sha256")
        described = {name: getattr(self, name) for name in names}
        return Plugin.parse(described | {"settings": self.settings()})


Definitions = dict[tuple[Kind, str], Definition]

_imported: Definitions = {}
"""From the user's own imports and notebook cells. A later definition replaces an earlier one."""
by_hash: dict[str, Definitions] = {}
"""From files that were loaded from their source. All versions stay, and none has its name alone."""
_target: ContextVar[Definitions] = ContextVar("target", default=_imported)


def register(definition: Definition) -> None:
    check_name(definition.kind, definition.name)
    _target.get()[definition.kind, definition.name] = definition


def check_name(kind: Kind, name: str) -> None:
    taken: dict[Kind, Container[str]] = {
        "model": catalog.models(),
        "method": methods.built_in(),
        "dataset": BUILT_IN_DATASETS,
    }
    if name in taken[kind]:
        raise ExperimentError(f"the {kind} {name!r} is built in: give yours another name")


@contextmanager
def collecting() -> Iterator[Definitions]:
    """Gather what the block defines, apart from what this process knows by name."""
    found: Definitions = {}
    token = _target.set(found)
    try:
        yield found
    finally:
        _target.reset(token)


class Plugins:
    """What a spec can name: the built-ins, the plugins that it records, and this process's own."""

    def __init__(self, recorded: Iterable[Plugin] = (), *, with_code: bool = True) -> None:
        """Without `with_code`, the recorded descriptions count whatever this process has run."""
        self._with_code = with_code
        self._recorded = {(each.kind, each.name): each for each in recorded}

    def definition(self, kind: Kind, name: str) -> Definition | None:
        """The code of the version that the spec records, or else what this process imported."""
        recorded = self._recorded.get((kind, name))
        if recorded and not self._with_code:
            return None
        return by_hash.get((recorded and recorded.sha256) or "", _imported).get((kind, name))

    def find(self, kind: Kind, name: str) -> Plugin | None:
        """The description of the code that would run."""
        definition = self.definition(kind, name)
        return definition.plugin if definition else self._recorded.get((kind, name))

    def names(self, kind: Kind) -> list[str]:
        return [name for each, name in {**_imported, **self._recorded} if each == kind]

    def methods(self) -> dict[str, type[Method]]:
        found = dict(methods.built_in())
        for name in self.names("method"):
            definition = self.definition("method", name)
            found.setdefault(
                name,
                definition.implementation
                if definition
                else self._recorded["method", name].method_fields(),
            )
        return found

    def model_info(self, name: str) -> ModelInfo:
        """Raises `KeyError` for a name that no model has."""
        if (plugin := self.find("model", name)) is None:
            return catalog.model_info(name)
        definition = self.definition("model", name)
        return plugin.model_info(definition and definition.implementation)

    def dataset(self, name: str) -> Callable[[], object]:
        """The function that gives a plugin's Datasets."""
        definition = self.definition("dataset", name)
        return definition.implementation if definition else self._recorded["dataset", name].missing

    def paths(self) -> list[str]:
        """The files of the recorded plugins' code. Raises `ExperimentError` if any is not here."""
        return [
            (self.definition(*key) or plugin.missing()).path
            for key, plugin in self._recorded.items()
        ]
