"""Made-up runs whose true errors are known."""

from functools import cache
from itertools import count

import numpy as np

from dropworks.comparison.runs import Group, Run
from dropworks.records import Environment, Summary
from dropworks.spec.configuration import configure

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
    history = [[10 * i, seconds, 2 * e, e, 3 * e, e] for i, e in enumerate(errors, 1)]
    summary = Summary.model_construct(test_error=test, test_examples=360)
    return Run(
        id=f"run-{next(_ids)}",
        spec=_spec(seed, tuple((params or {}).items())),
        status=status,
        status_reason="The loss diverged in epoch 2." if status == "failed" else None,
        summary=summary if status == "succeeded" else None,
        environment=environment(**conditions),
        history=np.array(history, dtype=float).reshape(-1, 6),
    )


def group(samples, errors, tests=None, **options):
    """A configuration with one run for each entry of `errors`. A `Run` is taken as it is."""
    tests = [0.1] * len(errors) if tests is None else tests
    runs = [
        error if isinstance(error, Run) else run(seed, error, test=test, **options)
        for seed, (error, test) in enumerate(zip(errors, tests, strict=True))
    ]
    return Group({"dropout.samples": samples}, runs, range(len(runs)))
