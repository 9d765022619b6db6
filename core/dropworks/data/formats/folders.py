"""A folder for each class, with or without folders for the splits above them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

import numpy as np

from dropworks.data.examples import Examples, Integers, Role, Source
from dropworks.data.files.trees import Tree
from dropworks.data.formats.labels import Column, number_classes, role_in, words
from dropworks.data.images.decoding import check_file_size
from dropworks.data.spelling import meant
from dropworks.errors import DataError
from dropworks.messages import counted
from dropworks.records import LeftOut

_LAYOUT = "put them in a folder for each class, such as cat/1.jpg or train/cat/1.jpg"
_FILLERS = {"set", "data", "dataset", "split", "images", "imgs"}
_SPARE_SPLITS = {"holdout", "heldout", "extra", "unlabeled", "unlabelled", "pred", "all"}
_NO_CLASS = _FILLERS | {"unknown", "unlabeled", "unlabelled"}
_THUMBNAILS = ("/thumbs.db", "/desktop.ini")


class Files(Examples):
    def __init__(self, tree: Tree, names: list[str], labels: Integers) -> None:
        self._tree, self._names, self.labels = tree, names, labels

    def image(self, row: int) -> bytes:
        check_file_size(self.where(row), self._tree.size(self._names[row]))
        return self._tree.read(self._names[row])

    def where(self, row: int) -> str:
        return self._tree.where(self._names[row])


class _Level:
    """The images at and below one folder, whose path is `prefix`."""

    def __init__(self, prefix: str, images: list[str]) -> None:
        self.prefix, self.images = prefix, images
        self.folders: dict[str, list[str]] = defaultdict(list)
        self.loose: list[str] = []
        for image in images:
            folder, slash, _ = image[len(prefix) :].partition("/")
            (self.folders[folder] if slash else self.loose).append(image)

    def enter(self, folder: str) -> "_Level":
        return _Level(f"{self.prefix}{folder}/", self.folders[folder])


def read_folders(tree: Tree, images: list[str], loose_classes: Mapping[str, str]) -> Source:
    """`loose_classes` labels, by its stem, an image that lies in no class's folder."""
    top = _Level("", images)
    while len(top.folders) == 1 and (inner := top.enter(*top.folders)).folders:
        top = inner
    if len(top.folders) < 2:
        raise DataError(f"{tree.origin} has images of fewer than two classes: {_LAYOUT}")
    levels = _splits(tree, top) or {"train": top}
    trained = levels["train"].folders.keys() if "train" in levels else set()
    labelled: dict[Role, dict[str, str]] = {}
    left_out: dict[str, str] = {}
    class_folders: set[str] = set()
    for role, level in levels.items():
        labelled[role] = {}
        for name, each in level.folders.items():
            folder = f"{level.prefix}{name}/"
            if _is_nested_copy(tree, level, name):
                left_out[folder] = "a copy of the folders beside it"
            elif trained and name not in trained and _holds_unlabelled(level, name, set(trained)):
                left_out[folder] = "no labels, as train has no class of this name"
            else:
                labelled[role] |= dict.fromkeys(each, name)
                class_folders.add(folder)
        for image in level.loose if loose_classes else []:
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
    passed_over = [
        *_unused_images([image for image in images if image not in used], top, left_out),
        *_other_files(sorted(set(tree.names).difference(images)), class_folders),
    ]
    return Source(tree.origin, classes, splits, left_out=passed_over)


def _splits(tree: Tree, top: _Level) -> dict[Role, _Level] | None:
    """None where the folders are classes, of which one may well be called `train`."""
    named = [(role, top.enter(name)) for name in top.folders if (role := role_in(name))]
    others = [name for name in top.folders if not role_in(name)]
    splits = dict(named)
    has_both = "train" in splits and len(splits) > 1
    if not any(level.folders for _, level in named):
        if others:
            return None
        raise DataError(f"{tree.where(named[0][1].prefix)} has images without classes: {_LAYOUT}")
    # Without a pair such as `seg_train` and `seg_test`, a split's word may be in a class's name.
    peers = [] if _has_pair(top) else [name for name in others if _may_be_class(top, name)]
    if len(peers) > 1:
        return None
    if peers or len(splits) < len(named) or (others and not has_both):
        raise DataError(
            f"{tree.where(top.prefix)} has the folders {', '.join(list(top.folders)[:8])}: "
            "they should be all classes, or one each of train, val and test"
        )
    for role, level in named:
        # Unzipping `train.zip` often gives `train/train/`.
        if len(level.folders) == 1 and role_in(*level.folders) == role:
            splits[role] = level.enter(*level.folders)
    return splits


def _has_pair(top: _Level) -> bool:
    """Whether the names of train and of another split differ in little but that word."""
    roles: dict[frozenset[str], set[Role]] = defaultdict(set)
    for name in top.folders:
        if role := role_in(name):
            roles[frozenset(w for w in words(name) if not role_in(w)) - _FILLERS].add(role)
    return any("train" in each and len(each) > 1 for each in roles.values())


def _may_be_class(top: _Level, name: str) -> bool:
    """Whether a folder is laid out as those with a split's word are, and named like no split."""
    return bool(top.enter(name).folders) and _SPARE_SPLITS.isdisjoint(words(name))


def _is_nested_copy(tree: Tree, level: _Level, name: str) -> bool:
    """Whether a folder repeats those beside it, as after unpacking an archive into itself."""
    inner = level.enter(name)
    twins = sorted(inner.folders.keys() & level.folders.keys() - {name})
    is_whole = not inner.loose and len(twins) == len(inner.folders)
    if len(twins) < (1 if is_whole else 2):
        return False
    # Classes and their subfolders may both be numbered, and then their layouts differ.
    if any(inner.enter(twin).folders.keys() != level.enter(twin).folders.keys() for twin in twins):
        return False
    sizes = {image[len(level.prefix) :]: tree.size(image) for image in level.images}
    if all(sizes.get(image[len(inner.prefix) :]) == tree.size(image) for image in inner.images):
        return True
    raise DataError(
        f"{tree.where(inner.prefix)} has folders named as the classes beside it, such as "
        f"{twins[0]!r}, with other files: merge or remove it, or rename them if it is a class"
    )


def _holds_unlabelled(level: _Level, name: str, trained: set[str]) -> bool:
    """Whether a folder that train lacks is one such as `test/images/`, and not a class."""
    is_plain = bool(words(name)) and all(w in _NO_CLASS or role_in(w) for w in words(name))
    return (is_plain or len(level.folders) == 1) and not meant(name, trained, trained)


def _unused_images(images: list[str], top: _Level, reasons: dict[str, str]) -> Iterator[LeftOut]:
    """One entry for each folder that has a reason, and for each other one at or above `top`."""

    def folder_of(image: str) -> str:
        if known := next((folder for folder in reasons if image.startswith(folder)), None):
            return known
        depth = min(image.count("/"), top.prefix.count("/") + 1)
        return "".join(f"{part}/" for part in image.split("/")[:depth])

    for folder, count in Counter(map(folder_of, images)).items():
        reason = reasons.get(folder, "in no class's folder of a split")
        yield LeftOut(name=f"{counted(count, 'image')} in {folder or './'}", reason=reason)


def _other_files(names: list[str], class_folders: set[str]) -> Iterator[LeftOut]:
    """One entry for each suffix among the files of the classes that are not taken for images."""
    by_suffix: dict[str, list[str]] = defaultdict(list)
    for name in names:
        path = PurePosixPath(name)
        in_class = any(f"{parent}/" in class_folders for parent in path.parents)
        if in_class and not name.lower().endswith(_THUMBNAILS):
            by_suffix[path.suffix.lower()].append(name)
    for first, *more in by_suffix.values():
        name = f"{first} and {len(more):,} more with its suffix" if more else first
        yield LeftOut(name=name, reason="not an image's suffix")
