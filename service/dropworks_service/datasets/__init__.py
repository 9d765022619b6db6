"""Which data sets a spec may name, and which work still needs one."""

from dropworks_service.datasets.names import check_named
from dropworks_service.datasets.usage import unfinished_on

__all__ = ["check_named", "unfinished_on"]
