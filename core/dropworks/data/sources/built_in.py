"""Where users keep the built-in data sets, and where the public ones come from."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from dropworks.data.examples import UNLABELLED, Source
from dropworks.data.files.downloads import Download, download
from dropworks.data.files.errors import reading
from dropworks.data.files.trees import Folder, Tree, entries
from dropworks.data.formats.detection import read_dataset, stem, unpacked
from dropworks.data.formats.standard.cifar import CIFAR10, CIFAR100
from dropworks.data.formats.standard.digits import DIGITS
from dropworks.data.formats.standard.idx import CLOTHES, Idx
from dropworks.data.formats.standard.svhn import Svhn
from dropworks.data.progress import Progress
from dropworks.errors import DataError


class Layout(Protocol):
    @property
    def files(self) -> list[str]: ...

    def read(self, tree: Tree, paths: list[str]) -> Source: ...


@dataclass(frozen=True)
class BuiltIn:
    folder_names: Sequence[str]
    """The names that its folder or archive may have, best first, as `_normalised` gives them."""
    layouts: Sequence[Layout] = ()
    channels: int = 3
    classes: int | None = None
    """If set, only the first this many classes are kept."""

    def find(self, name: str, data_dir: Path, progress: Progress) -> Folder:
        """The data set's files, which are downloaded first if the data directory has none."""
        if tree := self.search(data_dir, progress):
            return tree
        if name not in DOWNLOADS:
            raise DataError(
                f"{name} is not in {data_dir}, and its licence allows no automatic download: "
                f"put its class folders in {data_dir}/imagenet/train and {data_dir}/imagenet/val"
            )
        download(DOWNLOADS[name], data_dir / name, progress)
        return Folder.scan(data_dir / name, progress)

    def read(self, tree: Tree, progress: Progress) -> Source:
        if not self.is_complete(tree):
            tree = unpacked(tree, progress)
        layout, paths = self._match(tree)
        if layout:
            if missing := [file for file in layout.files if file not in paths]:
                raise DataError(f"{tree.origin} lacks {', '.join(missing)}")
            progress(f"Reading {tree.origin}")
            return layout.read(tree, [paths[file] for file in layout.files])
        source = read_dataset(tree, progress, loose_classes=_kaggle_labels(tree))
        classes = source.classes[: self.classes]
        for examples in source.splits.values():
            examples.labels = np.where(examples.labels < len(classes), examples.labels, UNLABELLED)
        # Refuse, instead of holding out part of train as for a user's data: results on such a split
        # would be mistaken for results on the official one.
        if not len(source.labelled("test")) and not len(source.labelled("val")):
            raise DataError(
                f"{tree.origin} has no test or val split with labels: put its images in class "
                "folders, as in val/n01440764/"
            )
        return replace(source, classes=classes, channels=self.channels)

    def matches_name(self, entry: str) -> bool:
        """Whether an entry of the data directory has one of this data set's names."""
        return _normalised(entry) in self.folder_names

    def search(self, data_dir: Path, progress: Progress) -> Folder | None:
        """The first complete copy in an official layout, or else the first copy with any files."""
        present = entries(data_dir)
        candidates = [
            path
            for name in self.folder_names
            for n, path in present.items()
            if _normalised(n) == name
        ]
        # torchvision saves SVHN's files directly in the data directory. No other data set uses
        # their names, so they can be recognised there.
        for layout in self.layouts:
            if isinstance(layout, Svhn) and present.keys() >= set(layout.files):
                return Folder.of(data_dir, layout.files)
        first = None
        for path in candidates:
            tree = Folder.scan(path, progress)
            if tree.names and (not self.layouts or self.is_complete(tree)):
                return tree
            first = first or (tree if tree.names else None)
        return first

    def is_complete(self, tree: Tree) -> bool:
        layout, paths = self._match(tree)
        return layout is not None and len(paths) == len(layout.files)

    def _match(self, tree: Tree) -> tuple[Layout | None, dict[str, str]]:
        """The layout that is most complete within a single folder, and the paths of its files."""
        candidates: dict[tuple[int, str], dict[str, str]] = {}
        wanted = {file: n for n, layout in enumerate(self.layouts) for file in layout.files}
        for path in tree.names if wanted else ():
            folder, _, file = path.rpartition("/")
            file = file.removesuffix(".gz").replace(".idx", "-idx")
            if file in wanted and not any(map(self._is_lookalike, folder.split("/"))):
                candidates.setdefault((wanted[file], folder), {}).setdefault(file, path)
        if not candidates:
            return None, {}
        best = max(
            candidates, key=lambda key: len(candidates[key]) / len(self.layouts[key[0]].files)
        )
        return self.layouts[best[0]], candidates[best]

    def _is_lookalike(self, folder: str) -> bool:
        """Whether a folder holds another MNIST variant, whose files would have the same names."""
        return folder.lower().endswith("mnist") and not self.matches_name(folder)


def _normalised(entry: str) -> str:
    """An entry's name without its case, punctuation or suffix."""
    return re.sub(r"[\W_]", "", stem(entry).lower())


def _kaggle_labels(tree: Tree) -> dict[str, str]:
    """Kaggle's ImageNet has its validation images in one folder, and their classes in a table."""
    for name in tree.ending(("loc_val_solution.csv",)):
        with reading(tree.where(name)):
            rows = csv.DictReader(tree.read(name).decode("utf-8-sig").splitlines(), restval="")
            if not {"ImageId", "PredictionString"} <= set(rows.fieldnames or ()):
                raise ValueError("it should start with Kaggle's header, ImageId,PredictionString")
            boxes = {row["ImageId"].strip(): row["PredictionString"].split() for row in rows}
            return {image: words[0] for image, words in boxes.items() if words}
    return {}


_IMAGENET = ("imagenet", "imagenet1k", "imagenet2012", "ilsvrc2012", "ilsvrc")
BUILT_IN_FILES = {
    "cifar10": BuiltIn(
        ("cifar10", "cifar10batchesbin", "cifar10batchespy", "cifar10binary", "cifar10python"),
        CIFAR10,
    ),
    "cifar100": BuiltIn(("cifar100", "cifar100binary", "cifar100python"), CIFAR100),
    "svhn": BuiltIn(("svhn",), [Svhn()]),
    "mnist": BuiltIn(("mnist",), [Idx(DIGITS)], channels=1),
    "fashion_mnist": BuiltIn(("fashionmnist",), [Idx(CLOTHES)], channels=1),
    "imagenet": BuiltIn(_IMAGENET),
    "imagenet100": BuiltIn(("imagenet100", *_IMAGENET), classes=100),
}

# The addresses and checksums are those that torchvision uses.
DOWNLOADS = {
    "cifar10": Download(
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-10-python.tar.gz": "c58f30108f718f92721af3b95e74349a"},
    ),
    "cifar100": Download(
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-100-python.tar.gz": "eb9058c3a382ffc7106e4002c42a8d85"},
    ),
    "svhn": Download(
        "http://ufldl.stanford.edu/housenumbers/",
        {
            "train_32x32.mat": "e26dedcc434d2e4c54c9b2d4a06d8373",
            "test_32x32.mat": "eb5a983be6a315427106f1b164d9cef3",
        },
    ),
    "mnist": Download(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        {
            "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "fashion_mnist": Download(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        {
            "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
        },
    ),
}
