"""Routes for those who run the service: the queue and health."""

from contextlib import suppress

import httpx
from fastapi import APIRouter, Response
from sqlalchemy.exc import SQLAlchemyError

from dropworks.resources import Health, Queue
from dropworks_service.api.dependencies import TheService
from dropworks_service.store import cluster, queue

router = APIRouter(tags=["operations"])
public = APIRouter(tags=["operations"])


@router.get("/queue")
def get_queue(service: TheService) -> Queue:
    """What runs, who waits, and for what."""
    with service.database.read() as connection:
        return queue.overview(connection)


@public.get("/healthz", responses={503: {"model": Health, "description": "One of them is down"}})
def get_health(service: TheService, response: Response) -> Health:
    """Asks the database and Ray, at each call. Needs no token."""
    health = Health(database=False, ray=False, storage=True)
    with suppress(SQLAlchemyError), service.database.read() as connection:
        health.database = bool(cluster.read(connection))
    with suppress(httpx.HTTPError):
        health.ray = bool(service.ray and service.ray.nodes(timeout=3))
    response.status_code = 200 if health.database and health.ray else 503
    return health
