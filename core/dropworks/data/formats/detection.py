"""Tells from its files how a user's data set is saved."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from dropworks.data import images
from dropworks.data.examples import Role, Source
from dropworks.data.files import archives
from dropworks.data.files.archives import Archive
from dropworks.data.files.errors import reading
from dropworks.data.files.limits import UNLIMITED, Limits
from dropworks.data.files.trees import Tree, entries
from dropworks.data.formats.folders import read_folders
from dropworks.data.formats.labels import file_roles
from dropworks.data.formats.npz import read_npz
from dropworks.data.progress import Progress
from dropworks.errors import DataError

_SUFFIXES = (".parquet", ".npz", *archives.SUFFIXES)
"""Of a data set in one file."""


def stem(name: str) -> str:
    """A file's name without a data set's suffix."""
    return next((name[: -len(s)] for s in _SUFFIXES if name.lower().endswith(s)), name)


def dataset_paths(data_dir: Path) -> dict[str, Path]:
    """The folders and files that may be data sets."""
    return {n: path for n, path in entries(data_dir).items() if path.is_dir() or stem(n) != n}


def named(name: str, data_dir: Path) -> list[Path]:
    """The entry of this name or, without one, the files that add a suffix to it."""
    present = dataset_paths(data_dir)
    return [present[name]] if name in present else [present[n] for n in present if stem(n) == name]


def read_dataset(
    tree: Tree,
    progress: Progress,
    limits: Limits = UNLIMITED,
    loose_classes: Mapping[str, str] | None = None,
) -> Source:
    pictures = tree.ending(images.SUFFIXES)
    tables, bundles = tree.ending((".parquet",)), tree.ending((".npz",))
    # A README's figure may lie beside the tables, and a table of notes beside the images.
    if len({picture.rpartition("/")[0] for picture in pictures}) < 2:
        if tables:
            from dropworks.data.formats.parquet import read_parquet

            return read_parquet(tree, tables, limits, progress)
        if bundles:
            files = _bundles(tree, bundles, limits, progress)
            return read_npz(tree.origin, files, limits, progress)
        if isinstance(tree, Archive) and tree.ending((".npy",)):
            return read_npz(tree.origin, [(None, tree)], limits, progress)
    if not pictures:
        raise DataError(
            f"{tree.origin} has no usable data: it should hold class folders of images, "
            "Parquet files or .npz files"
        )
    return read_folders(tree, pictures, loose_classes or {})


def unpacked(tree: Tree, progress: Progress) -> Tree:
    """What is in the archive, where a tree's only data is one archive."""
    packed = tree.ending(archives.SUFFIXES)
    if len(packed) != 1 or tree.ending((*images.SUFFIXES, ".parquet", ".npz")):
        return tree
    return _unpack(tree, packed[0], UNLIMITED, progress)


def _bundles(
    tree: Tree, names: list[str], limits: Limits, progress: Progress
) -> Iterator[tuple[Role | None, Archive]]:
    if len(names) > 3:
        raise DataError(
            f"{tree.origin} has {len(names)} .npz files: use one, or one for each split"
        )
    for name, role in zip(names, file_roles(names), strict=True):
        yield role, _unpack(tree, name, limits, progress)


def _unpack(tree: Tree, name: str, limits: Limits, progress: Progress) -> Archive:
    with reading(tree.where(name)), tree.open(name) as file:
        return Archive.unpack(file, tree.where(name), limits, progress)
