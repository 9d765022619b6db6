"""What a spec can know about a built-in data set without reading it."""

from dataclasses import dataclass
from typing import Literal

Fit = Literal["crop", "pad", "stretch"]

CROP_FRACTION = 7 / 8
"""A random crop's side over the image's: 28 of 32, and 224 of 256, as in the papers."""
AUTO_VALIDATION = 0.1
"""What is held out of train where the data has no validation split of its own."""


@dataclass(frozen=True)
class DatasetInfo:
    description: str
    side: int | None
    """The side of its images, or None where they vary."""
    crop: bool
    flip: bool
    fit: Fit = "crop"

    def input_size(self, *, crop: bool) -> int | None:
        """The side of the input that its images give without resizing."""
        return round(self.side * CROP_FRACTION) if self.side and crop else self.side

    def stored_side(self, input_size: int, *, crop: bool) -> int:
        """The side from which such an input is taken. Rounding twice would miss the data's own."""
        if self.side and input_size == self.input_size(crop=crop):
            return self.side
        return round(input_size / CROP_FRACTION) if crop else input_size


BUILT_IN = {
    "digits": DatasetInfo("1,797 8x8 digits, shipped with scikit-learn", 8, crop=False, flip=False),
    "cifar10": DatasetInfo("CIFAR-10", 32, crop=True, flip=True),
    "cifar100": DatasetInfo("CIFAR-100", 32, crop=True, flip=True),
    "svhn": DatasetInfo("Street View House Numbers", 32, crop=True, flip=False),
    "mnist": DatasetInfo("MNIST", 28, crop=False, flip=False),
    "fashion_mnist": DatasetInfo("Fashion-MNIST", 28, crop=False, flip=True),
    "imagenet": DatasetInfo("ILSVRC 2012", None, crop=True, flip=True),
    "imagenet100": DatasetInfo("The first 100 classes of ILSVRC 2012", None, crop=True, flip=True),
}

# A user's images may show digits or letters, which a mirror would mislabel.
_OWN = DatasetInfo("Your own data", None, crop=True, flip=False, fit="pad")


def dataset_info(name: str) -> DatasetInfo:
    return BUILT_IN.get(name, _OWN)
