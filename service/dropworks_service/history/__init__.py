"""Filtering, ordering and paging the experiments and the sweeps."""

from dropworks_service.history.search import columns, matching, numbered, page

__all__ = ["columns", "matching", "numbered", "page"]
