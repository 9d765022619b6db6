"""Splits whose images stay on the GPU from one run to the next."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from dropworks.data.splits import Split

_MEMORY_SHARE = 0.25

_cached: WeakKeyDictionary[Split, Tensor] = WeakKeyDictionary()


def on_device(
    split: Split, device: torch.device, gpu_memory: float, *, evict: bool
) -> Tensor | None:
    """All of the split's images on the device, or None if they don't fit there.

    With `evict`, other splits give up their room where that is needed.
    """
    if (images := split.images) is None or device.type == "cpu":
        return images
    budget = _MEMORY_SHARE * gpu_memory
    if images.nbytes > budget:
        return None
    if split not in _cached or _cached[split].device != device:
        if images.nbytes + sum(other.nbytes for other in _cached.values()) > budget:
            if not evict:
                return None
            clear()
        _cached[split] = images.to(device)
    return _cached[split]


def clear() -> None:
    _cached.clear()
