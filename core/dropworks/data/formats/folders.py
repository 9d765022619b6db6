"""A folder for each class, with or without folders for the splits above them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

import numpy as np

from dropworks.data.examples import Examples, Integers, Role, Source
from dropworks.data.files.trees import Tree
from dropworks.data.formats.labels import Column, number_classes, role_in_name, words_in_name
from dropworks.data.images.decoding import check_file_size
from dropworks.data.spelling import intended_class
from dropworks.errors import DataError
from dropworks.messages import counted
from dropworks.records import LeftOut

_LAYOUT_HINT = "put them in a folder for each class, such as cat/1.jpg or train/cat/1.jpg"
_GENERIC_WORDS = {"set", "data", "dataset", "split", "images", "imgs"}
# Names of further splits that Dropworks doesn't use, and that must not be taken for classes.
_OTHER_SPLIT_WORDS = {"holdout", "heldout", "extra", "unlabeled", "unlabelled", "pred", "all"}
_NOT_CLASS_WORDS = _GENERIC_WORDS | {"unknown", "unlabeled", "unlabelled"}
_SYSTEM_FILES = ("/thumbs.db", "/desktop.ini")


class Files(Examples):
    def __init__(self, tree: Tree, names: list[str], labels: Integers) -> None:
        self._tree, self._names, self.labels = tree, names, labels

    def image(self, row: int) -> bytes:
        check_file_size(self.where(row), self._tree.size(self._names[row]))
        return self._tree.read(self._names[row])

    def where(self, row: int) -> str:
        return self._tree.where(self._names[row])

    def file(self, row: int) -> str:
        return self._names[row]


class _Directory:
    """The images at and below one folder, whose path is `prefix`."""

    def __init__(self, prefix: str, images: list[str]) -> None:
        self.prefix, self.images = prefix, images
        self.folders: dict[str, list[str]] = defaultdict(list)
        self.direct_images: list[str] = []
        for image in images:
            folder, slash, _ = image[len(prefix) :].partition("/")
            (self.folders[folder] if slash else self.direct_images).append(image)

    def enter(self, folder: str) -> "_Directory":
        return _Directory(f"{self.prefix}{folder}/", self.folders[folder])


def read_folders(tree: Tree, images: list[str], loose_classes: Mapping[str, str]) -> Source:
    """Read class folders. `loose_classes` maps the stem of an image outside them to its class."""
    top = _Directory("", images)
    # Descend through folders that merely wrap the data set.
    while len(top.folders) == 1 and (inner := top.enter(*top.folders)).folders:
        top = inner
    if len(top.folders) < 2:
        raise DataError(f"{tree.origin} has images of fewer than two classes: {_LAYOUT_HINT}")
    split_folders = _splits(tree, top) or {"train": top}
    train_classes = split_folders["train"].folders.keys() if "train" in split_folders else set()
    labelled: dict[Role, dict[str, str]] = {}
    left_out: dict[str, str] = {}
    class_folders: set[str] = set()
    for role, directory in split_folders.items():
        labelled[role] = {}
        for name, each in directory.folders.items():
            folder = f"{directory.prefix}{name}/"
            if _is_nested_copy(tree, directory, name):
                left_out[folder] = "a copy of the folders beside it"
            elif (
                train_classes
                and name not in train_classes
                and _holds_unlabelled(directory, name, set(train_classes))
            ):
                left_out[folder] = "no labels, as train has no class of this name"
            else:
                labelled[role] |= dict.fromkeys(each, name)
                class_folders.add(folder)
        for image in directory.direct_images if loose_classes else []:
            if name := loose_classes.get(PurePosixPath(image).stem, ""):
                labelled[role][image] = name
    classes, labels = number_classes(
        [Column(tree.origin, np.array(list(each.values()), str)) for each in labelled.values()]
    )
    splits: dict[Role, Examples] = {
        role: Files(tree, list(each), numbers)
        for (role, each), numbers in zip(labelled.items(), labels, strict=True)
    }
    used = {image for each in labelled.values() for image in each}
    skipped = [
        *_unused_images([image for image in images if image not in used], top, left_out),
        *_other_files(sorted(set(tree.names).difference(images)), class_folders),
    ]
    return Source(tree.origin, classes, splits, left_out=skipped)


def _splits(tree: Tree, top: _Directory) -> dict[Role, _Directory] | None:
    """The folder of each split, or None if the top folders are classes.

    A split's name alone doesn't decide this, because `train` can also be a class of vehicles.
    """
    split_like = [(role, top.enter(name)) for name in top.folders if (role := role_in_name(name))]
    others = [name for name in top.folders if not role_in_name(name)]
    splits = dict(split_like)
    has_both = "train" in splits and len(splits) > 1
    if not any(directory.folders for _, directory in split_like):
        if others:
            return None
        raise DataError(
            f"{tree.where(split_like[0][1].prefix)} has images without classes: {_LAYOUT_HINT}"
        )
    # Unless two folders form a pair such as `seg_train` and `seg_test`, a word like "test" may just
    # be part of a class's name, as in `test_tube`. So look for other folders that could be classes.
    possible_classes = (
        [] if _has_split_pair(top) else [name for name in others if _may_be_class(top, name)]
    )
    if len(possible_classes) > 1:
        return None
    if possible_classes or len(splits) < len(split_like) or (others and not has_both):
        raise DataError(
            f"{tree.where(top.prefix)} has the folders {', '.join(list(top.folders)[:8])}: "
            "they should be all classes, or one each of train, val and test"
        )
    for role, directory in split_like:
        # Unzipping `train.zip` often gives `train/train/`.
        if len(directory.folders) == 1 and role_in_name(*directory.folders) == role:
            splits[role] = directory.enter(*directory.folders)
    return splits


def _has_split_pair(top: _Directory) -> bool:
    """Whether the train folder and another split's folder are named alike but for the split.

    Generic words such as "set" and "images" are ignored in the comparison.
    """
    roles: dict[frozenset[str], set[Role]] = defaultdict(set)
    for name in top.folders:
        if role := role_in_name(name):
            other_words = frozenset(w for w in words_in_name(name) if not role_in_name(w))
            roles[other_words - _GENERIC_WORDS].add(role)
    return any("train" in each and len(each) > 1 for each in roles.values())


def _may_be_class(top: _Directory, name: str) -> bool:
    """Whether a folder could be a class: it has subfolders, and no name such as `holdout`."""
    return bool(top.enter(name).folders) and _OTHER_SPLIT_WORDS.isdisjoint(words_in_name(name))


def _is_nested_copy(tree: Tree, directory: _Directory, name: str) -> bool:
    """Whether a folder repeats those beside it, as after unpacking an archive into itself."""
    inner = directory.enter(name)
    repeated = sorted(inner.folders.keys() & directory.folders.keys() - {name})
    has_only_shared = not inner.direct_images and len(repeated) == len(inner.folders)
    if len(repeated) < (1 if has_only_shared else 2):
        return False
    # Equal names alone can be a coincidence, when both the classes and their subfolders are
    # numbered. A real copy also has the same subfolders one level further down.
    if any(
        inner.enter(folder).folders.keys() != directory.enter(folder).folders.keys()
        for folder in repeated
    ):
        return False
    sizes = {image[len(directory.prefix) :]: tree.size(image) for image in directory.images}
    if all(sizes.get(image[len(inner.prefix) :]) == tree.size(image) for image in inner.images):
        return True
    raise DataError(
        f"{tree.where(inner.prefix)} has folders named as the classes beside it, such as "
        f"{repeated[0]!r}, with other files: merge or remove it, or rename them if it is a class"
    )


def _holds_unlabelled(directory: _Directory, name: str, train_classes: set[str]) -> bool:
    """Whether a folder that train lacks holds unlabelled images, like `test/images/`.

    It does if its name is generic or it is the split's only folder, unless the name looks like a
    misspelt class.
    """
    words = words_in_name(name)
    is_generic = bool(words) and all(w in _NOT_CLASS_WORDS or role_in_name(w) for w in words)
    is_misspelt = intended_class(name, train_classes, train_classes)
    return (is_generic or len(directory.folders) == 1) and not is_misspelt


def _unused_images(
    images: list[str], top: _Directory, reasons: dict[str, str]
) -> Iterator[LeftOut]:
    """Report unused images, grouped by the left-out folder or the outer folder that holds them."""

    def folder_of(image: str) -> str:
        if known := next((folder for folder in reasons if image.startswith(folder)), None):
            return known
        depth = min(image.count("/"), top.prefix.count("/") + 1)
        return "".join(f"{part}/" for part in image.split("/")[:depth])

    for folder, count in Counter(map(folder_of, images)).items():
        reason = reasons.get(folder, "in no class's folder of a split")
        yield LeftOut(name=f"{counted(count, 'image')} in {folder or './'}", reason=reason)


def _other_files(names: list[str], class_folders: set[str]) -> Iterator[LeftOut]:
    """Report the files in class folders that are not images, grouped by their suffix."""
    by_suffix: dict[str, list[str]] = defaultdict(list)
    for name in names:
        path = PurePosixPath(name)
        in_class = any(f"{parent}/" in class_folders for parent in path.parents)
        if in_class and not name.lower().endswith(_SYSTEM_FILES):
            by_suffix[path.suffix.lower()].append(name)
    for first, *more in by_suffix.values():
        name = f"{first} and {len(more):,} more with its suffix" if more else first
        yield LeftOut(name=name, reason="not an image's suffix")
