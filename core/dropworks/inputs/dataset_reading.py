"""Reading a plugin's torch Datasets: their splits, their labels, and each example under a seed."""

import hashlib
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset

from dropworks.data.examples import Examples, Integers, Pool, Role, Source
from dropworks.data.progress import Progress
from dropworks.errors import DataError
from dropworks.seeds import derive, seed_generators

_ROLES: dict[str, Role] = {
    "train": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
}
_SPOT_CHECKS = 16
_MAX_CLASSES = 100_000


class SeededExamples(Examples, Dataset[Tensor]):
    """One of the user's Datasets. Its key is (row, seed), and the seed decides its transforms."""

    def __init__(self, name: str, dataset: Any, progress: Progress) -> None:
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise DataError(
                f"{name} should be a Dataset with __len__ and __getitem__, got "
                f"{type(dataset).__name__}. For a DataLoader, give its .dataset"
            )
        if not len(dataset):
            raise DataError(f"{name} is empty")
        self.name, self.dataset = name, dataset
        self.first = self._read(0, fixed_seed(0))[0]
        self.labels = self._all_labels(progress)

    def __getitem__(self, key: tuple[int, int]) -> Tensor:
        row, seed = key
        example, label = self._read(row, seed)
        if label != self.labels[row]:
            raise DataError(
                f"{self.where(row)} has the label {label}, where it had {self.labels[row]} before "
                "or in the Dataset's targets: an example's label should never change"
            )
        if example.shape != self.first.shape:
            raise DataError(
                f"{self.where(row)} has the shape {tuple(example.shape)}, and the first has "
                f"{tuple(self.first.shape)}: have the transform resize or pad them to one shape"
            )
        return example

    def batches(self, keys: Iterable[list[tuple[int, int]]], processes: int) -> Iterator[Tensor]:
        """A tensor for each list of keys. With 0 processes, this one does the reading."""
        # Only a forked process has the classes of a plugin that was loaded from its source.
        context = "fork" if processes else None
        loader = DataLoader(
            self, batch_sampler=list(keys), num_workers=processes, multiprocessing_context=context
        )
        return iter(loader)

    def is_random(self) -> bool:
        """Whether the first example comes out differently under some other seeds."""
        return any(not self[0, seed].equal(self.first) for seed in range(_SPOT_CHECKS))

    def hash_all(self, progress: Progress) -> list[bytes]:
        """Each example's hash. All are read under one seed, so copies get the same transforms."""
        hashes = []
        for row in range(len(self.labels)):
            progress(f"Looking for duplicates in {self.name}")
            hashes.append(hashlib.sha256(self[row, fixed_seed(0)].numpy().tobytes()).digest())
        return hashes

    def image(self, row: int) -> bytes:
        return self[row, fixed_seed(row)].numpy().tobytes()

    def where(self, row: int) -> str:
        return f"{self.name}, example {row}"

    def _read(self, row: int, seed: int) -> tuple[Tensor, int]:
        seed_generators(seed, for_plugins=True)
        item = self.dataset[row]
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise DataError(f"{self.where(row)} should be a pair of a tensor and its label")
        example, label = item
        if not isinstance(example, Tensor | np.ndarray):
            raise DataError(
                f"{self.where(row)} should start with a tensor, got {type(example).__name__}. "
                "For images, end the transform with ToTensor()"
            )
        try:
            label = operator.index(label)
        except TypeError:
            label = -1
        if not 0 <= label < _MAX_CLASSES:
            raise DataError(
                f"{self.where(row)} should have a class number from 0 to {_MAX_CLASSES - 1:,} as "
                f"its label, got {item[1]!r:.60}"
            )
        example = torch.tensor(example) if isinstance(example, np.ndarray) else example.detach()
        return example.float() if example.is_floating_point() else example, label

    def _all_labels(self, progress: Progress) -> Integers:
        """From the list that many Datasets keep, if it agrees with some of the examples."""

        def label(row: int) -> int:
            progress(f"Reading the labels of {self.name}")
            return self._read(row, fixed_seed(row))[1]

        count, listed = len(self.dataset), _listed_labels(self.dataset)
        if listed is not None and listed.shape == (count,) and listed.dtype.kind in "iu":
            rows = np.linspace(0, count - 1, _SPOT_CHECKS, dtype=int).tolist()
            rows += [int(listed.argmin()), int(listed.argmax())]
            if all(label(row) == listed[row] for row in rows):
                return listed.astype(np.int64)
        return np.array([label(row) for row in range(count)], np.int64)


class PooledExamples(SeededExamples):
    """Several of the user's Datasets as one. Each example keeps its own Dataset's transforms."""

    def __init__(self, pool: Pool, splits: Mapping[Role, SeededExamples]) -> None:
        self._pool, self._parts = pool, [splits[role] for role in pool.roles]
        self.name, self.first, self.labels = "the pooled splits", splits["train"].first, pool.labels

    def __getitem__(self, key: tuple[int, int]) -> Tensor:
        row, seed = key
        [part], [within] = self._pool.locate(np.array([row]))
        return self._parts[int(part)][int(within), seed]


def fixed_seed(row: int) -> int:
    """Random transforms change a held-out example in one way only, whatever the run's seed."""
    return derive(0, "held out", row)


def read_splits(
    name: str, splits: object, progress: Progress
) -> tuple[Source, dict[Role, SeededExamples]]:
    """From what a function under `@dropworks.dataset` returned."""
    if not isinstance(splits, Mapping) or "train" not in splits:
        got = list(splits) if isinstance(splits, Mapping) else type(splits).__name__
        raise DataError(
            f'{name} should return Datasets by split, as in {{"train": ...}}, got {got}'
        )
    examples: dict[Role, SeededExamples] = {}
    for key, dataset in splits.items():
        if key not in _ROLES or _ROLES[key] in examples:
            raise DataError(f"{name} has a split named {key!r}: use train, val and test, once each")
        examples[_ROLES[key]] = SeededExamples(f"the {key} split of {name}", dataset, progress)
    shape = examples["train"].first.shape
    for split in examples.values():
        if split.first.shape != shape:
            raise DataError(
                f"{split.name} has examples of shape {tuple(split.first.shape)}, and the train "
                f"split has {tuple(shape)}: have their transforms give one shape"
            )
    count = 1 + max(int(split.labels.max()) for split in examples.values())
    names = _class_names(splits["train"])
    for split in examples.values():
        if names and (others := _class_names(split.dataset)) and others != names[: len(others)]:
            raise DataError(
                f"{split.name} numbers its classes as {others!s:.200}, and the train split as "
                f"{names!s:.200}: a label should mean one class in every split"
            )
    classes = names if len(names) >= count else list(map(str, range(count)))
    return Source(name, classes, dict(examples)), examples


def _listed_labels(dataset: Any) -> np.ndarray | None:
    if isinstance(dataset, Subset):
        whole = _listed_labels(dataset.dataset)
        return None if whole is None else whole[np.asarray(dataset.indices)]
    if isinstance(dataset, TensorDataset):
        return np.asarray(dataset.tensors[-1])
    listed = getattr(dataset, "targets", None)
    return None if listed is None or _transforms_labels(dataset) else np.asarray(listed)


def _class_names(dataset: Any) -> list[str]:
    """torchvision's Datasets name their classes, by their labels before any `target_transform`."""
    if isinstance(dataset, Subset):
        return _class_names(dataset.dataset)
    names = [] if _transforms_labels(dataset) else getattr(dataset, "classes", [])
    return list(map(str, names)) if isinstance(names, list | tuple) else []


def _transforms_labels(dataset: Any) -> bool:
    return getattr(dataset, "target_transform", None) is not None
