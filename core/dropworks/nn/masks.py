"""Random masks."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_LEVELS = 2**16


def random_mask(shape: Sequence[int], p: float, like: Tensor) -> Tensor:
    """Independent draws of 0 (with probability `p`) or 1, in the type and on the device of `like`.

    They follow `torch.manual_seed`.
    """
    if not 0 <= p < 1:
        raise ValueError(f"the dropout ratio should be from 0 to below 1, got {p}")
    if not like.is_cpu or torch.compiler.is_compiling():
        return like.new_empty(shape).bernoulli_(1 - p)
    # On the CPU, torch draws one number at a time. Here each 64-bit word serves four units.
    count = math.prod(shape)
    source = np.random.SFC64(int(torch.randint(2**62, (), device="cpu")))
    draws = source.random_raw(count // 4 + 1).view(np.uint16)
    # Rounding the threshold at random keeps the rate exact between two of the levels.
    threshold = int(p * _LEVELS + int(draws[-1]) / _LEVELS)
    keep = (draws[:count] >= threshold).view(np.uint8)
    return torch.from_numpy(keep).view(shape).to(like.dtype)
