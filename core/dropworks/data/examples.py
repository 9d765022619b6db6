"""A data set as it is saved: before any subset, split or resizing."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dropworks.data.images.depth import Pixels, Range, ValueRanges, to_levels
from dropworks.data.progress import Progress
from dropworks.data.spelling import intended_class
from dropworks.errors import DataError
from dropworks.records import LeftOut

Integers = NDArray[np.int64]
Role = Literal["train", "val", "test"]
"""Which split a set of examples belongs to."""

UNLABELLED = -1


class Origins(NamedTuple):
    """Where some examples are saved. A split and a row together identify an example."""

    splits: NDArray[np.str_]
    rows: Integers
    files: list[str] | None
    """Each one's file, where the data set has files for them."""


class Examples(ABC):
    """The rows of one saved split."""

    labels: Integers
    hashes: NDArray[np.void] | None = None
    """The SHA-256 of each labelled row's file, if the search for duplicates has just read them."""

    @abstractmethod
    def image(self, row: int) -> bytes | Pixels:
        """An image file's bytes, or (H, W, C) pixels. Called from several threads."""

    @abstractmethod
    def where(self, row: int) -> str:
        """How an error message names this row, such as by its file's path."""

    def file(self, row: int) -> str | None:
        """The path of this row's file within the data set. None for arrays."""
        return None

    def fetch(self, rows: Integers, progress: Progress) -> None:  # noqa: B027
        """Prepare these rows for random access. Call this before `image`."""

    def scan(self, rows: Integers, progress: Progress) -> Iterator[tuple[int, bytes]]:
        """Yield each row with its image's bytes. `rows` must ascend. No `fetch` is needed."""
        return ((row, bytes(self.image(row))) for row in rows.tolist())


class Arrays(Examples):
    """Images in one (N, H, W, C) array, whose `value_range` is scaled to 0 to 255."""

    def __init__(
        self, origin: str, pixels: NDArray[Any], labels: Any, value_range: Range = (0, 255)
    ) -> None:
        self.origin, self.pixels, self.value_range = origin, pixels, value_range
        self.labels = np.asarray(labels, np.int64)
        if self.labels.shape != (len(pixels),):
            raise DataError(f"{origin} has {len(pixels):,} images and {self.labels.size:,} labels")

    def take(self, rows: Integers) -> Pixels:
        taken = self.pixels[rows]
        if taken.dtype != np.uint8 or self.value_range != (0, 255):
            taken = to_levels(taken, self.value_range)
        if taken.flags.c_contiguous:
            return taken
        # The data is stored channels-first. Copying one channel at a time converts it to
        # channels-last several times faster than one strided copy does.
        pixels = np.empty(taken.shape, np.uint8)
        for channel in range(taken.shape[3]):
            pixels[..., channel] = taken[..., channel]
        return pixels

    def image(self, row: int) -> Pixels:
        image: Pixels = self.take(np.array([row]))[0]
        return image

    def where(self, row: int) -> str:
        return f"{self.origin}, image {row}"


class Pool(Examples):
    """The rows of several saved splits, one split after the other."""

    def __init__(self, splits: Mapping[Role, Examples]) -> None:
        self.roles, self.parts = list(splits), list(splits.values())
        self.labels = np.concatenate([part.labels for part in self.parts])
        self.starts = np.cumsum([0, *(len(part.labels) for part in self.parts[:-1])])
        if len(known := [p.hashes for p in self.parts if p.hashes is not None]) == len(self.parts):
            self.hashes = np.concatenate(known)

    def locate(self, rows: Integers) -> tuple[Integers, Integers]:
        """For each row, the index of its part and its row within that."""
        parts = np.searchsorted(self.starts, rows, "right") - 1
        return parts, rows - self.starts[parts]

    def part_of(self, row: int) -> tuple[Examples, int]:
        index = int(np.searchsorted(self.starts, row, "right")) - 1
        return self.parts[index], row - int(self.starts[index])

    def image(self, row: int) -> bytes | Pixels:
        part, within = self.part_of(row)
        return part.image(within)

    def where(self, row: int) -> str:
        part, within = self.part_of(row)
        return part.where(within)

    def file(self, row: int) -> str | None:
        part, within = self.part_of(row)
        return part.file(within)

    def fetch(self, rows: Integers, progress: Progress) -> None:
        parts, within = self.locate(rows)
        for index, part in enumerate(self.parts):
            part.fetch(within[parts == index], progress)


@dataclass(frozen=True)
class Source:
    """A data set's classes and saved splits, checked for consistency when it is created."""

    origin: str
    """How an error message names the data set."""
    classes: list[str]
    splits: dict[Role, Examples]
    channels: int = 3
    ranges: ValueRanges | None = None
    """The pixel value ranges of arrays. None for image files, whose ranges `survey` measures."""
    left_out: list[LeftOut] = field(default_factory=list)
    dropped: Mapping[Role, Integers] = field(default_factory=dict)
    """Rows that are left out as duplicates. They count as unlabelled."""

    def __post_init__(self) -> None:
        for role, examples in self.splits.items():
            if (highest := examples.labels.max(initial=0)) >= len(self.classes) > 0:
                row = examples.where(int(examples.labels.argmax()))
                message = f"there are only {len(self.classes)} classes"
                raise DataError(f"{row} of the {role} split has the label {highest}, but {message}")
        if not len(self.labelled("train")):
            raise DataError(f"{self.origin} has no train split with labels")
        if len(self.classes) < 2:
            raise DataError(f"{self.origin} has one class, {self.classes[0]!r}: it needs two")
        train_classes = self._classes_in("train")
        for role in self.splits:
            present = self._classes_in(role)
            for name in sorted(present - train_classes):
                if intended := intended_class(name, train_classes, train_classes - present):
                    raise DataError(
                        f"{self.origin} has the class {intended!r} in train and {name!r} in "
                        f"{role}: give both one spelling, or add training images of {name!r}"
                    )
            if present and present.isdisjoint(train_classes):
                raise DataError(
                    f"{self.origin}: no class of its {role} split, such as {min(present)!r}, "
                    "is in its train split"
                )

    def _classes_in(self, role: Role) -> set[str]:
        labels = self.splits[role].labels[self.labelled(role)]
        return {self.classes[label] for label in np.unique(labels).tolist()}

    def labelled(self, role: Role) -> Integers:
        """The indices of a split's labelled rows. Empty if the data set lacks that split."""
        if role not in self.splits:
            return np.empty(0, np.int64)
        rows = np.flatnonzero(self.splits[role].labels >= 0)
        return np.setdiff1d(rows, self.dropped[role]) if role in self.dropped else rows
