"""Who dispatches, and what the dispatcher last saw of Ray."""

from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import Connection, select, update

from dropworks.schemas import Links
from dropworks_service.database import rows
from dropworks_service.database.engine import now
from dropworks_service.database.tables import ClusterRow
from dropworks_service.queue.capacity import Capacity, Node

TERM_SECONDS = 5.0
"""A dispatcher that has been silent for this long is replaced."""
_RAY_SILENCE_SECONDS = 8.0


@dataclass(frozen=True)
class ClusterState:
    """What the dispatcher last recorded, as of `now`."""

    now: float
    dispatcher: str | None
    silence: float
    """Seconds since any dispatcher last ran."""
    capacity: Capacity
    head_id: str | None
    ray_is_up: bool
    dashboard_url: str | None
    storage_fault: str | None
    """Why the dispatcher can't write to the storage."""

    def links(self, url: str, page: str, job_id: str | None) -> Links:
        job = f"{self.dashboard_url}/#/jobs/{job_id or ''}".rstrip("/")
        return Links(page=f"{url}/{page}", dashboard=job if self.dashboard_url else None)


def read(connection: Connection) -> ClusterState:
    row = rows.one(connection, select(ClusterRow))
    time = connection.execute(select(now())).scalar_one()
    return ClusterState(
        now=time,
        dispatcher=row.dispatcher,
        silence=time - (row.dispatched_at or 0),
        capacity=capacity_of(row.nodes or []),
        head_id=row.head_id,
        ray_is_up=time - (row.ray_seen_at or 0) < _RAY_SILENCE_SECONDS,
        dashboard_url=row.dashboard_url,
        storage_fault=row.storage_fault,
    )


def capacity_of(nodes: list[dict[str, int]]) -> Capacity:
    return Capacity(tuple(Node(**node) for node in nodes))


def nodes_of(capacity: Capacity) -> list[dict[str, int]]:
    return [asdict(node) for node in capacity.nodes]


def change(connection: Connection, **values: Any) -> None:
    connection.execute(update(ClusterRow).values(values))


def saw_ray(connection: Connection, capacity: Capacity, head_id: str, dashboard_url: str) -> None:
    nodes = nodes_of(capacity)
    change(connection, nodes=nodes, head_id=head_id, dashboard_url=dashboard_url, ray_seen_at=now())
