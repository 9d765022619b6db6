"""A folder for each class, with or without folders for the splits above them."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePosixPath

import numpy as np

from dropworks.data.examples import Examples, Integers, Role, Source
from dropworks.data.formats.labels import Column, number_classes, role_in, words
from dropworks.data.trees import Tree
from dropworks.errors import DataError

_LAYOUT = "put them in a folder for each class, such as cat/1.jpg or train/cat/1.jpg"
_FILLERS = {"set", "data", "dataset", "split", "images", "imgs"}
_SPARE_SPLITS = {"holdout", "heldout", "extra", "unlabeled", "unlabelled", "pred", "all"}


class Files(Examples):
    def __init__(self, tree: Tree, names: list[str], labels: Integers) -> None:
        self._tree, self._names, self.labels = tree, names, labels

    def image(self, row: int) -> bytes:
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
    labelled: dict[Role, dict[str, str]] = {}
    for role, level in (_splits(tree, top) or {"train": top}).items():
        labelled[role] = {image: name for name, each in level.folders.items() for image in each}
        for image in level.loose if loose_classes else []:
            labelled[role][image] = loose_classes.get(PurePosixPath(image).stem, "")
    _check_spelling(tree, {role: set(each.values()) for role, each in labelled.items()})
    classes, labels = number_classes(
        [Column(tree.origin, np.array(list(each.values()), str)) for each in labelled.values()]
    )
    splits: dict[Role, Examples] = {
        role: Files(tree, list(each), numbers)
        for (role, each), numbers in zip(labelled.items(), labels, strict=True)
    }
    return Source(tree.origin, classes, splits)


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


def _check_spelling(tree: Tree, classes: dict[Role, set[str]]) -> None:
    train = classes.get("train", set())
    for role, names in classes.items():
        missing = {name.casefold().strip(): name for name in train - names}
        for name in sorted(names - train):
            if twin := missing.get(name.casefold().strip()):
                raise DataError(
                    f"{tree.origin} has the class {twin!r} in train and {name!r} in {role}: "
                    "give both one spelling"
                )
