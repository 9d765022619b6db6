"""A rough estimate of how long runs take. The sweep itself keeps to the budget by the clock."""

import math
from typing import NamedTuple

from dropworks.spec import ExperimentSpec

RUNNER_START_SECONDS = 22.0
"""From a submission to the first step, with room for a first import of torch from a cold disk."""

_FLOPS_PER_PIXEL = {
    "mlp": 1.5e3,
    "poster_cnn": 6.5e3,
    "squeezenet": 30e3,
    "timm/resnet18": 72e3,
    "timm/": 160e3,  # ResNet-50's
    "cnn8": 280e3,
    "vgg16": 620e3,
}
"""Of a forward pass, by the start of the model's name."""
_UNKNOWN_FLOPS_PER_PIXEL = _FLOPS_PER_PIXEL["poster_cnn"]
"""Low, so that a user's own model is not refused, or denied data, on a mere guess."""
_CORE_FLOPS, _GPU_FLOPS = 100e9, 10e12
_RUN_SECONDS, _EPOCH_SECONDS, _STEP_SECONDS = 0.2, 0.005, 0.002
"""What a run, an epoch and a step take whatever the model, as a mean over the methods."""
_BACKBONE_LOAD_SECONDS = 0.2
_PLUGIN_SIDE, _BACKBONE_SIDE = 28, 224
_STEPS_TO_SETTLE, _STEPS_FOR_A_HEAD = 700, 200
_FEWEST_EPOCHS, _MOST_EPOCHS = 12, 80


class Cluster(NamedTuple):
    cpus: int
    gpus: int = 0


class Sizes(NamedTuple):
    """The examples of one run."""

    train: int
    val: int
    test: int


class Cost(NamedTuple):
    run: float
    """The seconds of one run."""
    setup: float
    """The seconds before the first run: a frozen backbone's one pass over the images."""
    runners: int
    """How many runs go on at once."""

    def seconds(self, runs: int) -> float:
        return self.setup + math.ceil(runs / self.runners) * self.run


def cost(spec: ExperimentSpec, epochs: int | None, sizes: Sizes, cluster: Cluster) -> Cost:
    """`epochs` is None where a pilot will choose them."""
    resources = spec.resources
    cores = resources.cpus_per_worker or 1
    gpus = min(cluster.gpus, 1) if resources.gpus_per_worker is None else resources.gpus_per_worker
    workers = int(cluster.gpus / gpus) if gpus else cluster.cpus // cores
    runners = max(workers // resources.workers, 1)
    speed = resources.workers * (_GPU_FLOPS * gpus if gpus else _CORE_FLOPS * cores)
    forward = _forward_flops(spec) / speed
    steps = math.ceil(sizes.train / spec.training.batch_size)
    needed = _STEPS_FOR_A_HEAD if spec.model.freeze else _STEPS_TO_SETTLE
    epochs = epochs or min(max(needed // steps, _FEWEST_EPOCHS), _MOST_EPOCHS)
    run = _RUN_SECONDS + epochs * (_EPOCH_SECONDS + steps * _STEP_SECONDS)
    if spec.model.pretrained:
        run += _BACKBONE_LOAD_SECONDS
    if spec.model.freeze and not (spec.dataset.augment.crop or spec.dataset.augment.flip):
        return Cost(run, forward * sum(sizes), runners)
    passes = 1 if spec.model.freeze else 3  # The backward pass costs two forward ones.
    return Cost(
        run + forward * (epochs * (passes * sizes.train + sizes.val) + sizes.test), 0, runners
    )


def _forward_flops(spec: ExperimentSpec) -> float:
    known = (flops for name, flops in _FLOPS_PER_PIXEL.items() if spec.model.name.startswith(name))
    side = spec.dataset.image_size or (_PLUGIN_SIDE if spec.plugin("dataset") else _BACKBONE_SIDE)
    return next(known, _UNKNOWN_FLOPS_PER_PIXEL) * side**2
