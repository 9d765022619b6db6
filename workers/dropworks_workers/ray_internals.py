"""Every private name of Ray that the Jobs use. A test holds each, and pyproject.toml bounds Ray."""

from ray.train.v2._internal.exceptions import InsufficientClusterResourcesError
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.train.v2.api.exceptions import TrainingFailedError

__all__ = ["DataParallelTrainer", "TrainingFailedError", "exceeds_the_autoscaler"]


def exceeds_the_autoscaler(error: TrainingFailedError) -> bool:
    """Whether the workers need more than Ray's autoscaler may ever provide."""
    return isinstance(getattr(error, "controller_failure", None), InsufficientClusterResourcesError)
