"""From a data set's name to its files."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from dropworks.data.examples import Source
from dropworks.data.formats.cifar import CIFAR10
from dropworks.data.formats.digits import find_digits, read_digits
from dropworks.data.progress import Progress
from dropworks.data.trees import Folder
from dropworks.errors import DataError
from dropworks.storage import Storage


class Found(NamedTuple):
    stamp: str
    read: Callable[[Progress], Source]


def locate(name: str, data_dir: Path, storage: Storage | None, progress: Progress) -> Found:
    if name == "digits":
        tree = find_digits()
        return Found(tree.stamp, lambda _: read_digits(tree))
    if name == "cifar10":
        tree = Folder.of(data_dir / "cifar-10-batches-bin", CIFAR10[0].files)
        return Found(tree.stamp, lambda _: CIFAR10[0].read(tree, CIFAR10[0].files))
    raise DataError(f"there is no data set {name!r} in {data_dir}")
