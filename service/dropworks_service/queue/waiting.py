"""The queue as users see it, with what each experiment waits for."""

from functools import cached_property

from sqlalchemy import Connection, func, select

from dropworks.protocol import Shape
from dropworks.schemas import Queue, QueueEntry, Status
from dropworks_service.database import rows
from dropworks_service.database.tables import ExperimentRow
from dropworks_service.queue import cluster, jobs
from dropworks_service.queue.order import IS_QUEUED, ORDER, front
from dropworks_service.queue.plan import plan

_MAX_LISTED = 1000
_WHY_SLOW = ": the nodes may be busy with other work, or unable to reach DROPWORKS_WORKER_URL"


class Waiting:
    """Says what queued experiments wait for, from the plan that the dispatcher follows."""

    def __init__(self, connection: Connection, seen: cluster.ClusterState) -> None:
        self._connection, self._seen = connection, seen

    def reason(self, row: ExperimentRow) -> str | None:
        stored = row.status_reason
        if row.stop_as:
            return f"stopping: {stored}"
        if row.status != Status.QUEUED:
            return stored
        return "; ".join(filter(None, [stored, self._cause(row)]))

    @property
    def for_storage(self) -> str | None:
        """Set while the server can't write to the storage, which holds up all work."""
        fault = self._seen.storage_fault
        return fault and f"waiting for the storage: the server {fault}"

    def _cause(self, row: ExperimentRow) -> str:
        shape = Shape.model_validate(row)
        if not self._seen.ray_is_up:
            return "waiting for Ray, which is not running"
        if self.for_storage:
            return self.for_storage
        if not row.fits:
            return f"waiting for nodes: it needs {shape}, and the cluster has {self._seen.capacity}"
        served, first_unserved, slow = self._planned
        if row.id in served:
            return "waiting for its runner to start" + _WHY_SLOW * slow
        if self._runners_storage_fault:
            return f"waiting for the storage: {self._runners_storage_fault}"
        if first_unserved in (row.id, None):
            return f"waiting for {shape} to come free"
        return f"waiting behind {first_unserved}, which is ahead in the queue"

    @cached_property
    def _runners_storage_fault(self) -> str | None:
        return jobs.storage_fault(self._connection)

    @cached_property
    def _planned(self) -> tuple[set[str], str | None, bool]:
        """The ids that get a runner, the first that doesn't, and whether a runner is overdue."""
        line = front(self._connection)
        planned = plan(self._seen.capacity, jobs.runners(self._connection), [*line.values()])
        ids, served = list(line), planned.served
        return set(ids[:served]), next(iter(ids[served:]), None), planned.slow


def overview(connection: Connection) -> Queue:
    seen = cluster.read(connection)
    waiting = Waiting(connection, seen)

    def entry(row: ExperimentRow, position: int | None) -> QueueEntry:
        resources = str(Shape.model_validate(row))
        extra = {"status_reason": waiting.reason(row), "resources": resources, "position": position}
        return QueueEntry.model_validate({**vars(row), **extra})

    ordered = select(ExperimentRow).order_by(*ORDER).limit(_MAX_LISTED)
    running = rows.every(connection, ordered.where(ExperimentRow.status == Status.RUNNING))
    queued = rows.every(connection, ordered.where(IS_QUEUED))
    return Queue(
        cluster=str(seen.capacity),
        cpus=sum(node.cpus for node in seen.capacity.nodes),
        gpus=sum(node.gpus for node in seen.capacity.nodes),
        waiting=connection.execute(select(func.count()).where(IS_QUEUED)).scalar_one(),
        items=[entry(row, None) for row in running]
        + [entry(row, position) for position, row in enumerate(queued, 1)],
    )
