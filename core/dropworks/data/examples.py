"""A data set as it is saved: before any subset, split or resizing."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from dropworks.data.images.depth import Pixels, Range, ValueRanges, to_levels
from dropworks.data.progress import Progress
from dropworks.data.spelling import meant
from dropworks.errors import DataError
from dropworks.records import LeftOut

Integers = NDArray[np.int64]
Role = Literal["train", "val", "test"]

UNLABELLED = -1


class Examples(ABC):
    """The rows of one saved split."""

    labels: Integers

    @abstractmethod
    def image(self, row: int) -> bytes | Pixels:
        """An image file's bytes, or (H, W, C) pixels. Called from several threads."""

    @abstractmethod
    def where(self, row: int) -> str:
        """The row as an error message names it."""

    def fetch(self, rows: Integers, progress: Progress) -> None:  # noqa: B027
        """Get ready to give these rows' images in any order."""

    def scan(self, rows: Integers, progress: Progress) -> Iterator[tuple[int, bytes]]:
        """Each of these ascending rows with its image's bytes. Needs no `fetch`."""
        return ((row, bytes(self.image(row))) for row in rows.tolist())


class Arrays(Examples):
    """Images of one size: (N, H, W, C), whose `value_range` becomes 0 to 255."""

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
        # Planar data interleaves several times faster a channel at a time.
        pixels = np.empty(taken.shape, np.uint8)
        for channel in range(taken.shape[3]):
            pixels[..., channel] = taken[..., channel]
        return pixels

    def image(self, row: int) -> Pixels:
        image: Pixels = self.take(np.array([row]))[0]
        return image

    def where(self, row: int) -> str:
        return f"{self.origin}, image {row}"


@dataclass(frozen=True)
class Source:
    origin: str
    """The data set as an error message names it."""
    classes: list[str]
    splits: dict[Role, Examples]
    channels: int = 3
    ranges: ValueRanges | None = None
    """Known for arrays. Those of image files take a survey."""
    left_out: list[LeftOut] = field(default_factory=list)

    def __post_init__(self) -> None:
        for role, examples in self.splits.items():
            if (top := examples.labels.max(initial=0)) >= len(self.classes) > 0:
                row = examples.where(int(examples.labels.argmax()))
                message = f"there are only {len(self.classes)} classes"
                raise DataError(f"{row} of the {role} split has the label {top}, but {message}")
        if not len(self.labelled("train")):
            raise DataError(f"{self.origin} has no train split with labels")
        if len(self.classes) < 2:
            raise DataError(f"{self.origin} has one class, {self.classes[0]!r}: it needs two")
        trained = self._classes_in("train")
        for role in self.splits:
            present = self._classes_in(role)
            for name in sorted(present - trained):
                if twin := meant(name, trained, trained - present):
                    raise DataError(
                        f"{self.origin} has the class {twin!r} in train and {name!r} in {role}: "
                        f"give both one spelling, or add training images of {name!r}"
                    )
            if present and present.isdisjoint(trained):
                raise DataError(
                    f"{self.origin}: no class of its {role} split, such as {min(present)!r}, "
                    "is in its train split"
                )

    def _classes_in(self, role: Role) -> set[str]:
        labels = self.splits[role].labels[self.labelled(role)]
        return {self.classes[label] for label in np.unique(labels).tolist()}

    def labelled(self, role: Role) -> Integers:
        """The rows that have a label: none, where the split is missing."""
        if role not in self.splits:
            return np.empty(0, np.int64)
        return np.flatnonzero(self.splits[role].labels >= 0)
