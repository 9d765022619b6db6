"""Routes for those who run the service: the queue and health."""

from contextlib import suppress

import httpx
from fastapi import APIRouter, Response
from sqlalchemy.exc import SQLAlchemyError

from dropworks.schemas import Health, Queue
from dropworks_service.api.dependencies import TheService
from dropworks_service.queue import cluster, jobs, waiting

router = APIRouter(tags=["operations"])
public = APIRouter(tags=["operations"])


@router.get("/queue")
def get_queue(service: TheService) -> Queue:
    """What runs, who waits, and for what."""
    with service.database.read() as connection:
        return waiting.overview(connection)


@public.get("/healthz", responses={503: {"model": Health, "description": "One of them is down"}})
def get_health(service: TheService, response: Response) -> Health:
    """Asks the database and Ray at each call, and the storage's latest probes. Needs no token."""
    # A disk that is full may also keep the dispatcher from noting that in the database.
    health = Health(database=False, ray=False, storage=not service.storage_watch.fault)
    with suppress(SQLAlchemyError), service.database.read() as connection:
        if cluster.read(connection).storage_fault or jobs.storage_fault(connection):
            health.storage = False
        health.database = True
    with suppress(httpx.HTTPError):
        health.ray = bool(service.ray and service.ray.nodes(timeout=3))
    response.status_code = 200 if health.database and health.ray and health.storage else 503
    return health
