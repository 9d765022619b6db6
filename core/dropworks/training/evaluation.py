"""Predictions on a held-out split. Each example counts once, whatever the number of workers."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch

from dropworks import predictions
from dropworks.inputs import Input
from dropworks.inputs.base import in_ranges
from dropworks.models.network import Network
from dropworks.plugins.tracebacks import blaming
from dropworks.predictions import HeldOut
from dropworks.spec import ExperimentSpec
from dropworks.tasks.base import Array
from dropworks.training.batches import shard_width
from dropworks.training.workers import WorkerGroup


class Evaluation(NamedTuple):
    scores: dict[str, float | None]
    """Each metric by its name."""
    columns: dict[str, Array]
    """The predictions, in the order of the split."""


def evaluate(
    spec: ExperimentSpec,
    network: Network,
    data: Input,
    role: HeldOut,
    workers: WorkerGroup,
    between_batches: Callable[[], None],
) -> Evaluation:
    """All workers get the same result. They call `between_batches` alike, so it may sync them."""
    task, targets = spec.task, data.targets[role]
    width = shard_width(spec, len(data.targets["train"]), workers.size)
    size, count = max(width, data.evaluation_batch_size), len(targets)
    chunks = in_ranges(count, size)
    mine = chunks[workers.rank :: workers.size]
    batches, outputs = data.held_out(role, mine), []
    plugin_paths = spec.available.paths()
    network.eval()
    for _ in range(0, len(chunks), workers.size):
        between_batches()
        with workers.deferring_errors(), blaming(plugin_paths):
            if (batch := next(batches, None)) is not None:
                outputs.append(network.infer(batch).detach())
    with workers.failing_together():
        exact = [each.to("cpu", torch.promote_types(each.dtype, torch.float32)) for each in outputs]
    by_rank = workers.gather([each.numpy() for each in exact])
    in_order = [by_rank[n % workers.size][n // workers.size] for n in range(len(chunks))]
    with workers.failing_together():
        columns = task.columns(np.concatenate(in_order), targets.numpy())
        scores = task.scores(columns)
        # The loss is summed by torch and by batch, as in training, which fixes its last bits.
        total, loss = task.metrics[0].total, 0.0
        assert total
        for each, its_targets in zip(in_order, targets.split(size), strict=True):
            loss += total(torch.from_numpy(each), its_targets).item()
    return Evaluation(scores | {"loss": loss / count}, columns)


def predictions_file(
    spec: ExperimentSpec, data: Input, evaluations: Mapping[HeldOut, Evaluation]
) -> bytes:
    classes, train = data.summary.classes, data.targets["train"].numpy()
    splits, trivial = {}, {}
    for role, evaluation in evaluations.items():
        origins = data.origins[role]
        saved_in = (origins.splits[:, None] == predictions.SAVED_SPLITS).argmax(1)
        splits[role] = evaluation.columns | {"saved_in": saved_in, "example": origins.rows}
        trivial[role] = spec.task.trivial_scores(train, data.targets[role].numpy(), len(classes))
    return predictions.encode(
        splits,
        trivial,
        task=spec.task.name,
        classes=classes,
        train_examples=len(train),
        files={role: data.origins[role].files for role in evaluations},
    )
