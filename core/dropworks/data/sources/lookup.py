"""From a data set's name to its files."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from dropworks.data.cache import local_copy
from dropworks.data.examples import Source
from dropworks.data.files.archives import StoredArchive
from dropworks.data.files.trees import Folder
from dropworks.data.formats.detection import paths_named, read_dataset, unpacked
from dropworks.data.formats.standard.digits import find_digits, read_digits
from dropworks.data.progress import Progress
from dropworks.data.sources import uploads
from dropworks.data.sources.built_in import BUILT_IN_FILES
from dropworks.data.sources.listing import missing
from dropworks.errors import DataError
from dropworks.storage import Storage


class Located(NamedTuple):
    stamp: str
    """A cache key that changes whenever the files do.

    It comes from paths, sizes and times, so it needs no reading, but it can differ between nodes.
    """
    read: Callable[[], Source]


def locate(name: str, data_dir: Path, storage: Storage | None, progress: Progress) -> Located:
    """Find a data set's files by its name, downloading a built-in one that is missing."""
    if name == "digits":
        tree = find_digits()
        return Located(tree.stamp, lambda: read_digits(tree))
    if name in BUILT_IN_FILES:
        tree = BUILT_IN_FILES[name].find(name, data_dir, progress)
        return Located(tree.stamp, lambda: BUILT_IN_FILES[name].read(tree, progress))
    paths = paths_named(name, data_dir)
    upload = uploads.stored(storage).get(name) if storage else None
    places = [*map(str, paths), *(["an upload"] if upload else [])]
    if len(places) > 1:
        raise DataError(f"{name!r} could be {' or '.join(places)}: rename or remove one")
    if storage and upload:

        def read() -> Source:
            archive = StoredArchive(local_copy(storage, upload.key, progress), name)
            return read_dataset(archive, progress)

        return Located(uploads.stamp(storage, upload), read)
    if not paths:
        raise DataError(missing(name, data_dir, storage))
    tree = Folder.scan(paths[0], progress)
    for built_in, definition in BUILT_IN_FILES.items():
        if definition.matches_name(name) and definition.is_complete(tree):
            raise DataError(f"{tree.origin} holds a built-in data set: name it {built_in!r}")
    return Located(tree.stamp, lambda: read_dataset(unpacked(tree, progress), progress))
