"""Two real workers on gloo. They stay up from test to test, as a runner's do."""

from unittest import mock

import numpy as np
import pytest
import torch
from torch import distributed

from benchmarks.worker_group import worker_group
from dropworks.errors import DataError, ExperimentError
from dropworks.export import load_model
from dropworks.storage import Storage
from dropworks.training import train
from tests.core.nn.recording import recording_masks
from tests.core.training.runs import Watcher, assert_identical, save_images, small


def watched(spec, location=None, stop=None, **options):
    watcher = Watcher(stop_at_step=stop)
    return train(spec, storage=location and Storage(location), observer=watcher, **options), watcher


def with_data_on_the_first_only(spec, data_dir):
    return train(spec, data_dir=data_dir / str(distributed.get_rank()))


def with_a_fault_on_the_second(spec, target, fault):
    if distributed.get_rank() == 0:
        return train(spec)
    with mock.patch(target, side_effect=fault):
        return train(spec)


def in_float16(function, *arguments):
    with mock.patch("dropworks.training.devices.choose_precision", return_value=torch.float16):
        return function(*arguments)


def first_mask(spec):
    with recording_masks() as drawn:
        train(spec)
    return drawn[0].tolist()


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    with worker_group(2, tmp_path_factory.mktemp("group")) as on_both:
        yield on_both


@pytest.mark.parametrize("batch_size", [40, 37, 149], ids=["even", "uneven", "an empty shard"])
@pytest.mark.parametrize(
    "dropout",
    [
        {"method": "none"},
        {
            "method": "malicious",
            "ratios": 0,
            "scope": "batch",
            "schedule": {"kind": "random", "rho": 30},
        },
    ],
    ids=["none", "shared rho and scores"],
)
def test_two_workers_end_with_one_workers_weights(both, batch_size, dropout):
    spec = small(
        dataset={"augment": {"crop": True, "flip": True}},
        dropout=dropout,
        optimizer={"name": "sgd", "lr": 0.05},
        training={"batch_size": batch_size},
    )
    alone = train(spec)
    first, second = both(train, spec)
    assert_identical(first, second)
    torch.testing.assert_close(first.model.state_dict(), alone.model.state_dict())
    for name in ("train_loss", "train_error", "val_loss", "test_loss"):
        assert getattr(first.summary, name) == pytest.approx(getattr(alone.summary, name), rel=1e-5)


def test_101_examples_count_once_each_on_the_exported_statistics(both, tmp_path):
    save_images(tmp_path / "own.npz", val=101, test=101, side=56)
    dataset = {"name": "own", "image_size": 56, "validation": "auto", "augment": {"crop": False}}
    spec = small("poster_cnn", dataset=dataset | {"test_limit": None}, training={"epochs": 1})
    (together, _), _ = both(watched, spec, tmp_path / "storage", data_dir=tmp_path)
    alone, _ = watched(spec, tmp_path / "storage", data_dir=tmp_path)
    for result in (together, alone):
        model = load_model(tmp_path / "storage" / result.model_key)
        with np.load(tmp_path / "own.npz") as arrays:
            logits, labels = (
                model.logits(torch.tensor(arrays["x_val"])),
                torch.tensor(arrays["y_val"]),
            )
        assert result.summary.val_error == (logits.argmax(1) != labels).sum().item() / 101
        loss = torch.nn.functional.cross_entropy(logits, labels).item()
        assert result.summary.val_loss == pytest.approx(loss, rel=1e-4)


def test_both_stop_at_one_step_and_resume_to_the_bit(both, tmp_path):
    spec = small("poster_cnn", dropout={"samples": 2})
    (stopped, watcher), (other, unheard) = both(watched, spec, tmp_path, stop=5)
    assert stopped.checkpoint == other.checkpoint == watcher.checkpoints[-1]
    assert (stopped.checkpoint.step, unheard.steps) == (5, [])
    resumed = both(watched, spec, tmp_path, resume=stopped.checkpoint.key)
    for (result, _), undisturbed in zip(resumed, both(train, spec), strict=True):
        assert_identical(result, undisturbed, earlier=stopped.metrics)
    assert watched(spec, tmp_path, resume=stopped.checkpoint.key)[0].summary.step == 12


def test_masks_differ_by_worker(both):
    first, second = both(first_mask, small(training={"epochs": 1}))
    assert first != second


def test_one_workers_bad_data_fails_both_with_the_cause(both, tmp_path):
    (tmp_path / "0").mkdir()
    save_images(tmp_path / "0" / "own.npz")
    spec = small(dataset={"name": "own"})
    first, second = both(with_data_on_the_first_only, spec, tmp_path)
    assert (type(first), str(first)) == (DataError, str(second))
    (tmp_path / "1").mkdir()
    save_images(tmp_path / "1" / "own.npz", seed=1)
    assert all(
        "different data" in str(fault)
        for fault in both(with_data_on_the_first_only, spec, tmp_path)
    )


@pytest.mark.parametrize(
    ("target", "fault", "message"),
    [
        ("dropworks.inputs.images.crop_and_flip", MemoryError(), "out of memory"),
        ("dropworks.models.network.Network.infer", MemoryError(), "out of memory"),
        ("dropworks.training.batches.Batch", DataError("cat.jpg can't be read"), "cat.jpg"),
    ],
    ids=["in a step", "in evaluation", "in reading"],
)
def test_one_workers_fault_fails_both_and_leaves_the_group_usable(both, target, fault, message):
    spec = small(
        dataset={"image_size": 40},
        dropout={"method": "malicious", "scope": "batch"},
        training={"epochs": 1},
    )
    for raised in both(with_a_fault_on_the_second, spec, target, fault):
        assert isinstance(raised, ExperimentError)
        assert message in str(raised)
    assert_identical(*both(train, spec))


def test_running_out_of_memory_under_loss_scaling_gets_the_advice_on_both(both):
    fault = "dropworks.inputs.images.crop_and_flip", RuntimeError("CUDA error: out of memory")
    for raised in both(in_float16, with_a_fault_on_the_second, small(), *fault):
        assert isinstance(raised, ExperimentError)
        assert "lower training.batch_size" in str(raised)


def test_divergence_fails_both(both):
    faults = both(train, small(optimizer={"name": "sgd", "lr": 1e30}))
    assert all("diverged in epoch 1" in str(fault) for fault in faults)
