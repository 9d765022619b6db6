"""Detects the format of a user's data set from its files, and calls that format's reader."""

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
"""The suffixes of a data set that is saved as a single file."""


def stem(name: str) -> str:
    """A file's name without a data set's suffix."""
    return next((name[: -len(s)] for s in _SUFFIXES if name.lower().endswith(s)), name)


def dataset_paths(data_dir: Path) -> dict[str, Path]:
    """The folders and files that may be data sets."""
    return {n: path for n, path in entries(data_dir).items() if path.is_dir() or stem(n) != n}


def paths_named(name: str, data_dir: Path) -> list[Path]:
    """The paths that a name could mean: an exact match, or else the name plus a suffix."""
    present = dataset_paths(data_dir)
    return [present[name]] if name in present else [present[n] for n in present if stem(n) == name]


def read_dataset(
    tree: Tree,
    progress: Progress,
    limits: Limits = UNLIMITED,
    loose_classes: Mapping[str, str] | None = None,
) -> Source:
    image_files = tree.ending(images.SUFFIXES)
    parquet_files, npz_files = tree.ending((".parquet",)), tree.ending((".npz",))
    # Images in two or more folders indicate class folders, even if a table of notes lies beside
    # them. With fewer, tables and arrays win: the images may just be a README's figures.
    if len({image.rpartition("/")[0] for image in image_files}) < 2:
        if parquet_files:
            from dropworks.data.formats.parquet import read_parquet

            return read_parquet(tree, parquet_files, limits, progress)
        if npz_files:
            files = _unpack_npz_files(tree, npz_files, limits, progress)
            return read_npz(tree.origin, files, limits, progress)
        if isinstance(tree, Archive) and tree.ending((".npy",)):
            return read_npz(tree.origin, [(None, tree)], limits, progress)
    if not image_files:
        raise DataError(
            f"{tree.origin} has no usable data: it should hold class folders of images, "
            "Parquet files or .npz files"
        )
    return read_folders(tree, image_files, loose_classes or {})


def unpacked(tree: Tree, progress: Progress) -> Tree:
    """The contents of the archive if a tree's only data is one archive, or else the tree itself."""
    archive_files = tree.ending(archives.SUFFIXES)
    if len(archive_files) != 1 or tree.ending((*images.SUFFIXES, ".parquet", ".npz")):
        return tree
    return _unpack(tree, archive_files[0], UNLIMITED, progress)


def _unpack_npz_files(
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
