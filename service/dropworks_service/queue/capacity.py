"""What a cluster's nodes can hold."""

from collections.abc import Iterable
from dataclasses import dataclass

from dropworks.messages import counted, shown
from dropworks.protocol import Shape
from dropworks.spec.experiment import ResourcesSpec
from dropworks.validation import Problem, SpecError
from dropworks_service.errors import Unavailable

_MAX_DEFAULT_CPUS = 8
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Capacity:
    nodes: tuple[Node, ...]

    def __str__(self) -> str:
        cpus, gpus = sum(n.cpus for n in self.nodes), sum(n.gpus for n in self.nodes)
        nodes = counted(len(self.nodes), "node")
        return f"{counted(cpus, 'CPU')} and {counted(gpus, 'GPU')} on {nodes}"

    def holds(self, shapes: Iterable[Shape]) -> bool:
        """Whether these runners fit at once. A worker sits on one node, and on one GPU."""
        nodes = sorted(self.nodes, key=lambda node: node.gpus)  # use GPU nodes' cores last
        cpus = [node.cpus for node in nodes]
        gpus = [[1.0] * node.gpus for node in nodes]

        def place(worker: Shape) -> bool:
            for at, devices in enumerate(gpus):
                roomy = [i for i, free in enumerate(devices) if free + _ROUNDING >= worker.gpus]
                if cpus[at] >= worker.cpus and (roomy or not worker.gpus):
                    cpus[at] -= worker.cpus
                    if worker.gpus:
                        devices[roomy[0]] -= worker.gpus
                    return True
            return False

        largest_first = sorted(shapes, key=lambda shape: (shape.gpus, shape.cpus), reverse=True)
        return all(place(shape) for shape in largest_first for _ in range(shape.workers))

    def shape_for(self, request: ResourcesSpec, *, can_grow: bool) -> Shape:
        """Fill in a request's defaults, or refuse what the cluster can't meet."""
        if not self.nodes and not can_grow:
            raise Unavailable("The server has not reached Ray yet, so its resources are unknown.")
        if not any(node.cpus for node in self.nodes) and not can_grow:  # as after a head's restart
            raise Unavailable("No node with CPUs has joined Ray yet. Try again shortly.")
        gpus = request.gpus_per_worker
        if gpus is None:
            gpus = float(any(node.gpus for node in self.nodes))
        cpus = request.cpus_per_worker or self._default_cpus(request.workers, gpus)
        shape = Shape(workers=request.workers, cpus=cpus, gpus=gpus)
        if gpus > 1 or 0 < gpus < 0.01:
            field, value = "resources.gpus_per_worker", shown(gpus)
            message = (
                f"should be 0, or 0.01 to 1; add workers for more GPUs. The cluster has {self}"
            )
        elif not can_grow and not self.holds([shape]):
            field, value = "resources", shown(request.model_dump(exclude_none=True))
            message = f"asks for {shape}, but the cluster has {self}"
        else:
            return shape
        raise SpecError(Problem(field=field, value=value, message=message))

    def _default_cpus(self, workers: int, gpus: float) -> int:
        """The most cores with which the workers fit, leaving each GPU its share of a node's."""
        shares = [int(n.cpus * gpus / n.gpus) for n in self.nodes if n.gpus and gpus]
        for cpus in range(min([_MAX_DEFAULT_CPUS, *shares]), 1, -1):
            if self.holds([Shape(workers=workers, cpus=cpus, gpus=gpus)]):
                return cpus
        return 1
