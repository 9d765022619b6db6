"""Filtering, ordering and paging the experiments and the sweeps."""

from dropworks_service.history.search import matching, numbered, page

__all__ = ["matching", "numbered", "page"]
