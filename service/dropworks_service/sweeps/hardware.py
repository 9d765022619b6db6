"""What a sweep's runs take of the cluster, and how many of them fit at once."""

from bisect import bisect
from collections.abc import Sequence

from dropworks.protocol import Shape
from dropworks.spec.experiment import ResourcesSpec
from dropworks.spec.sweep import SweepSpec
from dropworks_service.queue.capacity import Capacity

_MAX_SLOTS = 64
_SIDE_BY_SIDE = 8
"""The runs of a confirmation's first look."""


def shape_for(
    capacity: Capacity, spec: SweepSpec, request: ResourcesSpec, *, can_grow: bool = True
) -> Shape:
    """A race has many runs, and cores do more on a run each than together on one."""
    shape = capacity.shape_for(request, can_grow=can_grow)
    if spec.races and not (request.cpus_per_worker or shape.gpus):
        while shape.cpus > 1 and not capacity.holds([shape] * _SIDE_BY_SIDE):
            shape = shape.model_copy(update={"cpus": shape.cpus - 1})
    return shape


def slots(capacity: Capacity, shapes: Sequence[Shape]) -> int:
    """How many runs of the smallest of these shapes fit at once, and at least one."""
    counts = range(2, _MAX_SLOTS + 1)
    return 1 + bisect(counts, False, key=lambda n: not any(capacity.holds([s] * n) for s in shapes))
