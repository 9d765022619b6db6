"""A data set as it is saved: before any subset, split or resizing."""

import lzma
import pickle
import tarfile
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from dropworks.data.progress import Progress
from dropworks.errors import DataError

Pixels = NDArray[np.uint8]
Integers = NDArray[np.int64]
Role = Literal["train", "val", "test"]

UNLABELLED = -1

_DAMAGE = (
    *(OSError, EOFError, ValueError, NotImplementedError, pickle.UnpicklingError),
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
)


@contextmanager
def reading(where: object, *more: type[Exception]) -> Iterator[None]:
    """Turn a parser's complaint into a `DataError` that names the file."""
    try:
        yield
    except _DAMAGE + more as error:
        raise DataError(f"{where} can't be read: {error}") from error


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


class Arrays(Examples):
    """Images of one size: (N, H, W, C), which `scale` brings to the range 0 to 255."""

    def __init__(self, origin: str, pixels: NDArray[Any], labels: Any, scale: float = 1) -> None:
        self.origin, self.pixels, self.scale = origin, pixels, scale
        self.labels = np.asarray(labels, np.int64)
        if self.labels.shape != (len(pixels),):
            raise DataError(f"{origin} has {len(pixels):,} images and {self.labels.size:,} labels")

    def take(self, rows: Integers) -> Pixels:
        taken = self.pixels[rows]
        if taken.dtype != np.uint8 or self.scale != 1:
            taken = np.rint(taken.astype(np.float32) * self.scale)
        if taken.flags.c_contiguous:
            return taken.astype(np.uint8, copy=False)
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
        trained = self.splits["train"].labels
        for role, examples in self.splits.items():
            labels = examples.labels[self.labelled(role)]
            if len(labels) and not np.isin(labels, trained).any():
                raise DataError(
                    f"{self.origin}: no class of its {role} split, such as "
                    f"{self.classes[labels[0]]!r}, is in its train split"
                )

    def labelled(self, role: Role) -> Integers:
        """The rows that have a label: none, where the split is missing."""
        if role not in self.splits:
            return np.empty(0, np.int64)
        return np.flatnonzero(self.splits[role].labels >= 0)
