"""Random masks."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_LEVELS = 256


def random_mask(shape: Sequence[int], p: float, like: Tensor) -> Tensor:
    """Independent draws of 0 (with probability `p`) or 1, with the dtype and device of `like`.

    `torch.manual_seed` makes the draws reproducible.
    """
    if not 0 <= p < 1:
        raise ValueError(f"the dropout ratio should be from 0 to below 1, got {p}")
    if not _can_draw_with_numpy(like):
        return like.new_empty(shape).bernoulli_(1 - p)
    # torch's CPU generator is slow because it draws one number for each unit. Here a unit needs
    # only one random byte, so each 64-bit draw serves eight units.
    count, threshold = math.prod(shape), int(p * _LEVELS)
    random = np.random.Generator(np.random.SFC64(int(torch.randint(2**62, (), device="cpu"))))
    draws = random.bit_generator.random_raw(count // 8 + 1).view(np.uint8)[:count]
    keep = np.greater_equal(draws, threshold, out=draws.view(np.bool_))
    # Comparing a byte rounds p down to a multiple of 1/256. To make up the remainder exactly, drop
    # a Poisson-distributed number of further units at uniformly random positions, which hits each
    # unit independently with the missing probability.
    hits = random.poisson(count * math.log((1 - threshold / _LEVELS) / (1 - p)))
    keep[random.integers(max(count, 1), size=hits)] = False
    return torch.from_numpy(draws).view(shape).to(like.dtype)


def _can_draw_with_numpy(like: Tensor) -> bool:
    """False under compilation, which would freeze a NumPy draw into the graph as a constant."""
    return like.is_cpu and not torch.compiler.is_compiling()
