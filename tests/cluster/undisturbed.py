"""Holds what the service recorded against the same spec, trained here without interruption."""

import tempfile
from pathlib import Path

import safetensors.torch
import torch

from dropworks.training import train
from tests.support.records import untimed


def differences(handle):
    """What in an experiment's result is not the same to the bit."""
    experiment = handle.get()
    if experiment.status != "succeeded":
        return [f"it is {experiment.status}: {experiment.status_reason}"]
    expected = train(experiment.spec)
    with tempfile.TemporaryDirectory() as folder:
        weights = safetensors.torch.load(handle.export(Path(folder, "model")).read_bytes())
    wanted = safetensors.torch.load(expected.model.to_bytes())
    same = {
        "metrics": untimed(*handle.metrics()) == untimed(*expected.metrics),
        "summary": untimed(experiment.summary) == untimed(expected.summary),
        "weights": weights.keys() == wanted.keys()
        and all(torch.equal(weights[name], wanted[name]) for name in wanted),
    }
    return [f"other {name}" for name, equal in same.items() if not equal]
