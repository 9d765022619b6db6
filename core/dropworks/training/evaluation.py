"""The metrics on a held-out split. Each example counts once, whatever the number of workers."""

from collections.abc import Callable

import torch

from dropworks.data.examples import Role
from dropworks.inputs import Input
from dropworks.models.network import Network
from dropworks.plugins.tracebacks import blaming
from dropworks.spec import ExperimentSpec
from dropworks.training.batches import shard_width
from dropworks.training.workers import WorkerGroup


def evaluate(
    spec: ExperimentSpec,
    network: Network,
    data: Input,
    role: Role,
    workers: WorkerGroup,
    between_batches: Callable[[], None],
) -> dict[str, float]:
    """Each metric by its name. All workers call `between_batches` equally often."""
    metrics, targets = spec.task.metrics, data.targets[role].to(workers.device)
    width = shard_width(spec, len(data.targets["train"]), workers.size)
    size, count = max(width, data.evaluation_batch_size), len(targets)
    chunks = [range(start, min(start + size, count)) for start in range(0, count, size)]
    mine = chunks[workers.rank :: workers.size]
    batches = zip(mine, data.held_out(role, mine), strict=True)
    totals = torch.zeros(len(metrics), dtype=torch.float64, device=workers.device)
    plugin_paths = spec.available.paths()
    network.eval()
    for _ in range(0, len(chunks), workers.size):
        between_batches()
        with workers.deferring_errors(), blaming(plugin_paths):
            if batch := next(batches, None):
                chunk, outputs = batch[0], network.infer(batch[1])
                its_targets = targets[chunk.start : chunk.stop]
                totals += torch.stack([each.total(outputs, its_targets) for each in metrics])
    workers.sync()
    workers.sum(totals)
    return {each.name: total / count for each, total in zip(metrics, totals.tolist(), strict=True)}
