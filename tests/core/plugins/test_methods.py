"""`@dropworks.method` on plain layers and on full methods."""

import random
from typing import ClassVar

import numpy as np
import pytest
import torch
from torch import nn

import dropworks
from dropworks.errors import ExperimentError
from dropworks.export import load_model
from dropworks.nn import Dropout
from dropworks.plugins import registry
from dropworks.training import train
from tests.core.training.runs import Watcher, assert_identical, small


class Jitter(nn.Module):
    """Draws from all three generators, and learns how much of the noise to add."""

    def __init__(self, ratio: float, width: float = 1.0):
        super().__init__()
        self.deviation, self.gain = ratio * width, nn.Parameter(torch.ones(()))

    def forward(self, features):
        scale = self.deviation * self.gain * random.random() * np.random.rand()
        return features + scale * torch.randn_like(features)


def test_a_layer_of_the_public_dropout_trains_as_the_built_in_method_does():
    @dropworks.method
    class Mine(Dropout):
        pass

    assert_identical(train(small(dropout={"method": "mine"})), train(small()))
    mine = train(small(dropout={"method": "mine", "samples": 3})).summary
    assert mine.test_loss == pytest.approx(train(small(dropout={"samples": 3})).summary.test_loss)


def test_a_layers_arguments_are_checked_fields_of_the_spec():
    dropworks.method(Jitter)
    narrow, wide = (train(small(dropout={"method": "jitter", "width": w})) for w in (0.1, 5))
    assert narrow.summary.train_loss < wide.summary.train_loss
    with pytest.raises(ExperimentError, match=r"dropout\.width: should be a valid number"):
        train(small(dropout={"method": "jitter", "width": "wide"}))
    with pytest.raises(ExperimentError, match="applies only with method: jitter"):
        train(small(dropout={"width": 2}))


def test_a_layer_with_its_own_weights_and_generators_resumes_to_the_bit(storage):
    dropworks.method(Jitter)
    spec, state = small(dropout={"method": "jitter", "samples": 2}), random.getstate()
    stopped = train(spec, storage=storage, observer=Watcher(stop_at_step=6))
    resumed = train(spec, storage=storage, resume=stopped.checkpoint.key)
    assert_identical(resumed, train(spec), earlier=stopped.metrics)
    assert b"optimizer/method/jitter/0.gain" in storage.read(stopped.checkpoint.key)
    assert random.getstate() == state


def test_a_model_that_trained_under_a_plugins_method_loads_without_it(tmp_path):
    dropworks.method(Jitter)
    model = train(small(dropout={"method": "jitter", "width": 2})).model
    model.save(tmp_path / "model")
    del registry._imported["method", "jitter"]
    loaded, images = load_model(tmp_path / "model"), torch.rand(3, 1, 8, 8)
    assert torch.equal(loaded(images), model(images))
    assert loaded.spec.dropout.width == 2


def test_a_full_method_has_its_own_loss_and_records_its_schedule():
    @dropworks.method
    class Weighted(dropworks.Method):
        growth: float = 1.0
        scheduled: ClassVar = {"weight": "The factor on the loss"}

        def schedule_values(self, forward, steps, epoch):
            return [torch.full(steps.shape, self.growth * (epoch + 1))]

        def loss(self, forward):
            return forward.scheduled["weight"] * super().loss(forward)

    still = {"optimizer": {"name": "sgd", "lr": 1e-30}}
    weighted = train(small(dropout={"method": "weighted", "growth": 2}, **still)).metrics
    plain = train(small(**still)).metrics
    assert [epoch.weight for epoch in weighted] == [2, 4, 6]
    factors = [a.train_loss / b.train_loss for a, b in zip(weighted, plain, strict=True)]
    assert factors == pytest.approx([2, 4, 6])


def test_weights_that_a_layer_makes_at_its_first_input_are_trained():
    @dropworks.method
    class Gates(nn.Module):
        def __init__(self, ratio):
            super().__init__()
            layers.append(self)

        def forward(self, features):
            if not hasattr(self, "gates"):
                self.gates = nn.Parameter(torch.ones(features.shape[1]))
            return features * self.gates

    layers = []
    train(small(dropout={"method": "gates"}))
    assert [bool(layer.gates.ne(1).any()) for layer in layers] == [True, True]
