"""The data sets that a spec can name."""

from collections.abc import Collection
from pathlib import Path

from dropworks.data.catalog import BUILT_IN
from dropworks.data.formats.detection import dataset_paths, paths_named
from dropworks.data.sources import uploads
from dropworks.data.sources.built_in import BUILT_IN_FILES
from dropworks.messages import shown, suggest
from dropworks.schemas import DatasetEntry
from dropworks.storage import Storage
from dropworks.validation import Problem, SpecError


def datasets(data_dir: Path, storage: Storage | None) -> list[DatasetEntry]:
    """List by name only, so an entry of the data directory may turn out not to be a data set."""
    entries = [
        DatasetEntry(name=name, source="built_in", description=info.description)
        for name, info in BUILT_IN.items()
    ]
    for name, path in dataset_paths(data_dir).items():
        if name not in BUILT_IN and not any(
            each.matches_name(name) for each in BUILT_IN_FILES.values()
        ):
            entries.append(_in_directory(name, path))
    for name, file in sorted(uploads.stored(storage).items()) if storage else ():
        entries.append(uploads.entry(name, file))
    return entries


def entry(name: str, data_dir: Path, storage: Storage | None) -> DatasetEntry | None:
    """The data set that a name refers to, if any. A file's name may be given without its suffix."""
    listed = {each.name: each for each in datasets(data_dir, storage)}
    if name in listed:
        return listed[name]
    return next((_in_directory(name, path) for path in paths_named(name, data_dir)), None)


def check_exists(
    name: str, data_dir: Path, storage: Storage | None, plugins: Collection[str] = ()
) -> None:
    """Raise `SpecError` for a name that no data set has. Reads no data set."""
    if name not in BUILT_IN and not entry(name, data_dir, storage):
        message = missing(name, data_dir, storage, plugins)
        raise SpecError(Problem(field="dataset.name", value=shown(name), message=message))


def missing(
    name: str, data_dir: Path, storage: Storage | None, plugins: Collection[str] = ()
) -> str:
    """The message for a name that no data set has. It may suggest one of the plugins' names."""
    hint = suggest(name, [*plugins, *(each.name for each in datasets(data_dir, storage))])
    return f"there is no data set {name!r} in {data_dir} or the uploads: {hint}"


def _in_directory(name: str, path: Path) -> DatasetEntry:
    description = f"A {'folder' if path.is_dir() else 'file'} in the data directory"
    return DatasetEntry(name=name, source="directory", description=description)
