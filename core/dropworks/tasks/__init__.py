"""What a model learns: a loss and its metrics. Importing this needs no torch."""

from dropworks.tasks.base import Metric, Task
from dropworks.tasks.classification import Classification

__all__ = ["METRICS", "TASKS", "Metric", "Task", "metric_of", "spoken"]

TASKS: dict[str, Task] = {"classification": Classification()}
METRICS = {metric.name: metric for task in TASKS.values() for metric in task.metrics}


def metric_of(field: str) -> Metric:
    """The metric behind a recorded field, such as `error` for `val_error`."""
    return METRICS[field.partition("_")[2]]


def spoken(field: str) -> str:
    """A field such as `val_error` in words: `validation error`."""
    return field.replace("val_", "validation ").replace("train_", "training ").replace("_", " ")
