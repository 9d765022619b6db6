"""Loss and error on a split, with each example counted once whatever the number of workers."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dropworks.data.splits import Split
from dropworks.export import Classifier
from dropworks.training.team import Team

_BATCH_PIXELS = 2**16


def evaluate(
    model: Classifier,
    split: Split,
    resident: Tensor | None,
    team: Team,
    min_batch: int,
    between: Callable[[], None],
) -> tuple[float, float]:
    """All workers call `between` equally often, so it may hold a collective."""
    device = model.mean.device
    size = max(min_batch, _BATCH_PIXELS // model.preprocessing.image_size**2)
    chunks = torch.arange(len(split)).split(size)
    mine = slice(team.rank, None, team.size)
    images = split.batches(chunks[mine]) if resident is None else resident.split(size)[mine]
    batches = zip(split.labels.to(device).split(size)[mine], images, strict=True)
    totals = torch.zeros(2, dtype=torch.float64, device=device)
    model.eval()
    for _ in range(0, len(chunks), team.size):
        between()
        with team.holding_faults():
            if batch := next(batches, None):
                labels, logits = batch[0], model.logits(batch[1])
                loss = cross_entropy(logits.double(), labels, reduction="sum")
                totals += torch.stack([loss, (logits.argmax(1) != labels).sum()])
    team.agree()
    team.sum(totals)
    loss_sum, wrong = totals.tolist()
    return loss_sum / len(split), wrong / len(split)
