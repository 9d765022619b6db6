"""One class for each example. Outputs are (B, classes) logits, and targets are class indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from dropworks.errors import ExperimentError
from dropworks.messages import counted, suggest
from dropworks.tasks import class_metrics
from dropworks.tasks.base import Array, Columns, Metric, Task

if TYPE_CHECKING:
    from torch import Tensor

PADDING = -100
_BLOCK_NUMBERS = 2**16
_ANSWERS = ("label", "predicted")


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    from torch.nn.functional import cross_entropy

    return cross_entropy(logits.double(), labels, reduction="sum", ignore_index=PADDING)


def _errors(logits: Tensor, labels: Tensor) -> Tensor:
    return ((logits.argmax(1) != labels) & (labels != PADDING)).sum()


LOSS = Metric(
    "nats",
    "lower",
    bounded=False,
    name="loss",
    description="Cross-entropy",
    needs=("loss",),
    each=lambda columns: columns["loss"],
    total=_cross_entropy,
)
ERROR = Metric(
    "fraction",
    "lower",
    bounded=True,
    name="error",
    description="The share of wrong answers",
    needs=_ANSWERS,
    each=lambda columns: columns["predicted"] != columns["label"],
    total=_errors,
)
BALANCED_ERROR = Metric(
    "fraction",
    "lower",
    bounded=True,
    name="balanced_error",
    description="The mean over the classes of the share of wrong answers",
    needs=_ANSWERS,
    weighted=class_metrics.balanced_error,
)
F1 = Metric(
    "number",
    "higher",
    bounded=True,
    name="f1",
    description="The mean over the classes of the F1 score",
    needs=_ANSWERS,
    weighted=class_metrics.f1,
)
MCC = Metric(
    "number",
    "higher",
    bounded=True,
    name="mcc",
    description="Matthews' correlation coefficient",
    needs=_ANSWERS,
    weighted=class_metrics.mcc,
)
AUC = Metric(
    "number",
    "higher",
    bounded=True,
    name="auc",
    description="The mean over the classes of the area under the ROC curve",
    needs=("label", "probabilities"),
    weighted=class_metrics.auc,
)
ECE = Metric(
    "fraction",
    "lower",
    bounded=True,
    name="ece",
    description=f"The expected calibration error in {class_metrics.CALIBRATION_BINS} bins",
    needs=(*_ANSWERS, "confidence"),
    weighted=class_metrics.ece,
    shows_learning=False,
)
BRIER = Metric(
    "number",
    "lower",
    bounded=True,
    name="brier",
    description="The Brier score, the squared error of the probabilities,",
    needs=("brier",),
    each=lambda columns: columns["brier"],
)


class Classification(Task):
    name = "classification"
    metrics = (LOSS, ERROR, BALANCED_ERROR, F1, MCC, AUC, ECE, BRIER)
    selection = (ERROR, LOSS)
    padding = PADDING

    def loss(
        self,
        outputs: Tensor,
        targets: Tensor,
        *,
        label_smoothing: float,
        weights: Tensor | None = None,
    ) -> Tensor:
        from dropworks.nn import multi_sample_loss

        return multi_sample_loss(
            outputs,
            targets,
            reduction="sum",
            ignore_index=PADDING,
            label_smoothing=label_smoothing,
            weight=weights,
        )

    def columns(self, outputs: Array, targets: Array) -> dict[str, Array]:
        examples, classes = outputs.shape
        probabilities = np.empty(outputs.shape, np.float32)
        loss, brier = np.empty((2, examples))
        predicted = outputs.argmax(1)
        # A block stays in the processor's cache, also in double precision.
        size = max(_BLOCK_NUMBERS // classes, 1)
        for rows in (slice(start, start + size) for start in range(0, examples, size)):
            logits = outputs[rows].astype(np.float64)
            true = np.arange(len(logits)), targets[rows]
            with np.errstate(invalid="ignore"):  # the caller reports a loss that is not finite
                logits -= logits.max(1, keepdims=True)
            shares = np.exp(logits)
            totals = shares.sum(1)
            loss[rows] = np.log(totals) - logits[true]
            shares /= totals[:, None]
            probabilities[rows] = shares
            shares[true] -= 1
            brier[rows] = np.einsum("ij,ij->i", shares, shares)
        return {
            "label": targets,
            "predicted": predicted,
            "confidence": probabilities[np.arange(examples), predicted],
            "loss": loss,
            # With two classes, the usual definition counts only one of the two equal terms.
            "brier": brier / 2 if classes == 2 else brier,
            "probabilities": probabilities,
        }

    def trivial_output(self, train_targets: Array, outputs: int) -> Array:
        # A class that training never saw counts as half an example, which keeps the loss finite.
        return np.asarray(np.log(np.maximum(np.bincount(train_targets, minlength=outputs), 0.5)))


def class_weights(
    asked: Literal["balanced"] | dict[str, float] | list[float],
    classes: Sequence[str],
    train_counts: Sequence[int],
) -> Array:
    """They average 1 over the training examples, so that the learning rate keeps its meaning."""
    counts = np.array(train_counts)
    if isinstance(asked, dict):
        if unknown := [name for name in asked if name not in classes]:
            message = f"names {unknown[0]!r}, which is not a class: {suggest(unknown[0], classes)}"
            raise ExperimentError(f"training.class_weights {message}")
        asked = [asked.get(name, 1.0) for name in classes]
    weights = (counts > 0) / counts.clip(1) if asked == "balanced" else np.array(asked)
    if len(weights) != len(classes):
        raise ExperimentError(
            f"training.class_weights has {counted(len(weights), 'weight')}, and the data has "
            f"{len(classes):,} classes: give one for each class, or map their names to weights"
        )
    return np.asarray(weights / np.average(weights, weights=counts))


class ClassFigures(NamedTuple):
    """How one class fares. A share is None where nothing is there to divide by."""

    examples: int
    predicted: int
    precision: float | None
    recall: float | None
    f1: float | None


def confusion_matrix(columns: Columns, classes: int) -> Array:
    """(classes, classes) counts, with a row for each label and a column for each prediction."""
    cells = columns["label"].astype(np.intp) * classes + columns["predicted"].astype(np.intp)
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def class_figures(correct: Array, labels: Array, answers: Array) -> list[ClassFigures]:
    """From each class's number of right answers, of examples and of all answers that name it."""
    counts = correct.tolist(), labels.tolist(), answers.tolist()
    return [
        ClassFigures(
            examples,
            predicted,
            precision=right / predicted if predicted else None,
            recall=right / examples if examples else None,
            f1=2 * right / (examples + predicted) if examples + predicted else None,
        )
        for right, examples, predicted in zip(*counts, strict=True)
    ]
