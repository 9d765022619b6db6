import math
import subprocess
import sys
from itertools import combinations
from unittest import mock

import pytest
import timm
import torch
import torchvision
from torch import nn

from dropworks.errors import ExperimentError
from dropworks.export import load_model
from dropworks.inputs.images import image_size
from dropworks.models import catalog
from dropworks.models.building import build_network
from dropworks.models.network import Blueprint, Network
from dropworks.spec import ExperimentSpec
from dropworks.training import train
from tests.core.training.runs import small

METHODS = {
    "none": {"method": "none"},
    "standard": {},
    "samples": {"samples": 2},
    "dropconnect": {"method": "dropconnect", "samples": 2},
    "malicious": {"method": "malicious", "samples": 2, "schedule": {"kind": "periodic"}},
}
FEW = {"train_limit": 10, "test_limit": 10, "validation": 0}
ONE_STEP = {"epochs": 1}


@pytest.mark.parametrize(
    "name", [name.replace("<name>", "test_resnet") for name in catalog.models()]
)
def test_every_method_and_the_optimizer_change_every_model(name):
    def layers(method, lr=0.01):
        """The first and the last weights after one step of SGD from the same start."""
        optimizer = {"name": "sgd", "lr": lr, "weight_decay": 0}
        sections = {"dataset": FEW, "training": ONE_STEP, "optimizer": optimizer}
        result = train(small(name, dropout=METHODS[method], **sections))
        assert result.summary.train_loss == pytest.approx(math.log(10), abs=1.5)
        weights = [weight for weight in result.model.parameters() if weight.ndim > 1]
        return weights[0], weights[-1]

    trained = {method: layers(method) for method in METHODS} | {"untrained": layers("none", 1e-30)}
    for (one, ours), (other, theirs) in combinations(trained.items(), 2):
        assert not any(map(torch.equal, ours, theirs)), f"{one} trains as {other} does"


def test_vgg16_takes_a_step_with_16_samples():
    dataset = FEW | {"image_size": 32}
    result = train(small("vgg16", dataset=dataset, dropout={"samples": 16}, training=ONE_STEP))
    assert result.summary.train_loss == pytest.approx(math.log(10), abs=1.5)
    assert result.summary.step == 1


@pytest.mark.parametrize("size", [32, 96, 224])
def test_vgg16_starts_with_a_signal_that_sgd_can_learn_from_at_any_size(size):
    """Logits of 0.004 stayed at chance on CIFAR-10, and those of 1.2 made the loss explode."""
    torch.manual_seed(0)
    network = build_network(Blueprint("vgg16", 3, size, 100))
    assert 0.03 < network(torch.randn(1, 3, size, size)).std() < 0.7


def test_cnn8_and_poster_cnn_have_their_stated_sizes():
    cnn8 = build_network(Blueprint("cnn8", 3, 28, 10))
    assert sum(weight.numel() for weight in cnn8.parameters()) == 2_199_824
    assert build_network(Blueprint("poster_cnn", 3, 28, 10)).output_layer.in_features == 6272


@pytest.mark.parametrize("name", ["cnn8", "poster_cnn", "mlp", "squeezenet", "timm/test_vit"])
def test_a_model_adapts_to_channels_size_and_classes(name):
    network = build_network(Blueprint(name, 1, 48, 7))
    assert network(torch.zeros(2, network.channels or 1, 48, 48)).shape == (2, 7)


def test_the_catalog_needs_no_torch():
    program = "import sys, dropworks.models.catalog; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("model", "dataset", "size"),
    [
        ({"name": "timm/resnet18"}, "cifar10", 32),
        ({"name": "timm/resnet18"}, "own", 224),
        ({"name": "timm/resnet18.a1_in1k", "pretrained": True}, "cifar10", 224),
        ({"name": "timm/test_vit"}, "cifar10", 160),
        ({"name": "timm/inception_v3"}, "digits", 96),
    ],
)
def test_a_timm_model_chooses_the_size_that_the_spec_leaves_open(model, dataset, size):
    assert image_size(ExperimentSpec.parse({"dataset": {"name": dataset}, "model": model})) == size


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("timm/resnet_18", None, "no model 'resnet_18': did you mean 'resnet18'"),
        ("timm/resnet18.a1_in1", None, "did you mean 'resnet18.a1_in1k'"),
        ("timm/vit_tiny_patch16_224", 28, r"not see the bottom and right of 28x28 .* try 32"),
        ("timm/test_convnext", 8, r"can't be built for 8x8 images: check dataset\.image_size"),
    ],
)
def test_a_timm_model_that_cannot_work_is_refused_with_the_reason(name, size, message):
    with pytest.raises(ExperimentError, match=message):
        train(small(name, dataset=FEW | {"image_size": size}))


@pytest.mark.parametrize("freeze", [False, True])
def test_published_weights_are_fetched_once_and_may_be_frozen(freeze, tmp_path):
    published = timm.create_model("test_resnet").state_dict()
    model = {"name": "timm/test_resnet.r160_in1k", "pretrained": True, "freeze": freeze}
    spec = small(dataset=FEW | {"image_size": 32}, training=ONE_STEP) | {"model": model}
    with mock.patch(
        "timm.models._builder.load_state_dict_from_hf", return_value=dict(published)
    ) as fetch:
        train(spec).model.save(tmp_path / "model")
        loaded = load_model(tmp_path / "model")
    assert fetch.call_count == 1
    assert loaded.preprocessing.mean == timm.get_pretrained_cfg("test_resnet.r160_in1k").mean
    trunk = loaded.network.trunk.state_dict()
    assert all(torch.equal(trunk[name], published[name]) for name in trunk) == freeze
    torch.testing.assert_close(
        trunk["conv1.0.weight"], published["conv1.0.weight"], rtol=0, atol=1e-3
    )


def test_vgg16_takes_torchvisions_weights_up_to_its_last_layer():
    with torch.device("meta"):
        reference = torchvision.models.vgg16()
        published = reference.state_dict()
    marked = {
        name: torch.tensor(float(n)).expand(published[name].shape)
        for n, name in enumerate(published)
    }
    weights = torchvision.models.VGG16_Weights
    with (
        mock.patch.object(weights, "get_state_dict", return_value=marked),
        mock.patch("torch.nn.init.kaiming_uniform_"),
    ):
        network = build_network(Blueprint("vgg16", 3, 32, 5, pretrained=True, fetch_weights=True))
    taken = [weight.flatten()[0].item() for weight in network.parameters()]
    assert taken[:-2] == list(range(len(published) - 2))


def build_tiny(blueprint):
    pixels = blueprint.channels * blueprint.image_size**2
    return Network(
        nn.Flatten(), nn.Linear(pixels, 32), nn.LayerNorm(32), nn.Linear(32, blueprint.classes)
    )


TINY = catalog.ModelInfo(
    "A plugin's model", f"{__name__}:build_tiny", ratios=(0.1, 0.1), adam_lr=0.01
)
MISCOUNTED = catalog.ModelInfo("One ratio short", TINY.builder, ratios=(0.1,))


@pytest.fixture
def _installed_plugin(tmp_path, monkeypatch):
    package = tmp_path / "plugin-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: plugin\nVersion: 1.0\n")
    entries = f"[dropworks.models]\ntiny = {__name__}:TINY\nmiscounted = {__name__}:MISCOUNTED\n"
    (package / "entry_points.txt").write_text(entries)
    monkeypatch.syspath_prepend(tmp_path)
    catalog.models.cache_clear()
    yield
    catalog.models.cache_clear()


@pytest.mark.usefixtures("_installed_plugin")
def test_an_installed_package_adds_a_model():
    assert train(small("tiny", dropout=METHODS["malicious"])).summary.test_error < 0.3
    with pytest.raises(ExperimentError, match="miscounted has 1 ratios"):
        train(small("miscounted"))


@pytest.mark.integration
def test_a_frozen_backbone_from_the_hub_gives_features_that_tell_digits_apart():
    model = {"name": "timm/resnet18.a1_in1k", "pretrained": True, "freeze": True}
    dataset = {"train_limit": 300, "test_limit": 100, "validation": 0, "image_size": 64}
    spec = small(dataset=dataset, optimizer={"lr": 0.01}, training={"epochs": 5}) | {"model": model}
    result = train(spec)
    published = timm.create_model("resnet18.a1_in1k", pretrained=True)
    assert torch.equal(result.model.network.trunk.conv1.weight, published.conv1.weight)
    assert result.summary.test_error < 0.3
