"""How values of more than 8 bits, signed values and floats become 8 bits."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Range = tuple[float, float]
"""The values that become 0 and 255."""

NEARLY_ONE = 1.001
"""The highest value that still counts as 1.0, allowing for floating-point rounding."""
_MIN_LEVELS = 64
_SAMPLE = 4096


@dataclass(frozen=True)
class ValueRanges:
    """The ranges by which a data set's high-depth images are scaled to 8 bits.

    All images share one range for each kind of value, so that their brightness stays comparable.
    """

    integers: Range | None = None
    """The range of integer images. With None, the upper 8 of 16 bits are taken."""
    floats: Range | None = None
    """The range of floating-point images. None means 0 to 1."""

    def levels(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        """Scale values to 8 bits. Raises `ValueError` if they lie far outside the range."""
        is_float = values.dtype.kind == "f"
        measured = self.floats if is_float else self.integers
        low, high = measured or (0, 1 if is_float else 2**16 - 1)
        # An image given to an exported model may be brighter or darker than any that the range was
        # measured on. Values up to one range's width outside it are clipped, not refused.
        margin = high - low if measured else 0
        if not low - margin <= float(values.min()) <= float(values.max()) <= high + margin:
            raise ValueError(
                f"its values are from {values.min():g} to {values.max():g}, "
                f"and should be from {low:g} to {high:g}"
            )
        if measured or is_float:
            return to_levels(values, (low, high))
        return (values.astype(np.uint16) >> 8).astype(np.uint8)


def to_levels(values: NDArray[Any], value_range: Range) -> NDArray[np.uint8]:
    low, high = value_range
    scaled = np.subtract(values, low, dtype=np.float64) if low else values.astype(np.float32)
    scaled *= 255 / (high - low)
    return np.rint(scaled, out=scaled).clip(0, 255, out=scaled).astype(np.uint8)


def bit_range(low: float, high: float) -> Range:
    """The range of the fewest bits that hold these values, and at least 256 values wide."""
    bottom = -(2 ** math.ceil(math.log2(-low))) if low < 0 else 0
    return bottom, max(2 ** max(math.ceil(high), 0).bit_length() - 1, bottom + 255)


class Extent(NamedTuple):
    """The lowest and highest value in some images, and how finely the values vary."""

    low: float
    high: float
    distinct: int
    """The largest number of distinct values found in a sample of any one image."""

    @classmethod
    def of(cls, values: NDArray[Any]) -> Self:
        sample = values.flat[:: values.size // _SAMPLE | 1]
        return cls(float(values.min()), float(values.max()), len(np.unique(sample)))

    def joined(self, other: "Extent") -> "Extent":
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Extent(low, high, max(self.distinct, other.distinct))

    def range(self, *, floats: bool) -> Range:
        """The range to scale by: a customary one, such as 0 to 1 or that of 12 bits.

        If the values fill so little of that range that scaling would merge them into only a few
        8-bit levels, their actual minimum and maximum are used instead.
        """
        is_unit_range = floats and 0 <= self.low <= self.high <= NEARLY_ONE
        low, high = (0, 1) if is_unit_range else bit_range(self.low, self.high)
        levels = math.ceil((self.high - self.low) / (high - low) * 255) + 1
        return (self.low, self.high) if levels < min(self.distinct, _MIN_LEVELS) else (low, high)
