"""Data sets that users send, kept as uncompressed zips under `datasets/` in the storage."""

import tempfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dropworks.data import images
from dropworks.data.archives import Archive, Limits
from dropworks.data.cache import cache_folder
from dropworks.data.catalog import BUILT_IN
from dropworks.data.examples import reading
from dropworks.data.formats.own import named, read_own
from dropworks.data.progress import copy, silent
from dropworks.data.subsets import choose
from dropworks.data.trees import Folder
from dropworks.errors import DataError
from dropworks.spec.base import SpecError
from dropworks.spec.experiment import DatasetSpec
from dropworks.storage import Storage, StoredFile

LIMITS = Limits()
_FOLDER, _SUFFIX = "datasets/", ".v1.zip"
_storing = threading.Lock()


def stored(storage: Storage) -> dict[str, StoredFile]:
    """The uploads by name."""
    return {
        file.key.removeprefix(_FOLDER).removesuffix(_SUFFIX): file
        for file in storage.files(_FOLDER.rstrip("/"))
        if file.key.endswith(_SUFFIX)
    }


def check_name(storage: Storage, name: str, data_dir: Path | None = None) -> None:
    """Raise `DataError` for a name that can't be used, and `FileExistsError` for a taken one."""
    name = _spec(name).name
    if name in BUILT_IN:
        raise DataError(f"{name!r} is a built-in data set: choose another name")
    if storage.exists(_key(name)) or (data_dir and named(name, data_dir)):
        raise FileExistsError(f"there is already a data set {name!r}")


def store(
    storage: Storage,
    name: str,
    file: Path,
    *,
    limits: Limits = LIMITS,
    data_dir: Path | None = None,
) -> None:
    """Check and keep a zip, tar, .npz or Parquet file, whatever its suffix, or keep nothing.

    With `data_dir`, the names in that directory count as taken.
    """
    check_name(storage, name, data_dir)
    spec = _spec(name)
    with file.open("rb") as reader:
        archive = Archive.unpack(reader, spec.name, limits, silent)
    with archive.file:
        source = read_own(archive, silent, limits)
        for examples, rows in choose(source, spec).values():
            examples.fetch(rows[:1], silent)
            for row in rows[:1].tolist():
                images.to_square(examples.image(row), 8, source.channels, examples.where(row))
        archive.file.seek(0)
        with _storing, storage.create(_key(spec.name)) as writer:
            copy(archive.file, writer, silent, "Storing")
            check_name(storage, name)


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
    size = sum(tree.path(name).stat().st_size for name in names)
    limits.check(tree.origin, size=size, members=len(names))
    read_own(tree, silent, limits)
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
