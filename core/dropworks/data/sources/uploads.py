"""Data sets that users send, kept as uncompressed zips under `datasets/` in the storage."""

import tempfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from dropworks.data import duplicates, images
from dropworks.data.cache import Cache, cache_folder
from dropworks.data.catalog import BUILT_IN
from dropworks.data.examples import Source
from dropworks.data.files.archives import Archive
from dropworks.data.files.errors import reading
from dropworks.data.files.limits import Limits
from dropworks.data.files.streams import copy
from dropworks.data.files.trees import Folder
from dropworks.data.formats.detection import paths_named, read_dataset
from dropworks.data.progress import silent
from dropworks.data.summary import all_alike, default_summary, is_quick_to_survey
from dropworks.data.survey import survey, survey_key
from dropworks.errors import DataError, StorageError
from dropworks.schemas import Dataset, DatasetEntry
from dropworks.spec.experiment import DatasetSpec
from dropworks.storage import Storage, StoredFile
from dropworks.validation import SpecError

LIMITS = Limits()
_FOLDER, _SUFFIX = "datasets/", ".v1.zip"
_store_lock = threading.Lock()


def stored(storage: Storage) -> dict[str, StoredFile]:
    """The uploads by name."""
    return {
        file.key.removeprefix(_FOLDER).removesuffix(_SUFFIX): file
        for file in storage.files(_FOLDER.rstrip("/"))
        if file.key.endswith(_SUFFIX)
    }


def entry(name: str, upload: StoredFile) -> DatasetEntry:
    day = datetime.fromtimestamp(upload.modified, UTC).date()
    description = f"{upload.size / 2**20:,.1f} MiB, uploaded on {day}"
    return DatasetEntry(name=name, source="upload", description=description)


def stamp(storage: Storage, upload: StoredFile) -> str:
    return repr((storage.location, upload))


def check_name(storage: Storage, name: str, data_dir: Path | None = None) -> None:
    """Raise `DataError` for a name that can't be used, and `FileExistsError` for a taken one."""
    name = _spec(name).name
    if name in BUILT_IN:
        raise DataError(f"{name!r} is a built-in data set: choose another name")
    if storage.exists(_key(name)) or (data_dir and paths_named(name, data_dir)):
        raise FileExistsError(f"there is already a data set {name!r}")


def store(
    storage: Storage,
    name: str,
    file: Path,
    *,
    limits: Limits = LIMITS,
    data_dir: Path | None = None,
) -> Dataset:
    """Validate and store a zip, tar, .npz or Parquet file. On any error, nothing is stored.

    The format is detected from the contents, not the suffix. With `data_dir`, the names in that
    directory count as taken.
    """
    check_name(storage, name, data_dir)
    name = _spec(name).name
    with file.open("rb") as reader:
        archive = Archive.unpack(reader, name, limits, silent)
    with archive.file:
        source = read_dataset(archive, silent, limits)
        surveyed = survey(source, silent) if is_quick_to_survey(source) else None
        if surveyed:
            surveyed.check(source)
        summary, warning = default_summary(name, source, surveyed), None
        _check_variety(source)
        copies = duplicates.find(source, silent) if surveyed else None
        try:
            summary = default_summary(name, source, surveyed, copies)
        except DataError as refusal:  # Other settings can use the data, so it is stored.
            warning = str(refusal)
        archive.file.seek(0)
        with _store_lock, storage.create(_key(name)) as writer:
            copy(archive.file, writer, silent, "Storing")
            check_name(storage, name)
    upload = stored(storage)[name]
    if surveyed and copies:
        # The upload is already stored, and the survey can be repeated later, so failing to cache
        # the survey is not an error.
        with suppress(StorageError):
            cache, stamped = Cache(storage, name, silent), stamp(storage, upload)
            cache.remember(survey_key(stamped), surveyed.model_dump_json)
            cache.remember(duplicates.duplicates_key(stamped), copies.model_dump_json)
    return Dataset(
        **dict(entry(name, upload)), data=summary, decoded=bool(surveyed), warning=warning
    )


def _check_variety(source: Source) -> None:
    """Refuse a train split whose images are all identical. Stops at the first that differs."""
    saved = source.splits["train"].scan(source.labelled("train"), silent)
    _, first = next(saved)
    if len(source.labelled("train")) > 1 and all(image == first for _, image in saved):
        raise all_alike(source.origin)


def remove(storage: Storage, name: str) -> None:
    """Delete an upload with its decoded copies, or raise `FileNotFoundError`."""
    name = _spec(name).name
    if not storage.exists(_key(name)):
        raise FileNotFoundError(f"there is no uploaded data set {name!r}")
    storage.delete(_key(name))
    storage.delete(cache_folder(name))


@contextmanager
def pack(path: Path, *, limits: Limits = LIMITS) -> Iterator[Path]:
    """A file for `store`: the file itself, or a temporary zip of a folder's data files."""
    with reading(path):
        size = path.stat().st_size
    if not path.is_dir():
        limits.check(str(path), size=size)
        yield path
        return
    tree = Folder.scan(path, silent)
    names = tree.ending((*images.SUFFIXES, ".parquet", ".npz"))
    size = sum(map(tree.size, names))
    limits.check(tree.origin, size=size, members=len(names))
    read_dataset(tree, silent, limits)
    with tempfile.TemporaryDirectory() as folder:
        packed = Path(folder, "dataset.zip")
        with reading(path), zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive:
            for name in names:
                archive.write(tree.path(name), name)
        yield packed


def _spec(name: str) -> DatasetSpec:
    try:
        return DatasetSpec.parse({"name": name})
    except SpecError as error:
        raise DataError(str(error)) from None


def _key(name: str) -> str:
    return f"{_FOLDER}{name}{_SUFFIX}"
