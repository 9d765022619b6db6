"""The plugins that the admin has added. The server stores their source, and never runs it."""

from dropworks_service.plugins.files import add, added, listed, remove
from dropworks_service.plugins.permission import check_allowed

__all__ = ["add", "added", "check_allowed", "listed", "remove"]
