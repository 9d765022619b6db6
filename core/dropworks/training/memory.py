"""Knowing that a run can't fit before it starts, and what to lower when it doesn't."""

import psutil
import torch
from torch import Tensor

from dropworks.errors import ExperimentError
from dropworks.machine import memory_limit
from dropworks.models.network import Network, unchanged_buffers
from dropworks.spec import ExperimentSpec


def what_to_lower(spec: ExperimentSpec) -> str:
    sizes = {
        "training.batch_size": spec.training.batch_size,
        "dropout.samples": spec.dropout.samples,
        "training.batch_repeats": spec.training.batch_repeats,
        "dataset.image_size": spec.dataset.image_size or 1,
    }
    fields = " or ".join(f"{field} (now {size})" for field, size in sizes.items() if size > 1)
    return f"lower {fields}, or choose a smaller model" if fields else "choose a smaller model"


def usable_memory() -> int:
    """This process's own and the machine's spare memory, within its container's limit."""
    usable: int = psutil.virtual_memory().available + psutil.Process().memory_info().rss
    return min(usable, memory_limit())


def trunk_activations(network: Network, inputs: Tensor, views: int) -> int:
    """The numbers that the trunk keeps for each example until the backward pass, from a trial."""
    state = {tensor.untyped_storage().data_ptr() for tensor in network.state_dict().values()}
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> None:
        if (address := tensor.untyped_storage().data_ptr()) not in state:
            kept[address] = tensor.detach()

    hooks = torch.autograd.graph.saved_tensors_hooks(keep, lambda _: torch.empty(0))
    with unchanged_buffers(network), hooks:
        network.train().features(inputs, views)
    return sum(tensor.numel() for tensor in kept.values()) // len(inputs)


def step_bytes(
    spec: ExperimentSpec,
    network: Network,
    *,
    activations: int,
    examples: int,
    classes: int,
    itemsize: int,
) -> int:
    """A lower bound on one worker's memory during a step on so many examples."""
    trained = sum(weight.nbytes for weight in network.parameters() if weight.requires_grad)
    moments = 2 if spec.optimizer.name != "sgd" else spec.optimizer.momentum > 0
    weights = sum(weight.nbytes for weight in network.parameters()) + (1 + moments) * trained
    rows, samples = examples * spec.training.batch_repeats, spec.dropout.samples
    # Each site holds a mask, the masked values and their gradient.
    linears = [linear for site in network.sites for linear in site.linears]
    masked = sum(spec.dropout.mask_size(linear, rows) for linear in linears)
    logits = 3 * rows * classes
    return weights + itemsize * (rows * activations + samples * (3 * masked + logits))


def check_fits(spec: ExperimentSpec, needed: int, usable: float, holder: str = "machine") -> None:
    """The kernel kills a process that outgrows the RAM, so there would be no error to catch."""
    if needed > usable:
        raise ExperimentError(
            f"out of memory: a step needs at least {needed / 2**30:,.1f} GiB, and this {holder} "
            f"has {usable / 2**30:.1f} GiB to give: {what_to_lower(spec)}"
        )
