"""Putting a server together, and running it."""

from dropworks_service.server.lifecycle import running

__all__ = ["running"]
