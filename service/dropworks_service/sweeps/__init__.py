"""Sweeps: their life cycle, trials, phases and comparisons."""

from dropworks_service.sweeps.lifecycle import (
    advance_all,
    get,
    lose_driver,
    move_all_but_last_batch,
    needing_drivers,
    possible_specs,
    present,
    resume,
    stop,
    submit,
)

__all__ = [
    "advance_all",
    "get",
    "lose_driver",
    "move_all_but_last_batch",
    "needing_drivers",
    "possible_specs",
    "present",
    "resume",
    "stop",
    "submit",
]
