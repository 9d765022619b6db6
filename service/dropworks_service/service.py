"""What the routes and the dispatcher of one server share."""

import threading
from dataclasses import dataclass, field

from dropworks.storage import Storage
from dropworks.storage.watch import StorageWatch
from dropworks_service.database.engine import Database
from dropworks_service.lanes import Lanes
from dropworks_service.ray.api import RayApi
from dropworks_service.settings import ServerSettings


@dataclass
class Service:
    settings: ServerSettings
    database: Database
    storage: Storage
    url: str
    """Where users reach this server."""
    on_loopback: bool = False
    """Whether it listens on a loopback address only."""
    ray: RayApi | None = None
    """None where the server only opens the history, and while the embedded Ray restarts."""
    closing: threading.Event = field(default_factory=threading.Event)
    """Set at shutdown, to end streams and long polls."""
    lanes: Lanes = field(default_factory=Lanes)
    storage_watch: StorageWatch = field(init=False)
    """The dispatcher starts it."""

    def __post_init__(self) -> None:
        self.storage_watch = StorageWatch(self.storage)
