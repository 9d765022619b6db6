"""Random masks."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_LEVELS = 256


def random_mask(shape: Sequence[int], p: float, like: Tensor) -> Tensor:
    """Independent draws of 0 (with probability `p`) or 1, in the type and on the device of `like`.

    They follow `torch.manual_seed`.
    """
    if not 0 <= p < 1:
        raise ValueError(f"the dropout ratio should be from 0 to below 1, got {p}")
    if not _draws_on_the_host(like):
        return like.new_empty(shape).bernoulli_(1 - p)
    # On the CPU, torch draws one number at a time. Here each 64-bit word serves eight units.
    count, threshold = math.prod(shape), int(p * _LEVELS)
    random = np.random.Generator(np.random.SFC64(int(torch.randint(2**62, (), device="cpu"))))
    draws = random.bit_generator.random_raw(count // 8 + 1).view(np.uint8)[:count]
    keep = np.greater_equal(draws, threshold, out=draws.view(np.bool_))
    # A byte resolves p to 1/256. A Poisson number of hits at uniform places drops each unit
    # independently, at the rate that makes up the rest exactly.
    hits = random.poisson(count * math.log((1 - threshold / _LEVELS) / (1 - p)))
    keep[random.integers(max(count, 1), size=hits)] = False
    return torch.from_numpy(draws).view(shape).to(like.dtype)


def _draws_on_the_host(like: Tensor) -> bool:
    """A recorded graph would keep one such draw for ever."""
    return like.is_cpu and not torch.compiler.is_compiling()
