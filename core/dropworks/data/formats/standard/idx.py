"""MNIST and Fashion-MNIST, as IDX files, gzipped or not."""

import gzip
import math
from dataclasses import dataclass

import numpy as np

from dropworks.data.examples import Arrays, Examples, Role, Source
from dropworks.data.files.errors import reading
from dropworks.data.files.trees import Tree
from dropworks.data.images import Pixels

CLOTHES = [
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
]


@dataclass(frozen=True)
class Idx:
    classes: list[str]

    @property
    def files(self) -> list[str]:
        kinds = ("images-idx3", "labels-idx1")
        return [f"{split}-{kind}-ubyte" for split in ("train", "t10k") for kind in kinds]

    def read(self, tree: Tree, paths: list[str]) -> Source:
        def examples(images: str, labels: str) -> Arrays:
            pixels = _array(tree, images, 3)[..., None]
            return Arrays(tree.where(images), pixels, _array(tree, labels, 1))

        splits: dict[Role, Examples] = {"train": examples(*paths[:2]), "test": examples(*paths[2:])}
        return Source(tree.origin, self.classes, splits, channels=1)


def _array(tree: Tree, path: str, dimensions: int) -> Pixels:
    content = tree.read(path)
    with reading(tree.where(path)):
        # Detect gzip by its magic bytes, since a browser may unzip a download and keep the `.gz`.
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        if content[:4] != bytes([0, 0, 8, dimensions]):
            raise ValueError(f"it is not an IDX file of bytes in {dimensions} dimensions")
        shape = np.frombuffer(content, ">u4", dimensions, 4).tolist()
        values = np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions)
        if len(values) != math.prod(shape):
            raise ValueError(f"it has {len(values):,} of its {math.prod(shape):,} values")
        return values.reshape(shape)
