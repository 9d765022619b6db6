"""Adding, listing and removing files of plugins. A source stays in the storage for good."""

import hashlib

from sqlalchemy import Connection, delete, insert, select

from dropworks.data.sources import listing
from dropworks.messages import suggest
from dropworks.plugins.description import MAX_PLUGINS, Plugin, source_key
from dropworks.schemas import PluginEntry, PluginFile
from dropworks_service.database.engine import now
from dropworks_service.database.tables import PluginRow
from dropworks_service.errors import Conflict, NotFound, TooLarge
from dropworks_service.plugins import descriptions
from dropworks_service.service import Service

MAX_SOURCE_BYTES = 2**20


def listed(connection: Connection) -> list[PluginEntry]:
    rows = connection.execute(select(PluginRow.plugin, PluginRow.added_at))
    found = [PluginEntry.parse(plugin | {"added_at": added_at}) for plugin, added_at in rows]
    return sorted(found, key=lambda entry: (entry.file, entry.kind, entry.name))


def added(service: Service) -> list[Plugin]:
    """The versions that a new experiment or sweep gets."""
    with service.database.read() as connection:
        return [entry.plugin() for entry in listed(connection)]


def add(service: Service, file: str, upload: PluginFile) -> list[PluginEntry]:
    """Replace what the file of this name defined before."""
    source = upload.source.encode()
    if len(source) > MAX_SOURCE_BYTES:
        advice = "move data into the data directory, and libraries into installed packages"
        raise TooLarge(f"{file} is past the limit of {MAX_SOURCE_BYTES:,} bytes: {advice}.")
    sha256 = hashlib.sha256(source).hexdigest()
    plugins = [each.model_copy(update={"file": file, "sha256": sha256}) for each in upload.plugins]
    descriptions.check(plugins)
    _check_dataset_names(service, plugins)
    with service.database.read() as connection:
        _check_beside_others(connection, file, plugins)
    # The source comes first, so that no spec can name a version that runners won't find.
    service.storage.write(source_key(sha256), source)
    with service.database.write() as connection:
        _check_beside_others(connection, file, plugins)
        connection.execute(delete(PluginRow).where(PluginRow.file == file))
        rows = [
            {"kind": each.kind, "name": each.name, "plugin": each.model_dump(mode="json")}
            for each in plugins
        ]
        connection.execute(insert(PluginRow).values(file=file, sha256=sha256, added_at=now()), rows)
        return [entry for entry in listed(connection) if entry.file == file]


def remove(connection: Connection, file: str) -> None:
    """New specs can't name its plugins any more. What was submitted keeps its versions."""
    if connection.execute(delete(PluginRow).where(PluginRow.file == file)).rowcount:
        return
    entries = listed(connection)
    if holder := next((entry.file for entry in entries if entry.name == file), None):
        raise NotFound(
            f"{file} comes from {holder}: remove that file, or edit it and add it again."
        )
    files = {entry.file for entry in entries if entry.file}
    hint = suggest(file, files) if files else "none has been added"
    raise NotFound(f"There is no plugin file {file!r}: {hint}")


def _check_dataset_names(service: Service, plugins: list[Plugin]) -> None:
    """A plugin's name wins, so it would change what other people's specs train on."""
    for name in (plugin.name for plugin in plugins if plugin.kind == "dataset"):
        if listing.entry(name, service.settings.data_dir, service.storage):
            raise Conflict(f"There is already a data set {name!r}: give yours another name.")


def _check_beside_others(connection: Connection, file: str, plugins: list[Plugin]) -> None:
    others = {(each.kind, each.name): each.file for each in listed(connection) if each.file != file}
    for plugin in plugins:
        if holder := others.get((plugin.kind, plugin.name)):
            raise Conflict(
                f"The {plugin.kind} {plugin.name!r} already comes from {holder}: give yours "
                f"another name, or first run `dropworks plugins remove {holder}`."
            )
    if len(others) + len(plugins) > MAX_PLUGINS:
        raise Conflict(f"A server holds up to {MAX_PLUGINS} plugins: remove a file first.")
