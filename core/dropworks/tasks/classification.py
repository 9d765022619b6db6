"""One class for each example. Outputs are (B, classes) logits, and targets are class indices."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dropworks.tasks.base import Metric, Task

if TYPE_CHECKING:
    from torch import Tensor

PADDING = -100


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    from torch.nn.functional import cross_entropy

    return cross_entropy(logits.double(), labels, reduction="sum", ignore_index=PADDING)


def _errors(logits: Tensor, labels: Tensor) -> Tensor:
    return ((logits.argmax(1) != labels) & (labels != PADDING)).sum()


LOSS = Metric("loss", "Cross-entropy", "nats", "lower", _cross_entropy)
ERROR = Metric("error", "The share of wrong answers", "fraction", "lower", _errors)


class Classification(Task):
    metrics = (LOSS, ERROR)
    selection = (ERROR, LOSS)
    padding = PADDING

    def loss(self, outputs: Tensor, targets: Tensor, *, label_smoothing: float) -> Tensor:
        from dropworks.nn import multi_sample_loss

        return multi_sample_loss(
            outputs, targets, reduction="sum", ignore_index=PADDING, label_smoothing=label_smoothing
        )
