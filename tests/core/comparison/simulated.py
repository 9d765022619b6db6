"""Made-up runs whose true errors are known."""

from dataclasses import replace
from functools import cache
from itertools import count

import numpy as np

from dropworks.comparison.runs import COLUMNS, Group, Run
from dropworks.predictions import Predictions, encode
from dropworks.records import Environment, Summary
from dropworks.spec.configuration import configure
from dropworks.tasks import TASKS

BASE = {"dataset": {"name": "digits"}, "model": {"name": "mlp"}}
_ids = count()


@cache
def _spec(seed, changes):
    return configure(BASE, {"training.seed": seed, **dict(changes)}).spec


def environment(data="a", *, recipe="2", precision="float32"):
    """`data` is a letter for each of the train, val and test splits, or one for all of them."""
    train, val, test = data * (3 // len(data))
    return Environment(
        versions={},
        device="a processor",
        threads=1,
        precision=precision,
        data_fingerprint=train + val + test,
        train_fingerprint=train,
        val_fingerprint=val,
        test_fingerprint=test,
        recipe=recipe,
    )


def run(seed, errors, *, test=0.1, status="succeeded", seconds=1.0, params=None, **conditions):
    """A run with these validation errors, an epoch each, and 10 steps an epoch."""
    errors = np.atleast_1d(errors)
    history = np.full((len(errors), len(COLUMNS)), np.nan)
    known = {"step": 10 * np.arange(1, len(errors) + 1), "seconds": seconds}
    for name, values in (known | {"val_loss": 3 * errors, "val_error": errors}).items():
        history[:, COLUMNS.index(name)] = values
    summary = Summary.model_construct(test_error=test, test_loss=3 * test, test_examples=360)
    return Run(
        id=f"run-{next(_ids)}",
        spec=_spec(seed, tuple((params or {}).items())),
        status=status,
        status_reason="The loss diverged in epoch 2." if status == "failed" else None,
        summary=summary if status == "succeeded" else None,
        environment=environment(**conditions),
        history=history,
    )


def group(samples, errors, tests=None, **options):
    """A configuration with one run for each entry of `errors`. A `Run` is taken as it is."""
    tests = [0.1] * len(errors) if tests is None else tests
    runs = [
        error if isinstance(error, Run) else run(seed, error, test=test, **options)
        for seed, (error, test) in enumerate(zip(errors, tests, strict=True))
    ]
    return Group({"dropout.samples": samples}, runs, range(len(runs)))


def predicting(seed, logits, labels, *, first=0, fold=0, **options):
    """A run that kept its best epoch, and gave these logits on validation and test alike."""
    task, classes = TASKS["classification"], logits.shape[1]
    columns = task.columns(logits, labels) | {"example": first + np.arange(len(labels))}
    trivial = task.trivial_scores(labels, labels, classes)
    content = encode(
        {"val": columns, "test": columns},
        {"val": trivial, "test": trivial},
        task="classification",
        classes=[str(each) for each in range(classes)],
        train_examples=4 * len(labels),
    )
    scores = task.scores(columns)
    values = {f"{split}_{name}": scores[name] for split in ("val", "test") for name in scores}
    params = {"training.keep": "best"} | options.pop("params", {})
    return replace(
        run(seed, [0.9, 0.5, 0.5, 0.5], params=params, **options),
        summary=Summary.model_construct(**values, test_examples=len(labels)),
        predictions=Predictions.from_bytes(content),
        fold=fold,
    )
