"""What suits a data set: whether it allows an answer at all, a model and a metric."""

import math
from statistics import median

from dropworks.comparison.confirmation import FOLDS, SCORED_SHARE
from dropworks.data.catalog import BUILT_IN
from dropworks.errors import DataError
from dropworks.messages import counted
from dropworks.models.catalog import ModelInfo
from dropworks.objective import DEFAULT_OBJECTIVE
from dropworks.records import DataSummary
from dropworks.schemas import Dataset
from dropworks.spec.space import Params

BACKBONE = "timm/resnet18.a1_in1k"
SMALLEST_MODEL = "mlp"
BALANCED_OBJECTIVE = "val_balanced_error"
FEW_EXAMPLES = 1000
"""Below this, one test split is too small to tell anything, and an epoch has few steps."""

_FEWEST_EXAMPLES, _FEWEST_TESTED = 100, 20
_FEWEST_IN_A_TYPICAL_CLASS = 8
_FEWEST_OUTSIDE_THE_LARGEST_CLASS = 20
_UNEVEN_RATIO = 2
_WEIGHTED_OBJECTIVES = (BALANCED_OBJECTIVE, "val_f1")
"""The metrics that count every class alike. Weights in the loss would harm the others."""
_TINY_SIDE, _SMALL_SIDE = 16, 48
_SMALLEST_PHOTOGRAPH, _ENOUGH_TO_LEARN_FEATURES = 32, 5000
_REDUCED_BACKBONE_SIDE = 128
_SMALL_BATCH = 32
_HEAD_LR = 0.003
"""A single Linear on this backbone's features learns slowly at the default rate."""


def class_sizes(data: DataSummary) -> dict[str, int]:
    """The examples of each class that has any, over all splits."""
    return {name: sum(counts) for name, *counts in data.by_class() if any(counts)}


def check_answerable(name: str, data: DataSummary) -> None:
    """Raise `DataError` for data on which any verdict would be noise."""
    sizes = class_sizes(data)
    total, largest = sum(sizes.values()), max(sizes, key=sizes.__getitem__)
    if total < _FEWEST_EXAMPLES:
        raise DataError(
            f"{name} has {counted(total, 'usable example')}, too few to tell methods apart: "
            f"it takes at least {_FEWEST_EXAMPLES}, and a few hundred give a useful answer"
        )
    if (others := total - sizes[largest]) < _FEWEST_OUTSIDE_THE_LARGEST_CLASS:
        raise DataError(
            f"{name} is too uniform to tell methods apart, since all but {others} of its "
            f"{total:,} examples are {largest!r}: it takes at least "
            f"{_FEWEST_OUTSIDE_THE_LARGEST_CLASS} of other classes"
        )
    if (typical := median(sizes.values())) < _FEWEST_IN_A_TYPICAL_CLASS:
        raise DataError(
            f"{name} has {counted(typical, 'example')} in a typical class, too few to train, "
            f"validate and test on: it takes {_FEWEST_IN_A_TYPICAL_CLASS}, so add examples or "
            "merge classes"
        )


def too_rare(data: DataSummary, folds: int) -> list[str]:
    """The classes that can't have an example in each fold."""
    return [name for name, size in class_sizes(data).items() if size < _fewest_for(folds)]


def check_splits(name: str, data: DataSummary, folds: int) -> None:
    """Raise `DataError` if the data can't be tested on with this many folds, or without any."""
    if folds > 1 and (rare := too_rare(data, folds)):
        raise DataError(
            f"{name} has too few examples of {rare[0]!r} for {folds} folds, which take "
            f"{_fewest_for(folds)} in each class: add some, remove the class, or use fewer folds"
        )
    if folds == 1 and data.test < _FEWEST_TESTED:
        raise DataError(
            f"{name} has {counted(data.test, 'test example')}, too few to tell methods apart: it "
            f"takes at least {_FEWEST_TESTED}. Add some, or pool the splits: --set folds={FOLDS}"
        )


def objective_for(data: DataSummary) -> str:
    return BALANCED_OBJECTIVE if _is_uneven(data) else DEFAULT_OBJECTIVE


def model_for(dataset: Dataset, data: DataSummary, *, has_gpu: bool) -> str:
    side = dataset.image_side
    if dataset.source == "plugin" or (side and side <= _TINY_SIDE):
        return SMALLEST_MODEL  # It takes any shape, and a plugin's is unknown.
    if side is None or side > _SMALL_SIDE:
        return BACKBONE
    if side >= _SMALLEST_PHOTOGRAPH and data.train < _ENOUGH_TO_LEARN_FEATURES:
        return BACKBONE
    return "cnn8" if has_gpu else "poster_cnn"


def training_for(data: DataSummary, objective: str) -> Params:
    choices: Params = {"training.epochs": "auto"}
    if data.train < FEW_EXAMPLES:
        choices["training.batch_size"] = _SMALL_BATCH
    if _is_uneven(data) and objective in _WEIGHTED_OBJECTIVES:
        choices["training.class_weights"] = "balanced"
    return choices


def images_for(dataset: Dataset, model: str, info: ModelInfo, *, pretrained: bool) -> Params:
    """How the images are prepared, where the spec's defaults would not suit them."""
    side = dataset.image_side
    choices: Params = {}
    if dataset.source == "plugin":
        return choices
    if pretrained:
        # Without random augmentation, a frozen backbone has to see each image only once.
        choices = {"dataset.augment.crop": False, "dataset.augment.flip": False}
        if model == BACKBONE and side and side <= _REDUCED_BACKBONE_SIDE:
            choices["dataset.image_size"] = _REDUCED_BACKBONE_SIDE
    elif side and side <= _SMALL_SIDE and dataset.name not in BUILT_IN and info.image_size:
        size = max(side, info.min_image_size)
        choices = {"dataset.augment.crop": False, "dataset.image_size": size}
    return choices


def weights_for(model: str, *, frozen: bool) -> Params:
    """For a model that starts from its published weights."""
    choices: Params = {"model.pretrained": True, "model.freeze": frozen}
    if frozen and model == BACKBONE:
        choices["optimizer.lr"] = _HEAD_LR
    return choices


def _fewest_for(folds: int) -> int:
    return math.ceil((folds + 1) / SCORED_SHARE)


def _is_uneven(data: DataSummary) -> bool:
    sizes = class_sizes(data).values()
    return max(sizes) >= _UNEVEN_RATIO * min(sizes)
