import pytest

from dropworks.spec import ExperimentSpec
from dropworks_service.experiments.forks import changed_spec

DATA = {"dataset": {"name": "cifar10"}}
SWIN = {"model": {"name": "timm/swin_tiny_patch4_window7_224"}}


@pytest.mark.parametrize(
    ("source", "changes"),
    [
        ({"dropout": {"method": "none"}}, {"dropout": {"method": "standard"}}),
        ({"dropout": {"method": "malicious"}}, {"dropout": {"method": "none"}}),
        ({"dropout": {"samples": 8}}, {"dropout": {"method": "none"}}),
        (SWIN, SWIN | {"dropout": {"method": "none"}}),
        (SWIN | {"dropout": {"method": "none"}}, SWIN | {"dropout": {"method": "standard"}}),
        ({}, {"dropout": {"samples": 8}}),
        ({}, {"optimizer": {"name": "sgd"}}),
        (
            {"dropout": {"method": "malicious", "schedule": {"kind": "periodic"}}},
            {"dropout": {"method": "malicious", "schedule": {"kind": "static"}}},
        ),
    ],
)
def test_a_change_gets_the_defaults_that_a_fresh_spec_would(source, changes):
    stored = ExperimentSpec.parse(DATA | source).model_dump(mode="json")
    assert changed_spec(stored, changes) == ExperimentSpec.parse(DATA | changes)


def test_what_a_change_does_not_touch_stays():
    source = {"name": "mine", "dropout": {"ratios": 0.1}, "optimizer": {"lr": 0.5}}
    stored = ExperimentSpec.parse(DATA | source).model_dump(mode="json")
    spec = changed_spec(stored, {"dropout": {"method": "dropconnect"}})
    assert (spec.name, spec.dropout.ratios, spec.optimizer.lr) == ("mine", [0.1, 0.1], 0.5)
