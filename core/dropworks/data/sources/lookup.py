"""From a data set's name to its files."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from dropworks.data.cache import local_copy
from dropworks.data.examples import Source
from dropworks.data.files.archives import StoredArchive
from dropworks.data.files.trees import Folder
from dropworks.data.formats.detection import named, read_dataset, unpacked
from dropworks.data.formats.standard.digits import find_digits, read_digits
from dropworks.data.progress import Progress
from dropworks.data.sources import uploads
from dropworks.data.sources.built_in import SAVED
from dropworks.data.sources.listing import missing
from dropworks.errors import DataError
from dropworks.storage import Storage


class Found(NamedTuple):
    stamp: str
    """Changes whenever the files do. It costs no reading, and differs from node to node."""
    read: Callable[[], Source]


def locate(name: str, data_dir: Path, storage: Storage | None, progress: Progress) -> Found:
    """Downloads a built-in data set that is not there yet."""
    if name == "digits":
        tree = find_digits()
        return Found(tree.stamp, lambda: read_digits(tree))
    if name in SAVED:
        tree = SAVED[name].find(name, data_dir, progress)
        return Found(tree.stamp, lambda: SAVED[name].read(tree, progress))
    paths = named(name, data_dir)
    upload = uploads.stored(storage).get(name) if storage else None
    places = [*map(str, paths), *(["an upload"] if upload else [])]
    if len(places) > 1:
        raise DataError(f"{name!r} could be {' or '.join(places)}: rename or remove one")
    if storage and upload:

        def read() -> Source:
            archive = StoredArchive(local_copy(storage, upload.key, progress), name)
            return read_dataset(archive, progress)

        return Found(uploads.stamp(storage, upload), read)
    if not paths:
        raise DataError(missing(name, data_dir, storage))
    tree = Folder.scan(paths[0], progress)
    for built_in, saved in SAVED.items():
        if saved.claims(name) and saved.is_whole(tree):
            raise DataError(f"{tree.origin} holds a built-in data set: name it {built_in!r}")
    return Found(tree.stamp, lambda: read_dataset(unpacked(tree, progress), progress))
