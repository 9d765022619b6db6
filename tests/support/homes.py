"""Servers that own a home as any does, and start quickly, since their Ray never answers."""

import socket
from contextlib import contextmanager

from tests.support.servers import Server


@contextmanager
def silent_ray():
    """The address of a port that is ours, and on which nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{closed.getsockname()[1]}"


@contextmanager
def without_ray(home, **settings):
    with silent_ray() as address, Server(home, ray_address=address, **settings) as server:
        yield server
