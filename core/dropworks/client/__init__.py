"""A typed client for the REST API: `Client().submit(spec).wait()`."""

from dropworks.client.client import Client
from dropworks.client.handles import ExperimentHandle, Handle, SweepHandle
from dropworks.client.transport import ApiError, ClientError, Unreachable

__all__ = [
    "ApiError",
    "Client",
    "ClientError",
    "ExperimentHandle",
    "Handle",
    "SweepHandle",
    "Unreachable",
]
