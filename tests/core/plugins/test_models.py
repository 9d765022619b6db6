"""`@dropworks.model` on modules that are not split into a trunk and a head."""

from itertools import combinations

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import dropworks
from dropworks.errors import ExperimentError
from dropworks.export import load_model
from dropworks.models.building import build_network
from dropworks.models.network import Blueprint
from dropworks.plugins.tracebacks import PluginError
from dropworks.spec import ExperimentSpec
from dropworks.training import train
from dropworks.training.forward import Forward
from dropworks.training.workers import WorkerGroup
from tests.core.nn.recording import recording_masks
from tests.core.training.runs import assert_identical, small

METHODS = [
    {"method": "none"},
    {},
    {"samples": 3},
    {"method": "dropconnect", "samples": 3},
    {"method": "malicious"},
    {"method": "malicious", "samples": 3, "schedule": {"kind": "periodic"}},
]


class Chain(nn.Module):
    """As tutorials write them: one dropout layer for two places, and a `view`."""

    def __init__(self, num_classes):
        super().__init__()
        self.convolution, self.dropout = nn.Conv2d(1, 4, 3), nn.Dropout(0.2)
        self.hidden, self.output = nn.Linear(144, 32), nn.Linear(32, num_classes)

    def forward(self, images):
        features = self.dropout(self.convolution(images).relu().view(-1, 144))
        return self.output(self.dropout(self.hidden(features).relu()))


class Residual(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.branch = nn.Sequential(nn.Dropout(0.2), nn.Linear(64, 64), nn.ReLU())
        self.output = nn.Sequential(nn.Dropout(0.1), nn.Linear(64, num_classes))

    def forward(self, images):
        features = images.flatten(1)
        return self.output(features + self.branch(features))


class Attention(nn.Module):
    """The batch is the second axis inside the encoder."""

    def __init__(self, num_classes):
        super().__init__()
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.1)
        self.output = nn.Sequential(nn.Flatten(), nn.Dropout(0.2), nn.Linear(64, num_classes))

    def forward(self, images):
        return self.output(self.encoder(images[:, 0].transpose(0, 1)).transpose(0, 1))


def plain(blueprint):
    return nn.Sequential(
        nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, blueprint.classes)
    )


def fully_convolutional(blueprint):
    pool = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(nn.Dropout(0.2), nn.ReLU(), nn.Conv2d(1, blueprint.classes, 3), *pool)


@pytest.mark.parametrize("target", [Chain, Residual, Attention, plain])
def test_every_method_changes_training_and_the_model_is_exported_whole(target, tmp_path):
    dropworks.model(target)
    name = target.__name__.lower()
    results = [train(small(name, dropout=each, training={"epochs": 1})) for each in METHODS]
    for one, other in combinations(results, 2):
        assert one.summary.test_loss != other.summary.test_loss
    images, model = torch.rand(5, 1, 8, 8), results[-1].model
    model.save(tmp_path / "model")
    assert torch.equal(load_model(tmp_path / "model")(images), model(images))


@pytest.mark.parametrize(
    ("target", "sites", "ratios"),
    [
        (Chain, ["dropout"], [0.2]),
        (Residual, ["branch.0", "output.0"], [0.2, 0.1]),
        (plain, ["3"], [0.5]),
    ],
)
def test_dropout_layers_or_else_the_last_linear_are_the_sites(target, sites, ratios):
    dropworks.model(target)
    model = train(small(target.__name__.lower(), training={"epochs": 1})).model
    assert [site.name for site in model.network.sites] == sites
    assert model.spec.dropout.ratios == ratios


@pytest.mark.parametrize(("target", "repeats_inputs"), [(Chain, False), (Residual, True)])
def test_samples_give_the_mean_loss_of_one_pass_under_each_ones_masks(target, repeats_inputs):
    dropworks.model(target)
    spec = ExperimentSpec.parse(small(target.__name__.lower(), dropout={"samples": 4}))
    blueprint = Blueprint(spec.model.name, 1, 8, 10)
    network = build_network(blueprint, spec.model_info)
    forward = Forward(spec, network, WorkerGroup(torch.device("cpu")))
    forward.try_out(blueprint.trial_batch())
    assert forward.repeats_inputs == repeats_inputs
    images, labels = torch.randn(5, 1, 8, 8), torch.arange(5)
    with recording_masks() as drawn, forward.attached():
        loss = forward.loss(images, labels, torch.empty(0))

    masks = iter(torch.cat([mask.view(4, 5, -1)[m] for mask in drawn], 1) for m in range(4))
    for site in network.sites:
        site.module.register_forward_hook(lambda layer, _, x: x * parts.pop(0) / (1 - layer.p))
    expected = 0
    for mask in masks:
        parts = list(mask.split([each.shape[-1] for each in drawn], 1))
        expected += cross_entropy(network.eval()(images), labels, reduction="sum") / 4
    torch.testing.assert_close(loss, expected)
    weights = list(network.parameters())
    torch.testing.assert_close(*(torch.autograd.grad(each, weights) for each in (loss, expected)))


def test_only_a_model_that_cannot_share_its_first_layers_gets_a_notice(caplog):
    for target in (Chain, Residual):
        dropworks.model(target)
        train(small(target.__name__.lower(), dropout={"samples": 2}, training={"epochs": 1}))
    [notice] = caplog.messages
    assert notice.startswith("Running all of residual for each sample")


def test_none_draws_no_mask_in_the_models_own_layers():
    dropworks.model(Attention)
    seen = []
    with nn.modules.module.register_module_forward_hook(
        lambda layer, inputs, output: (
            seen.append(output.equal(inputs[0])) if isinstance(layer, nn.Dropout) else None
        )
    ):
        model = train(small("attention", dropout={"method": "none"}, training={"epochs": 1})).model
    assert set(seen) == {True}
    images = torch.rand(3, 1, 8, 8)
    assert torch.equal(model.train()(images), model(images))


@pytest.mark.parametrize(
    ("method", "reason"),
    [
        ("malicious", "should end in an nn.Linear"),
        ("dropconnect", r"none comes directly after a dropout site of this model \(0\)"),
    ],
)
def test_a_method_that_cannot_apply_says_why(method, reason):
    dropworks.model(fully_convolutional)
    with pytest.raises(ExperimentError, match=reason):
        train(small("fully_convolutional", dropout={"method": method}))
    assert train(small("fully_convolutional", dropout={"samples": 2})).summary.epoch == 3


def test_an_error_in_training_gives_the_users_traceback_and_spares_the_next_run():
    @dropworks.model
    class Fragile(Chain):
        def forward(self, images):
            assert len(images) < 40, "too many images"
            return super().forward(images)

    before = train(small())
    with pytest.raises(PluginError) as caught:
        train(small("fragile"))
    assert "AssertionError: too many images" in str(caught.value)
    assert 'test_models.py", line' in str(caught.value)
    assert "core/dropworks" not in str(caught.value)
    assert_identical(train(small()), before)


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(ExperimentError, match="'mlp' is built in"):
        dropworks.model(name="mlp")(plain)


def masks_in_a_step(name, **dropout):
    with recording_masks() as drawn:
        train(small(name, dropout=dropout, training={"epochs": 1, "batch_size": 150}))
    return [mask.shape[-1] for mask in drawn]


def test_malicious_dropout_takes_only_the_last_use_of_a_shared_dropout_layer():
    dropworks.model(Chain)
    assert masks_in_a_step("chain") == [144, 32]
    assert masks_in_a_step("chain", method="malicious", samples=2) == [144]


def test_malicious_dropout_keeps_a_site_that_does_not_feed_the_last_layer():
    dropworks.model(name="early")(lambda blueprint: nn.Sequential(nn.Dropout(), plain(blueprint)))
    assert masks_in_a_step("early", method="malicious") == [8]
    dropworks.model(plain)
    with pytest.raises(ExperimentError, match="samples would be identical"):
        train(small("plain", dropout={"method": "malicious", "samples": 2}))


class Cosine(nn.Linear):
    def forward(self, features):
        return features @ (self.weight / self.weight.norm(dim=1, keepdim=True)).T


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.one, self.other = nn.Linear(64, 10), nn.Linear(64, 10)

    def forward(self, features):
        return self.one(features) + self.other(features)


@pytest.mark.parametrize(
    ("head", "method"),
    [(Cosine(64, 10), "dropconnect"), (Cosine(64, 10), "malicious"), (TwoHeads(), "malicious")],
)
def test_a_layer_that_only_looks_like_the_last_linear_is_not_trained_as_one(head, method):
    dropworks.model(name="odd")(lambda _: nn.Sequential(nn.Flatten(), nn.Dropout(), head))
    with pytest.raises(ExperimentError, match=r"nn\.Linear"):
        train(small("odd", dropout={"method": method}))


def test_an_lstm_keeps_its_dropout_and_its_training_mode():
    @dropworks.model
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.output = (
                nn.LSTM(8, 8, 2, dropout=0.2, batch_first=True),
                nn.Linear(8, 10),
            )

        def forward(self, images):
            return self.output(self.lstm(images[:, 0])[0][:, -1])

    for method, ratio in (("standard", 0.2), ("none", 0)):
        lstm = (
            train(small("recurrent", dropout={"method": method})).model.train().network.trunk.lstm
        )
        assert (lstm.training, lstm.dropout) == (True, ratio)


def test_functional_dropout_both_on_the_site_and_before_it_is_refused():
    @dropworks.model
    class Functional(nn.Module):
        def __init__(self):
            super().__init__()
            self.hidden, self.output = nn.Linear(64, 8), nn.Linear(8, 10)

        def forward(self, images):
            hidden = self.hidden(nn.functional.dropout(images.flatten(1), 0.1, self.training))
            return self.output(nn.functional.dropout(hidden, 0.5, self.training))

    with pytest.raises(ExperimentError, match=r"give each place an nn\.Dropout"):
        train(small("functional"))
    assert train(small("functional", dropout={"backbone": 0})).summary.epoch == 3
