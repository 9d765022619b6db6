"""Experiments: their life cycle, their forks and their files."""

from dropworks_service.experiments.lifecycle import (
    get,
    present,
    requeue_running,
    resume,
    resume_all,
    stop,
    stop_all,
    submit,
    submit_all,
)

__all__ = [
    "get",
    "present",
    "requeue_running",
    "resume",
    "resume_all",
    "stop",
    "stop_all",
    "submit",
    "submit_all",
]
