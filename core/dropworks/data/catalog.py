"""What a spec can know about a built-in data set without reading it."""

from dataclasses import dataclass
from typing import Literal

Fit = Literal["crop", "pad", "stretch"]

CROP_FRACTION = 7 / 8
"""A random crop's side as a fraction of the image's: 28 of 32, or 224 of 256, as in the papers."""
AUTO_VALIDATION = 0.1
"""The fraction of train that is held out when the data has no validation split."""
FOLD_VALIDATION = 0.25
"""The fraction of all examples that cross-validation sets aside to validate every fold."""


@dataclass(frozen=True)
class DatasetInfo:
    description: str
    side: int | None
    """The side of its images, or None where they vary."""
    crop: bool
    flip: bool
    fit: Fit = "crop"

    def input_size(self, *, crop: bool) -> int | None:
        """The model's input size if the images are not resized: their side, after any crop."""
        return round(self.side * CROP_FRACTION) if self.side and crop else self.side

    def stored_side(self, input_size: int, *, crop: bool) -> int:
        """The side at which images are stored so that the model gets inputs of `input_size`.

        Scaling by 7/8 and back rounds twice, and may not return to the original side: MNIST's 28
        gives crops of 24, and 24 gives 27. So the original side is returned whenever it yields this
        input size, which avoids a needless resize.
        """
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

# Flipping is off for a user's data, which may show digits or letters that a mirror would change.
_USER_DATA = DatasetInfo("Your own data", None, crop=True, flip=False, fit="pad")


def dataset_info(name: str) -> DatasetInfo:
    return BUILT_IN.get(name, _USER_DATA)
