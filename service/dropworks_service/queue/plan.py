"""Which runners should exist, given the queue."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from dropworks.protocol import Shape
from dropworks_service.queue.capacity import Capacity

_SLOW_START_SECONDS = 45


@dataclass(frozen=True)
class Runner:
    id: str
    shape: Shape
    busy: bool = False
    ready: bool = True
    """Whether its workers have started."""
    idle_for: float = 0
    storage_fault: str | None = None
    """Why it can't write to the storage. Meanwhile it holds its resources, and serves nobody."""


@dataclass
class Plan:
    served: int = 0
    """How many experiments from the head of the queue have a runner, or will."""
    slow: bool = False
    """Whether one of those runners should have started by now."""
    start: list[Shape] = field(default_factory=list)
    retire: list[Runner] = field(default_factory=list)
    spare: list[Runner] = field(default_factory=list)


def plan(capacity: Capacity, runners: Sequence[Runner], queue: Sequence[Shape]) -> Plan:
    """Serve the queue in order, up to the first experiment that has to wait.

    No later experiment gets a runner, so freed resources collect until the waiting one fits.
    """
    taken = [runner.shape for runner in runners if runner.busy or runner.storage_fault]
    idle = [runner for runner in runners if not (runner.busy or runner.storage_fault)]
    result = Plan(spare=sorted(idle, key=lambda runner: (not runner.ready, runner.idle_for)))
    for shape in queue:
        if not capacity.holds([*taken, shape]):
            break
        if match := next((runner for runner in result.spare if runner.shape == shape), None):
            result.spare.remove(match)
            # Ray may have placed workers differently from `holds`, and left no room for this one.
            result.slow |= not match.ready and match.idle_for > _SLOW_START_SECONDS
        else:
            result.start.append(shape)
        taken.append(shape)
        result.served += 1

    placed = [runner for runner in result.spare if runner.ready or capacity.holds([runner.shape])]
    while placed and (result.slow or not capacity.holds([*taken, *(r.shape for r in placed)])):
        result.retire.append(placed.pop())
        result.spare.remove(result.retire[-1])
    return result
