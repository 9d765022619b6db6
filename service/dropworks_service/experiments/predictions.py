"""What an experiment's model predicted: example by example, and counted by class."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice, repeat

import numpy as np

from dropworks.errors import ExperimentError
from dropworks.predictions import SAVED_SPLITS, HeldOut, Predictions, key_beside
from dropworks.schemas import ClassResult, Confusion, Prediction
from dropworks.tasks.classification import class_figures, confusion_matrix
from dropworks_service.errors import Conflict
from dropworks_service.experiments import lifecycle
from dropworks_service.service import Service

PAGE_EXAMPLES = 1000
MOST_CLASSES_IN_A_MATRIX = 1000
_COLUMNS = ("saved_in", "example", "label", "predicted", "confidence", "loss")


def pages(
    service: Service, id: str, split: HeldOut | None, *, wrong: bool
) -> Iterator[list[Prediction]]:
    """Those of one split or of both. Any refusal comes now, and not while the pages are read."""
    with _opened(service, id, split) as file:
        splits = [split] if split else file.header.splits
        examples = chain(*[_examples(file, each) for each in splits])
    kept = (each for each in examples if not wrong or each.label != each.predicted)
    return iter(lambda: list(islice(kept, PAGE_EXAMPLES)), [])


def confusion(service: Service, id: str, split: HeldOut) -> Confusion:
    with _opened(service, id, split) as file:
        names, columns = file.header.classes, file.read(split, ("label", "predicted"))
    labels, predicted = columns["label"], columns["predicted"]
    right, examples, answers = (
        np.bincount(each, minlength=len(names))
        for each in (labels[labels == predicted], labels, predicted)
    )
    figures = zip(names, class_figures(right, examples, answers), strict=True)
    is_small = len(names) <= MOST_CLASSES_IN_A_MATRIX
    return Confusion(
        split=split,
        classes=[ClassResult(name=name, **each._asdict()) for name, each in figures],
        matrix=confusion_matrix(columns, len(names)).tolist() if is_small else None,
    )


@contextmanager
def _opened(service: Service, id: str, split: HeldOut | None) -> Iterator[Predictions]:
    with service.database.read() as connection:
        row = lifecycle.get(connection, id)
    if row.model_key is None:
        raise Conflict(f"{row.id} has no predictions: it is {row.status}, and not succeeded.")
    key = key_beside(row.model_key)
    try:
        file = Predictions(lambda: service.storage.open(key), key)
        if not file.header.splits:
            raise Conflict(
                f"{row.id} has no predictions: it trained on every example, with dataset.fold: "
                "all. The runs on its single folds have them."
            )
        if split and split not in file.header.splits:
            raise Conflict(f"{row.id} has no {split} split: ask for test.")
        yield file
    except FileNotFoundError:
        raise Conflict(
            f"{row.id} has no predictions: it ran under a release that stored none, or {key} was "
            "deleted. Submit its spec again to get them."
        ) from None
    except ExperimentError as damage:
        raise Conflict(str(damage)) from None


def _examples(file: Predictions, split: HeldOut) -> Iterator[Prediction]:
    """Reads the split at once, in about 15 bytes for each example and the compressed file names."""
    classes, columns = file.header.classes, file.read(split, _COLUMNS)
    files: Iterator[str | None] | None = file.files(split)
    rows = zip(files or repeat(None), *columns.values(), strict=False)
    return (
        Prediction(
            split=split,
            saved_in=SAVED_SPLITS[saved_in],
            row=int(row),
            file=name,
            label=classes[label],
            predicted=classes[predicted],
            # `str` gives the shortest decimal for a single-precision number.
            confidence=float(str(confidence)),
            loss=float(str(loss)),
        )
        for name, saved_in, row, label, predicted, confidence, loss in rows
    )
