"""Small runs, and ways to watch and compare them."""

import numpy as np
import torch

from dropworks import inputs
from dropworks.nested import merged
from dropworks.spec import ExperimentSpec
from dropworks.training import Observer, preparation
from tests.support.records import untimed


def small(model="mlp", **sections):
    """150 training digits, in 3 batches of 40 and one of 30."""
    spec = {
        "dataset": {"name": "digits", "train_limit": 200, "test_limit": 50, "validation": 0.25},
        "model": {"name": model},
        "training": {"epochs": 3, "batch_size": 40},
        "resources": {"cpus_per_worker": 1, "gpus_per_worker": 0},
    }
    return merged(spec, sections)


def prepared(document, data_dir):
    """The data as the loop takes it, on the CPU."""
    spec = ExperimentSpec.parse(document)
    outline = inputs.outline(spec, data_dir, None, lambda _: None)
    network = preparation.initial_network(spec, outline.blueprint, resumed=False)
    return outline.prepare(network, torch.device("cpu"), 0)


def save_images(path, train=24, test=8, val=0, side=8, channels=3, seed=0):
    """An .npz data set of three classes that differ in brightness."""
    random, arrays = np.random.default_rng(seed), {}
    for role, count in {"train": train, "test": test, "val": val}.items():
        if count:
            labels = np.arange(count) % 3
            noise = random.integers(150, size=(count, side, side, channels))
            arrays[f"x_{role}"] = (noise + 40 * labels[:, None, None, None]).astype(np.uint8)
            arrays[f"y_{role}"] = labels
    np.savez(path, **arrays)


class Watcher(Observer):
    """Records what it is told, and stops the run at a step or after an epoch."""

    def __init__(self, stop_at_step=None, stop_after_epoch=None):
        self.stop_at_step, self.stop_after_epoch = stop_at_step, stop_after_epoch
        self.steps, self.epochs, self.checkpoints, self.total_steps = [], [], [], None

    def on_start(self, environment, total_steps):
        self.total_steps = total_steps

    def on_step(self, step):
        self.steps.append(step)

    def on_epoch(self, metrics, checkpoint):
        self.epochs.append(metrics)
        self.checkpoints += [checkpoint] if checkpoint else []

    def on_checkpoint(self, checkpoint):
        self.checkpoints.append(checkpoint)

    def should_stop(self):
        return self.stop_at_step in self.steps or self.stop_after_epoch == len(self.epochs)


def assert_identical(result, expected, earlier=()):
    assert untimed(*earlier, *result.metrics) == untimed(*expected.metrics)
    assert untimed(result.summary) == untimed(expected.summary)
    torch.testing.assert_close(
        result.model.state_dict(), expected.model.state_dict(), rtol=0, atol=0
    )
