from unittest import mock

import numpy as np
import pytest
from sklearn import metrics

from benchmarks.worker_group import worker_group
from dropworks.errors import ExperimentError
from dropworks.predictions import Predictions, key_beside
from dropworks.storage import Storage
from dropworks.training import train
from tests.core.training.runs import save_images, small


def assert_scores_are_scikit_learns(result):
    for split in ("val", "test"):
        columns = result.predictions.read(split)
        labels, predicted, shares = columns["label"], columns["predicted"], columns["probabilities"]
        wanted = {
            "loss": metrics.log_loss(labels, shares),
            "balanced_error": 1 - metrics.balanced_accuracy_score(labels, predicted),
            "f1": metrics.f1_score(labels, predicted, average="macro"),
            "mcc": metrics.matthews_corrcoef(labels, predicted),
            "auc": metrics.roc_auc_score(labels, shares, multi_class="ovr"),
            "brier": metrics.brier_score_loss(labels, shares),
        }
        found = {name: result.summary.values[f"{split}_{name}"] for name in wanted}
        assert found == pytest.approx(wanted, abs=1e-5)


def test_the_monitored_metric_chooses_the_model_whose_predictions_are_stored(tmp_path):
    storage, training = Storage(str(tmp_path)), {"keep": "best", "monitor": "val_ece", "epochs": 4}
    result = train(small(training=training), storage=storage)
    assert result.summary.val_ece == min(epoch.val_ece for epoch in result.metrics)
    assert result.summary.epoch < 4
    assert_scores_are_scikit_learns(result)
    stored = Predictions.from_path(tmp_path / key_beside(result.model_key))
    np.testing.assert_equal(stored.read("val"), result.predictions.read("val"))


def in_many_batches(spec):
    with mock.patch("dropworks.inputs.images._EVALUATION_PIXELS", 64):
        return train(spec)


def test_two_workers_predict_each_example_once_and_in_order(tmp_path):
    spec = small(dataset={"test_limit": 110}, dropout={"method": "none"}, resources={"workers": 2})
    with worker_group(2, tmp_path) as on_both:
        first, second = on_both(in_many_batches, spec)
    assert first.summary.values == second.summary.values
    assert_scores_are_scikit_learns(first)
    alone = train(spec | {"resources": spec["resources"] | {"workers": 1}}).predictions.read("test")
    together = first.predictions.read("test")
    np.testing.assert_equal(together["example"], alone["example"])
    np.testing.assert_allclose(together["probabilities"], alone["probabilities"], atol=1e-2)


def test_class_weights_shift_the_answers_and_name_a_class_that_is_missing():
    def threes(weights):
        result = train(small(training={"class_weights": weights}))
        return (result.predictions.read("test")["predicted"] == 3).sum()

    assert threes({"3": 50}) > 2 * threes("balanced")
    with pytest.raises(ExperimentError, match="class_weights names 'cat'"):
        threes({"cat": 2})
    with pytest.raises(ExperimentError, match="has 2 weights, and the data has 10 classes"):
        threes([1, 2])


def test_folds_predict_each_example_once_and_the_final_fit_reports_nothing_held_out(tmp_path):
    save_images(tmp_path / "x.npz", train=24, val=12, test=12)

    def run(fold):
        dataset = {"name": "x", "folds": 3, "fold": fold, "image_size": 7}
        spec = {"dataset": dataset, "model": {"name": "mlp"}, "training": {"epochs": 1}}
        return train(spec, data_dir=tmp_path)

    folds, final = [run(fold) for fold in range(3)], run("all")
    columns = [folds[0].predictions.read("val"), *(each.predictions.read("test") for each in folds)]
    held_out = [one for c in columns for one in zip(c["saved_in"], c["example"], strict=True)]
    assert len(held_out) == len(set(held_out)) == 48
    assert len({each.environment.val_fingerprint for each in folds}) == 1
    measured = {name for name, value in final.summary.values.items() if value is not None}
    assert measured == {"train_loss", "train_error"}
    assert (final.summary.test_error, final.summary.test_examples) == (None, 0)
    assert final.predictions.header.train_examples == 48
    assert not final.predictions.header.splits
