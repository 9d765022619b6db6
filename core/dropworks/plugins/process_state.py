"""Undoing a plugin's changes to global settings, which would otherwise reach later experiments."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.backends import cuda, cudnn, mkldnn

_DEVICE_TYPES = ("cpu", "cuda")


def _set_default_device(device: torch.device) -> None:
    # Any device but None installs a hook that slows every call of torch.
    torch.set_default_device(None if device.type == "cpu" else device)


def _attribute(owner: object, name: str) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    return partial(getattr, owner, name), partial(setattr, owner, name)


_SETTINGS: list[tuple[Callable[[], Any], Callable[[Any], Any]]] = [
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_default_device, _set_default_device),
    (torch.is_grad_enabled, torch.set_grad_enabled),
    (torch.get_num_threads, torch.set_num_threads),
    (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    (cuda.flash_sdp_enabled, cuda.enable_flash_sdp),
    *(
        (partial(torch.is_autocast_enabled, each), partial(torch.set_autocast_enabled, each))
        for each in _DEVICE_TYPES
    ),
    *(_attribute(cudnn, name) for name in ("enabled", "benchmark", "deterministic", "allow_tf32")),
    _attribute(mkldnn, "enabled"),
    _attribute(sys, "stdout"),
    _attribute(sys, "stderr"),
]
"""The function that reads each setting, and the one that writes it."""


@contextmanager
def restored_settings() -> Iterator[None]:
    """After the block, torch's settings, the output streams and the directory are as before."""
    with chdir(Path.cwd()), ExitStack() as stack:
        for read, write in _SETTINGS:
            stack.callback(_restore, read, write, read())
        yield


def _restore(read: Callable[[], Any], write: Callable[[Any], Any], before: object) -> None:
    """Writing has side effects, as on the thread pools, so an unchanged setting is left alone."""
    try:
        changed = read() != before
    except RuntimeError:  # torch won't read a precision that was set through its newer interface
        changed = True
    if changed:
        write(before)
