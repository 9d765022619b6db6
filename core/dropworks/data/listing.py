"""The data sets that a spec can name."""

from datetime import UTC, datetime
from pathlib import Path

from dropworks.data import uploads
from dropworks.data.built_in import SAVED
from dropworks.data.catalog import BUILT_IN
from dropworks.data.formats.own import named, own_entries
from dropworks.resources import DatasetEntry
from dropworks.spec.base import Problem, SpecError
from dropworks.storage import Storage
from dropworks.words import shown, suggest


def datasets(data_dir: Path, storage: Storage | None) -> list[DatasetEntry]:
    """Reads no data set, so an entry of the data directory may turn out to hold none."""
    found = [
        DatasetEntry(name=name, source="built_in", description=info.description)
        for name, info in BUILT_IN.items()
    ]
    for name, path in own_entries(data_dir).items():
        if name not in BUILT_IN and not any(each.claims(name) for each in SAVED.values()):
            description = f"A {'folder' if path.is_dir() else 'file'} in the data directory"
            found.append(DatasetEntry(name=name, source="directory", description=description))
    for name, file in sorted(uploads.stored(storage).items()) if storage else ():
        day = datetime.fromtimestamp(file.modified, UTC).date()
        description = f"{file.size / 2**20:,.1f} MiB, uploaded on {day}"
        found.append(DatasetEntry(name=name, source="upload", description=description))
    return found


def check_exists(name: str, data_dir: Path, storage: Storage | None) -> None:
    """Raise `SpecError` for a name that no data set has. Reads no data set."""
    if name in BUILT_IN or named(name, data_dir) or (storage and name in uploads.stored(storage)):
        return
    hint = suggest(name, (entry.name for entry in datasets(data_dir, storage)))
    message = f"there is no data set {name!r} in {data_dir} or the uploads: {hint}"
    raise SpecError(Problem(field="dataset.name", value=shown(name), message=message))
