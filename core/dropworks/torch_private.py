"""Every private name of torch that we use. A test holds each, and pyproject.toml bounds torch."""

import torch
from torch import nn, optim
from torch.utils._pytree import tree_map_only

__all__ = ["cpu_has_bfloat16", "has_forward_hooks", "skip_capture_check", "tree_map_only"]

# The method's name differs between the releases of torch that we support.
CAPTURE_CHECKS = ("_cuda_graph_capture_health_check", "_accelerator_graph_capture_health_check")


def cpu_has_bfloat16() -> bool:
    return bool(torch.cpu._is_avx512_bf16_supported())


def has_forward_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def skip_capture_check(optimizer: optim.Optimizer) -> None:
    """Keep the optimizer's step from asking the current GPU whether it is capturing a graph.

    Adam asks even for weights on the CPU. That opens a context on GPU 0, which takes some hundred
    MB of the memory of whichever run is using it.
    """
    for name in CAPTURE_CHECKS:
        setattr(optimizer, name, lambda: None)
