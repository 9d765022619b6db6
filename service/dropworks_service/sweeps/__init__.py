"""Sweeps: their life cycle, trials, ASHA, the confirmation and comparisons."""

from dropworks_service.sweeps.lifecycle import (
    advance_all,
    foreseen,
    get,
    lose_driver,
    move_most,
    present,
    resume,
    stop,
    submit,
    undriven,
)

__all__ = [
    "advance_all",
    "foreseen",
    "get",
    "lose_driver",
    "move_most",
    "present",
    "resume",
    "stop",
    "submit",
    "undriven",
]
