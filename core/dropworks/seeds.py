"""All randomness derives from (seed, purpose, position), so a resume needs no saved generator."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

CPU = torch.device("cpu")


def derive(seed: int, purpose: str, *position: int) -> int:
    digest = hashlib.blake2b(repr((seed, purpose, position)).encode(), digest_size=7).digest()
    return int.from_bytes(digest)


def seed_generators(seed: int, device: torch.device = CPU, *, for_plugins: bool) -> None:
    """Seed the CPU's and this device's generators. `torch.manual_seed` takes far longer.

    A plugin's code may also draw from Python's and NumPy's global generators.
    """
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    if for_plugins:
        random.seed(seed)
        np.random.seed(seed % 2**32)


@contextmanager
def restoring_generators(device: torch.device = CPU) -> Iterator[None]:
    """Put every generator that `seed_generators` sets back as it was before the block."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([device.index] * (device.type == "cuda"), device_type="cuda"):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
