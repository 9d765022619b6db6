"""Training a head on the cached features of a frozen trunk."""

from unittest import mock

import pytest
import timm
import torch

from dropworks.errors import ExperimentError
from dropworks.export import load_model
from dropworks.inputs import features
from dropworks.nested import merged
from dropworks.training import train
from tests.core.training.conftest import storage  # noqa: F401
from tests.core.training.runs import Watcher, assert_identical, small

FROZEN = {"name": "timm/test_resnet.r160_in1k", "pretrained": True, "freeze": True}


def frozen(**sections):
    spec = small(dataset={"image_size": 32}, training={"precision": "float32", "keep": "best"})
    return merged(spec | {"model": FROZEN}, sections)


@pytest.fixture(autouse=True)
def published(monkeypatch):
    """Stands in for the hub's weights. Each test starts with an empty cache."""
    weights = timm.create_model("test_resnet").state_dict()
    monkeypatch.setattr(
        "timm.models._builder.load_state_dict_from_hf", lambda *_, **__: {**weights}
    )
    monkeypatch.setattr(features, "_cache", features._Cache())
    return weights


@pytest.mark.parametrize("dropout", [{"samples": 4}, {"method": "malicious"}])
def test_it_trains_as_a_run_that_passes_the_trunk_in_every_step(dropout, monkeypatch):
    cached = train(frozen(dropout=dropout))
    monkeypatch.setattr(features, "MAX_BYTES", 0)
    uncached = train(frozen(dropout=dropout))
    torch.testing.assert_close(cached.model.state_dict(), uncached.model.state_dict())
    assert cached.summary.test_loss == pytest.approx(uncached.summary.test_loss)


def test_each_example_passes_the_trunk_once_and_a_warm_cache_changes_no_bit(monkeypatch):
    cold = train(frozen())
    monkeypatch.setattr(features, "_cache", features._Cache())
    compute = features.Features._compute
    with mock.patch.object(
        features.Features, "_compute", autospec=True, side_effect=compute
    ) as spy:
        train(frozen(dataset={"train_limit": 77}, training={"seed": 3}))
        assert_identical(train(frozen()), cold)
        train(frozen(dropout={"method": "none"}))
    assert sum(len(call.args[1]) for call in spy.call_args_list) == 200 + 50


def test_a_checkpoint_without_the_trunk_resumes_to_the_bit_and_forks(storage):  # noqa: F811
    stopped = train(frozen(), storage=storage, observer=Watcher(stop_at_step=6))
    key = stopped.checkpoint.key
    assert b"model/trunk" not in storage.read(key)
    assert_identical(train(frozen(), storage=storage, resume=key), train(frozen()), stopped.metrics)
    thawed = train(
        frozen(model={"freeze": False}, training={"keep": "last"}), storage=storage, resume=key
    )
    refrozen = frozen(training={"epochs": 4, "keep": "last"})
    again = train(refrozen, storage=storage, resume=thawed.checkpoint.key)
    digests = [each.model.network.trunk_digest() for each in (stopped, thawed, again)]
    assert digests[0] != digests[1] == digests[2]


def test_only_a_folds_model_leaves_the_trunk_out_and_other_weights_are_refused(
    storage,  # noqa: F811
    published,
):
    whole, fold = (
        train(frozen(dataset=dataset), storage=storage)
        for dataset in ({}, {"folds": 3, "fold": 0, "validation": None, "test_limit": None})
    )
    paths = [f"{storage.location}/{each.model_key}" for each in (whole, fold)]
    torch.testing.assert_close(load_model(paths[1]).state_dict(), fold.model.state_dict())
    published["conv1.0.weight"] += 1
    torch.testing.assert_close(load_model(paths[0]).state_dict(), whole.model.state_dict())
    with pytest.raises(ExperimentError, match="published weights are no longer"):
        load_model(paths[1])
    with pytest.raises(ExperimentError, match="published weights are no longer"):
        train(frozen(), storage=storage, resume=whole.checkpoint.key)
