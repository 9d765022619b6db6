"""CIFAR-10 and CIFAR-100, in the binary and the Python layout."""

import pickle
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np

from dropworks.data.examples import Arrays, Examples, Role, Source
from dropworks.data.files.errors import reading
from dropworks.data.files.trees import Tree
from dropworks.data.images import Pixels

_IMAGE_BYTES = 3 * 32 * 32


@dataclass(frozen=True)
class Cifar:
    """One layout's file names."""

    train: list[str]
    test: str
    names: str
    label_bytes: int = 0
    """The label bytes before each image in a binary file, the fine label last. 0 for pickles."""

    @property
    def files(self) -> list[str]:
        return [*self.train, self.test, self.names]

    def read(self, tree: Tree, paths: list[str]) -> Source:
        """Read the data set.

        `paths` gives the location in the tree of each of `files`, in order.
        """
        *train, test, names = paths
        with reading(tree.where(names), KeyError):
            if self.label_bytes:
                lines = tree.read(names).decode("utf-8-sig").splitlines()
                classes = [line.strip() for line in lines if line.strip()]
            else:
                meta = _unpickle(tree.read(names))
                classes = list(map(str, meta.get("fine_label_names") or meta["label_names"]))
            if len(classes) not in (10, 100):
                raise ValueError(f"it should name 10 or 100 classes, not {len(classes)}")
        splits: dict[Role, Examples] = {
            "train": self._examples(tree, train),
            "test": self._examples(tree, [test]),
        }
        return Source(tree.origin, classes, splits)

    def _examples(self, tree: Tree, paths: list[str]) -> Arrays:
        images, labels = zip(*(self._batch(tree, path) for path in paths), strict=True)
        pixels = np.concatenate(images).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        origin = tree.where(paths[0]) if len(paths) == 1 else tree.origin
        return Arrays(origin, pixels, np.concatenate(labels))

    def _batch(self, tree: Tree, path: str) -> tuple[Pixels, Any]:
        content = tree.read(path)
        with reading(tree.where(path), KeyError):
            if not self.label_bytes:
                batch = _unpickle(content)
                images = np.asarray(batch["data"], np.uint8).reshape(-1, _IMAGE_BYTES)
                return images, batch.get("fine_labels") or batch["labels"]
            width = self.label_bytes + _IMAGE_BYTES
            if not content or len(content) % width:
                raise ValueError(f"its {len(content):,} bytes are not whole rows of {width:,}")
            rows = np.frombuffer(content, np.uint8).reshape(-1, width)
            return rows[:, self.label_bytes :], rows[:, self.label_bytes - 1]


_BATCHES = [f"data_batch_{number}" for number in range(1, 6)]
CIFAR10 = [
    Cifar([f"{name}.bin" for name in _BATCHES], "test_batch.bin", "batches.meta.txt", 1),
    Cifar(_BATCHES, "test_batch", "batches.meta"),
]
CIFAR100 = [
    Cifar(["train.bin"], "test.bin", "fine_label_names.txt", 2),
    Cifar(["train"], "test", "meta"),
]


class _ArraysOnly(pickle.Unpickler):
    """Unpickling can call any function that a file names, so allow only those that build arrays."""

    def find_class(self, module: str, name: str) -> Any:
        if module in ("numpy.core.multiarray", "numpy._core.multiarray") and name == "_reconstruct":
            return super().find_class("numpy._core.multiarray", name)
        if (module, name) in (("numpy", "ndarray"), ("numpy", "dtype"), ("_codecs", "encode")):
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"it should hold only plain arrays, not {module}.{name}")


def _unpickle(content: bytes) -> dict[str, Any]:
    try:
        loaded = _ArraysOnly(BytesIO(content), encoding="latin1").load()
    except Exception as error:  # A damaged pickle can raise anything.
        raise ValueError(error) from error
    if not isinstance(loaded, dict):
        raise ValueError("it should hold a dictionary")
    return loaded
