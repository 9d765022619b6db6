import math
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from dropworks.data import loading
from dropworks.errors import DataError, ExperimentError
from dropworks.storage import Storage
from dropworks.training import Observer, Result, memory, train
from tests.core.training.runs import Watcher, assert_identical, save_images, small


def test_it_learns_digits_and_reports_every_epoch():
    watcher = Watcher()
    spec = {"dataset": {"name": "digits"}, "model": {"name": "mlp"}, "dropout": {"samples": 4}}
    result = train(spec | {"resources": {"cpus_per_worker": 1}}, observer=watcher)
    assert result.summary.test_error < 0.05
    assert [metrics.epoch for metrics in result.metrics] == list(range(1, 11))
    assert watcher.epochs == result.metrics
    assert watcher.steps == list(range(1, watcher.total_steps + 1))
    assert (result.checkpoint, result.model_key) == (None, None)


def test_a_warm_process_gives_a_cold_ones_numbers_and_needs_no_ray_or_pyarrow():
    spec = small("poster_cnn", dropout={"samples": 2})
    program = (
        "import sys; sys.modules.update(ray=None, pyarrow=None)\n"
        f"from dropworks.training import train; print(train({spec}).summary.test_loss)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as cold:
        train(small("poster_cnn", dropout={"method": "dropconnect"}, training={"seed": 5}))
        assert train(spec).summary.test_loss == float(cold.communicate()[0])


def test_the_callers_generator_and_threads_are_left_alone():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    result = train(small(resources={"cpus_per_worker": threads + 1}, training={"epochs": 1}))
    assert result.environment.threads == threads + 1
    assert torch.get_num_threads() == threads
    assert torch.equal(torch.get_rng_state(), state)


def test_each_seed_and_each_step_has_masks_of_its_own(drawn_masks):
    for seed in (0, 1):
        train(small(training={"epochs": 2, "seed": seed}))
    assert len({tuple(mask.flatten()[:100].tolist()) for mask in drawn_masks}) == 2 * 8 * 2


def test_streamed_data_gives_the_same_run(monkeypatch):
    spec = small(dataset={"augment": {"crop": True, "flip": True}})
    resident = train(spec)
    loading.forget()
    monkeypatch.setattr(loading, "memory_budget", lambda: 0)
    assert_identical(train(spec), resident)


def test_a_batch_of_one_example_trains_through_batch_norm():
    spec = small("cnn8", dataset={"train_limit": 14}, training={"epochs": 1, "batch_size": 1})
    assert train(spec).summary.step == 10


def test_one_example_more_than_whole_batches_hold_does_not_ruin_a_run():
    """400 examples give 3% error. With a last batch of one, 401 gave 8 to 18%."""
    dataset = {"name": "digits", "train_limit": 401, "validation": "test"}
    assert train({"dataset": dataset}).summary.test_error < 0.05


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ("constant", [1, 1, 1]),
        ({"kind": "exponential", "gamma": 0.5}, [1, 0.5, 0.25]),
        ("cosine", [(1 + math.cos(math.pi * (epoch + 0.8) / 3)) / 2 for epoch in range(3)]),
        ({"kind": "one_cycle", "warmup": 2 / 3}, [0.5, 1, (1 + math.cos(math.pi * 0.8)) / 2]),
    ],
)
def test_the_learning_rate_follows_its_schedule(schedule, factors):
    result = train(small(optimizer={"name": "sgd", "lr": 0.1, "lr_schedule": schedule}))
    assert [metrics.lr / 0.1 for metrics in result.metrics] == pytest.approx(factors)


@pytest.mark.parametrize(
    ("schedule", "rhos"),
    [
        ({"kind": "static"}, [100, 100, 100]),
        ({"kind": "periodic", "period": 3}, [50, 25, 25]),
        ({"kind": "forward_annealing"}, [2, 50, 98]),
        ({"kind": "reverse_annealing"}, [98, 50, 2]),
    ],
)
def test_rho_is_recorded_as_scheduled(schedule, rhos):
    result = train(small(dropout={"method": "malicious", "schedule": schedule | {"rho": 100}}))
    assert [metrics.rho for metrics in result.metrics] == rhos


def test_keep_best_tests_and_returns_the_best_epochs_model():
    unsteady = {"optimizer": {"lr": 0.05}}
    result = train(small(**unsteady, training={"epochs": 8, "keep": "best"}))
    best = min(result.metrics, key=lambda metrics: (metrics.val_error, metrics.val_loss))
    assert result.summary.epoch == best.epoch < 8
    shorter = train(small(**unsteady, training={"epochs": best.epoch}))
    assert_identical(replace(result, metrics=result.metrics[: best.epoch]), shorter)


def test_validation_may_be_the_test_split_or_none():
    on_test = train(small(dataset={"validation": "test"})).summary
    assert (on_test.val_error, on_test.test_examples) == (on_test.test_error, 50)
    assert train(small(dataset={"validation": 0})).summary.val_loss is None


@pytest.mark.parametrize("batch_size", [40, 150])
def test_divergence_names_the_epoch_and_reports_no_such_number(batch_size):
    watcher = Watcher()
    spec = small(optimizer={"name": "sgd", "lr": 1e30}, training={"batch_size": batch_size})
    with pytest.raises(ExperimentError, match=r"diverged in epoch 1.*optimizer\.lr"):
        train(spec, observer=watcher)
    assert watcher.epochs == []


def test_a_run_that_cannot_fit_is_refused_before_its_first_step(monkeypatch):
    monkeypatch.setattr(memory, "usable_memory", lambda: 2**30)
    with pytest.raises(ExperimentError, match=r"needs at least .* dropout\.samples \(now 1024\)"):
        train(small(dropout={"samples": 1024}, training={"batch_repeats": 1024}))


def test_a_run_that_cannot_fit_is_refused_before_its_images_are_decoded(tmp_path):
    class Activities(Observer):
        def on_activity(self, message):
            said.append(message)

    said = []
    save_images(tmp_path / "own.npz", train=300)
    huge = {"dropout": {"samples": 1024}, "training": {"batch_repeats": 1024, "batch_size": 200}}
    spec = small("poster_cnn", dataset={"name": "own", "image_size": 224}, **huge)
    with pytest.raises(ExperimentError, match=r"needs at least [\d,]+\.\d GiB"):
        train(spec, data_dir=tmp_path, storage=Storage(tmp_path / "kept"), observer=Activities())
    assert said[-1] == "Building poster_cnn"
    assert not list(tmp_path.glob("kept/prepared/*/*.pixels"))


def test_weights_that_cannot_fit_are_refused_before_they_are_made(monkeypatch):
    monkeypatch.setattr(memory, "usable_memory", lambda: 2**30)
    dataset = {"train_limit": 10, "test_limit": 10, "image_size": 1024}
    with pytest.raises(ExperimentError, match=r"at least 6\.0 GiB.* dataset\.image_size"):
        train(small("cnn8", dataset=dataset))


def test_running_out_of_memory_says_what_to_lower_and_spares_the_next_job(monkeypatch):
    before = train(small())
    with monkeypatch.context() as patch:
        patch.setattr("dropworks.nn.multi_sample_loss", lambda *_, **__: torch.empty(2**55))
        with pytest.raises(
            ExperimentError, match=r"out of memory .* training\.batch_size"
        ) as caught:
            train(small())
    assert caught.value.__context__ is None
    assert_identical(train(small()), before)


@pytest.mark.parametrize(
    ("sections", "kind", "message"),
    [
        ({"dropout": {"sample": 2}}, ExperimentError, "did you mean 'samples'"),
        ({"dataset": {"name": "absent"}}, DataError, "absent"),
        (
            {"dropout": {"method": "malicious", "schedule": {"rho": 257}}},
            ExperimentError,
            r"dropout\.schedule\.rho.* 256 units, got 257",
        ),
    ],
)
def test_faults_in_the_spec_or_the_data_are_named(sections, kind, message):
    with pytest.raises(kind, match=message):
        train(small(**sections))


def test_a_stop_while_the_data_loads_ends_the_run(monkeypatch):
    class Impatient(Observer):
        def should_stop(self):
            return True

    monkeypatch.setattr(loading, "open_dataset", lambda *_, progress, **__: progress("Downloading"))
    assert train(small(), observer=Impatient()) == Result()


def test_the_last_layer_learns_faster_by_its_factor():
    def after_one_step(lr, factor):
        spec = {
            "dataset": {"name": "digits"},
            "model": {"name": "mlp"},
            "optimizer": {"lr": lr, "last_lr_factor": factor},
            "training": {"epochs": 1, "batch_size": 2000},
        }
        first, last = train(spec).model.network.head[::2]
        return first.weight, last.weight

    slow, fast, mixed = after_one_step(1e-3, 1), after_one_step(1e-2, 1), after_one_step(1e-3, 10)
    torch.testing.assert_close(mixed, (slow[0], fast[1]))
    assert not slow[1].allclose(fast[1])
