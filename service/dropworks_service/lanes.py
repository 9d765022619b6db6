"""How many threads each kind of call may use, so that no kind waits behind another."""

from anyio import CapacityLimiter


class Lanes:
    """Whoever waits for a lane holds neither a thread nor a connection.

    Readers get few threads, because each busy thread slows all others under Python's global lock.
    All lanes together leave part of the database's pool to authentication and the dispatcher.
    """

    def __init__(self) -> None:
        self.requests = CapacityLimiter(4)
        """Users' requests that read the database."""
        self.streams = CapacityLimiter(1)
        """The pages of event streams and exports, and the long polls of sweeps' drivers."""
        self.drivers = CapacityLimiter(1)
        """The writes of sweeps' drivers, of which hundreds may come at once."""
        self.runners = CapacityLimiter(4)
        """The claims and reports of runners."""
