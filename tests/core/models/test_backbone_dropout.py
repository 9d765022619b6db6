import pytest
import torch
from timm.layers import DropPath
from torch import nn
from torch.nn import functional

from dropworks.errors import ExperimentError
from dropworks.models import catalog
from dropworks.models.network import Network
from dropworks.training import train
from tests.core.training.runs import small


class Functional(nn.Module):
    def forward(self, features):
        return functional.dropout(features, 0.5, self.training)


class Careless(nn.Module):
    def forward(self, features):
        return functional.dropout(features, 0.5)


TRUNKS = {
    "inner": lambda: [nn.Dropout(0.5), nn.Linear(64, 64)],
    "inner-functional": lambda: [Functional(), nn.Linear(64, 64)],
    "last": lambda: [nn.Linear(64, 64), nn.Dropout(0.5), nn.ReLU()],
    "last-functional": lambda: [nn.Linear(64, 64), Functional()],
    "careless": lambda: [Careless(), nn.Linear(64, 64)],
}


def build(blueprint):
    trunk = nn.Sequential(nn.Flatten(), *TRUNKS[blueprint.name]())
    return Network(trunk, nn.Dropout(0.5), nn.Linear(64, blueprint.classes))


@pytest.fixture(autouse=True)
def _plugins(monkeypatch):
    for name in TRUNKS:
        info = catalog.ModelInfo(name, f"{__name__}:build", ratios=(0.1,))
        monkeypatch.setitem(catalog.models(), name, info)


def trained(name, **dropout):
    dataset = {"train_limit": 10, "test_limit": 10, "validation": 0}
    dataset["image_size"] = 64 if name.startswith("timm/") else 8
    return train(small(name, dataset=dataset, dropout=dropout, training={"epochs": 1})).model


def draws_masks(model):
    """Whether the network draws any beside those that training adds at its sites."""
    size, state = model.preprocessing.image_size, torch.get_rng_state()
    model.train().network(torch.zeros(2, len(model.preprocessing.mean), size, size))
    return not state.equal(torch.get_rng_state())


@pytest.mark.parametrize(
    ("name", "has_inner_dropout"),
    [
        ("timm/rexnet_100", False),
        ("timm/swin_tiny_patch4_window7_224", True),
        ("inner", True),
        ("inner-functional", True),
        ("last", False),
        ("last-functional", False),
    ],
)
def test_none_draws_no_mask_and_a_backbones_own_never_sit_on_our_site(name, has_inner_dropout):
    assert not draws_masks(trained(name, method="none"))
    standard = trained(name)
    assert draws_masks(standard) == has_inner_dropout
    assert standard.spec.dropout.backbone == "auto"


def test_a_ratio_reaches_a_backbones_dropout_and_drop_path():
    trunk = trained("timm/swin_tiny_patch4_window7_224", backbone=0.4).train().network.trunk
    paths = [layer.drop_prob for layer in trunk.modules() if isinstance(layer, DropPath)]
    assert paths == sorted(paths)
    assert paths[0] < paths[-1] == pytest.approx(0.4)
    assert trunk.layers[0].blocks[0].mlp.drop1.p == 0.4
    assert not trunk.head.drop.training
    assert not draws_masks(trained("inner", backbone=0))


@pytest.mark.parametrize(
    ("name", "dropout", "message"),
    [
        ("careless", {"method": "none"}, "Careless draws random numbers even in evaluation"),
        ("timm/test_resnet", {"backbone": 0.1}, "no dropout layers of its own"),
        ("inner-functional", {"backbone": 0.1}, "no dropout layers of its own"),
        ("mlp", {"backbone": 0.1}, "has no effect"),
    ],
)
def test_backbone_dropout_that_cannot_be_as_asked_is_refused(name, dropout, message):
    with pytest.raises(ExperimentError, match=message):
        trained(name, **dropout)
