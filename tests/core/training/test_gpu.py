"""These need a GPU and core alone: pytest --noconftest tests/core/training/test_gpu.py."""

import math

import pytest
import torch

from dropworks.data import loading
from dropworks.errors import ExperimentError
from dropworks.export import load_model
from dropworks.inputs import gpu_cache
from dropworks.models.catalog import models
from dropworks.training import capture, devices, run, train
from dropworks.training.step import Step
from tests.core.training.runs import Watcher, small

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

METHODS = [
    {"samples": 8},
    {"method": "dropconnect", "samples": 2},
    {"method": "malicious", "samples": 2, "schedule": {"kind": "periodic", "rho": 5}},
    {
        "method": "malicious",
        "scope": "batch",
        "rescale": True,
        "schedule": {"kind": "random", "rho": 5},
    },
]


def on_gpu(model="mlp", **sections):
    """Whole batches, and enough of them for the step to be captured."""
    training = {"epochs": 8, "batch_size": 30} | sections.pop("training", {})
    return small(model, **sections, training=training, resources={"gpus_per_worker": 1})


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("dropout", METHODS)
def test_the_captured_step_equals_the_eager_one(dropout, optimizer, monkeypatch):
    spec = on_gpu(
        dataset={"augment": {"crop": True, "flip": True}},
        dropout=dropout,
        optimizer={"name": optimizer, "lr_schedule": "cosine"},
        training={"precision": "float32"},
    )
    captured = train(spec)
    monkeypatch.setattr(run, "should_capture", lambda *_: False)
    eager = train(spec)
    torch.testing.assert_close(
        captured.model.state_dict(), eager.model.state_dict(), rtol=0, atol=1e-3
    )
    assert captured.summary.train_loss == pytest.approx(eager.summary.train_loss, rel=1e-3)


@pytest.fixture
def replays(monkeypatch):
    replayed, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(
        torch.cuda.CUDAGraph, "replay", lambda graph: replayed.append(replay(graph))
    )
    return replayed


@pytest.mark.filterwarnings("error:.*capturable=True")
@pytest.mark.parametrize("model", [name for name, info in models().items() if info.capturable])
def test_every_capturable_model_is_captured_with_flips_views_and_samples(model, replays):
    spec = on_gpu(
        model,
        dataset={"augment": {"crop": True, "flip": True}},
        dropout={"samples": 8, "views": True},
        training={"precision": "float32"},
    )
    summary = train(spec).summary
    assert (summary.step, len(replays)) == (40, 40 - capture._EAGER_STEPS)
    assert summary.train_loss < math.log(10) + 0.5


def test_streamed_data_gives_the_captured_run_of_resident_data(replays, monkeypatch):
    spec = on_gpu(dropout={"samples": 8}, training={"precision": "float32"})
    gpu_cache.clear()
    resident = train(spec).summary
    assert sorted(map(len, gpu_cache._cached.values())) == [50, 50, 150]
    gpu_cache.clear()
    loading.forget()
    monkeypatch.setattr(loading, "memory_budget", lambda: 0)
    streamed = train(spec).summary
    loading.forget()
    assert (len(gpu_cache._cached), len(replays)) == (0, 2 * (40 - capture._EAGER_STEPS))
    assert streamed.train_loss == pytest.approx(resident.train_loss, rel=1e-3)
    assert streamed.test_loss == pytest.approx(resident.test_loss, rel=1e-3)


@pytest.mark.parametrize("dropout", METHODS)
def test_a_step_never_waits_for_the_device(dropout, monkeypatch):
    def strict(step, batch):
        torch.cuda.set_sync_debug_mode("error")
        try:
            take(step, batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    take = Step.__call__
    monkeypatch.setattr(Step, "__call__", strict)
    assert train(on_gpu("cnn8", dropout=dropout, training={"epochs": 1})).summary.step == 5


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
def test_mixed_precision_learns_and_exports_to_the_cpu(precision, tmp_path, monkeypatch):
    if precision == torch.bfloat16 and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this GPU has no bfloat16")
    monkeypatch.setattr(devices, "choose_precision", lambda *_: precision)
    whole = {"train_limit": None, "test_limit": None}
    result = train(
        on_gpu("cnn8", dataset=whole, dropout={"samples": 8}, training={"batch_size": 100})
    )
    assert result.summary.test_error < 0.1
    result.model.save(tmp_path / "model")
    pixels = torch.randint(256, (4, 8, 8, 1), dtype=torch.uint8)
    on_cpu = load_model(tmp_path / "model").logits(pixels)
    torch.testing.assert_close(on_cpu, result.model.logits(pixels).cpu(), rtol=0.05, atol=0.1)


def test_a_resumed_run_equals_an_undisturbed_one_to_rounding(tmp_path):
    storage = pytest.importorskip("dropworks.storage").Storage(tmp_path)
    spec = on_gpu(dropout={"samples": 4}, training={"precision": "float32"})
    stopped = train(spec, storage=storage, observer=Watcher(stop_at_step=12))
    resumed = train(spec, storage=storage, resume=stopped.checkpoint.key)
    assert resumed.summary.test_loss == pytest.approx(train(spec).summary.test_loss, rel=1e-3)


def test_running_out_of_memory_frees_it_for_the_next_job():
    train(on_gpu())
    held = torch.cuda.memory_allocated()
    huge = on_gpu(dropout={"samples": 1024}, training={"batch_size": 150, "batch_repeats": 1024})
    with pytest.raises(ExperimentError, match="out of memory"):
        train(huge)
    assert torch.cuda.memory_allocated() < held + 2**27
    assert train(on_gpu()).summary.epoch == 8


def test_short_batches_leave_a_captured_run_equal_to_the_eager_one(monkeypatch):
    spec = on_gpu("poster_cnn", training={"batch_size": 36, "precision": "float32"})
    captured = train(spec).model.state_dict()
    monkeypatch.setattr(run, "should_capture", lambda *_: False)
    torch.testing.assert_close(captured, train(spec).model.state_dict(), rtol=0, atol=1e-3)


def test_a_capture_that_cuda_breaks_off_goes_on_eagerly(monkeypatch, caplog):
    def waiting_for_the_device(step, batch):
        take(step, batch)
        step.totals.tolist()

    spec, take = on_gpu(training={"precision": "float32"}), Step.__call__
    expected = train(spec).summary.test_loss
    with monkeypatch.context() as patch:
        patch.setattr(Step, "__call__", waiting_for_the_device)
        assert train(spec).summary.test_loss == pytest.approx(expected, rel=1e-3)
    assert "Training eagerly" in caplog.text
    assert train(spec).summary.test_loss == pytest.approx(expected, rel=1e-3)


def test_an_idle_process_gives_its_memory_back():
    train(on_gpu("cnn8"))
    held = torch.cuda.memory_reserved()
    devices.free_gpu_memory()
    assert not gpu_cache._cached
    assert torch.cuda.memory_reserved() < held
