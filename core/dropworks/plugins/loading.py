"""Running a plugin's source: in the user's process to describe it, and on runners to train."""

import hashlib
import linecache
import sys
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from dropworks.errors import ExperimentError
from dropworks.plugins import registry
from dropworks.plugins.description import Plugin, source_key
from dropworks.plugins.process_state import restored_settings
from dropworks.plugins.tracebacks import blaming

if TYPE_CHECKING:
    from dropworks.storage import Storage


def load_source(source: bytes, file: str) -> list[Plugin]:
    """Run a file once, as a module of its own, and describe what it defines.

    Its definitions are known by its hash alone, so that two versions can be in one process.
    """
    sha256 = hashlib.sha256(source).hexdigest()
    if sha256 not in registry.by_hash:
        registry.by_hash[sha256] = _run(source, file, sha256)
    return [definition.plugin for definition in registry.by_hash[sha256].values()]


def load_file(path: Path | str) -> list[Plugin]:
    return load_source(Path(path).read_bytes(), Path(path).name)


def import_file(path: Path | str) -> None:
    """As an import of the file would, let its definitions stand in for other versions too."""
    for plugin in load_file(path):
        registry.register(registry.by_hash[plugin.sha256 or ""][plugin.kind, plugin.name])


def load_stored(storage: "Storage", plugins: list[Plugin]) -> None:
    """Load the versions that a spec records from the storage, unless this process has them."""
    for plugin in plugins:
        if plugin.sha256 is None or plugin.sha256 in registry.by_hash:
            continue
        try:
            source = storage.read(key := source_key(plugin.sha256))
        except FileNotFoundError:
            source = b""
        if hashlib.sha256(source).hexdigest() != plugin.sha256:
            raise ExperimentError(
                f"{key}, the source of {plugin.file}, is missing or damaged in the storage: "
                "add that version of the file again"
            )
        load_source(source, plugin.file or key)


def _run(source: bytes, file: str, sha256: str) -> registry.Definitions:
    module = ModuleType(f"dropworks_plugin_{sha256[:12]}")
    # The path names no real file, so tracebacks take their lines from `linecache`.
    path = module.__file__ = f"plugin-{sha256[:12]}/{file}"
    sys.modules[module.__name__] = module
    # A runner runs a file once, so a setting that stayed would reach other people's experiments.
    with blaming([path]), restored_settings(), registry.collecting() as found:
        text = decode_source(source)
        linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
        exec(compile(text, path, "exec", dont_inherit=True), vars(module))
    if not found:
        raise ExperimentError(
            f"{file} defines nothing: mark a definition with @dropworks.model, @dropworks.method "
            "or @dropworks.dataset"
        )
    for definition in found.values():
        definition.file, definition.sha256 = file, sha256
    return found
