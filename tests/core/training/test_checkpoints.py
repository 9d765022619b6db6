import pytest

from dropworks import tensorfile
from dropworks.errors import ExperimentError
from dropworks.predictions import key_beside
from dropworks.training import checkpoints, train
from tests.core.training.runs import Watcher, assert_identical, save_images, small

SPECS = {
    "batch norm": small(
        "poster_cnn",
        dataset={"augment": {"crop": True, "flip": True}},
        dropout={"samples": 3},
        optimizer={"lr_schedule": "cosine"},
    ),
    "best so far": small(
        dropout={"method": "malicious", "schedule": {"kind": "random", "rho": 9}, "samples": 2},
        optimizer={"name": "sgd", "lr": 1.0},
        training={"keep": "best"},
    ),
}


@pytest.mark.parametrize("name", SPECS)
@pytest.mark.parametrize(
    ("stop", "place"),
    [
        ({"stop_at_step": 6}, (1, 6)),
        ({"stop_at_step": 8}, (1, 8)),
        ({"stop_after_epoch": 2}, (2, 8)),
        ({"stop_after_epoch": 3}, (3, 12)),
    ],
    ids=["mid-epoch", "before validation", "between epochs", "before the test"],
)
def test_a_resumed_run_equals_an_undisturbed_one_to_the_bit(storage, name, stop, place):
    before, after = Watcher(**stop), Watcher()
    stopped = train(SPECS[name], storage=storage, observer=before)
    assert (stopped.summary, stopped.model_key) == (None, None)
    assert (stopped.checkpoint.epoch, stopped.checkpoint.step) == place
    assert stopped.checkpoint == before.checkpoints[-1]
    resumed = train(SPECS[name], storage=storage, resume=stopped.checkpoint.key, observer=after)
    assert_identical(resumed, train(SPECS[name]), earlier=stopped.metrics)
    assert (after.total_steps, resumed.checkpoint.step) == (12, 12)
    assert storage.exists(resumed.model_key)


def test_checkpoints_that_fall_due_mid_epoch_change_nothing(storage, monkeypatch):
    monkeypatch.setattr(checkpoints, "_MAX_INTERVAL", 0)
    watcher, spec = Watcher(), small(training={"epochs": 1})
    result = train(spec, storage=storage, observer=watcher)
    assert [checkpoint.step for checkpoint in watcher.checkpoints] == [0, 1, 2, 3, 4]
    assert_identical(result, train(spec))
    assert_identical(train(spec, storage=storage, resume=watcher.checkpoints[2].key), result)


def test_no_file_is_overwritten_and_only_an_unobserved_run_prunes(storage):
    watchers = Watcher(), Watcher()
    for watcher in watchers:
        train(small(), storage=storage, observer=watcher)
    assert watchers[0].checkpoints[0].epoch == 1
    assert len(storage.names("run")) == sum(len(watcher.checkpoints) + 2 for watcher in watchers)
    alone = train(small(), storage=storage, folder="alone")
    assert [f"alone/{name}" for name in storage.names("alone")] == [
        alone.checkpoint.key,
        alone.model_key,
        key_beside(alone.model_key),
    ]


def test_a_fork_with_more_epochs_equals_the_longer_run(storage):
    short, longer = train(small(), storage=storage), small(training={"epochs": 5})
    fork = train(longer, storage=storage, resume=short.checkpoint.key)
    assert_identical(fork, train(longer), earlier=short.metrics)


def test_a_fork_takes_the_new_settings_even_mid_epoch(storage):
    stopped = train(small(), storage=storage, observer=Watcher(stop_at_step=5))
    changed = small(
        dropout={"method": "malicious"},
        optimizer={"name": "sgd", "lr": 0.02},
        training={"batch_size": 55, "keep": "best"},
    )
    watcher = Watcher()
    fork = train(changed, storage=storage, resume=stopped.checkpoint.key, observer=watcher)
    assert [(m.epoch, m.step, m.lr) for m in fork.metrics] == [(2, 7, 0.02), (3, 10, 0.02)]
    assert watcher.total_steps == 10


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (small("poster_cnn"), "holds mlp, so model.name can't be poster_cnn"),
        (small(dataset={"image_size": 9}), "dataset.image_size to stay 8"),
        (small(dataset={"train_limit": 201}), "other data"),
        (small(training={"epochs": 2}), "at epoch 3, so training.epochs can't be 2"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(storage, changed, message):
    key = train(small(), storage=storage).checkpoint.key
    with pytest.raises(ExperimentError, match=message):
        train(changed, storage=storage, resume=key)


def test_data_that_changed_under_a_run_is_noticed(storage, tmp_path):
    spec = small(dataset={"name": "own", "image_size": 8}, training={"epochs": 1})
    save_images(tmp_path / "own.npz")
    key = train(spec, data_dir=tmp_path, storage=storage).checkpoint.key
    save_images(tmp_path / "own.npz", seed=1)
    with pytest.raises(ExperimentError, match="other data"):
        train(spec, data_dir=tmp_path, storage=storage, resume=key)


def test_a_missing_damaged_foreign_or_newer_file_is_named(storage, monkeypatch):
    result = train(small(), storage=storage)
    storage.write("cut", storage.read(result.checkpoint.key)[:-100])
    for key, message in [
        ("absent", "absent is not in the storage"),
        ("cut", "cut is damaged"),
        (result.model_key, "is not a Dropworks checkpoint"),
    ]:
        with pytest.raises(ExperimentError, match=message):
            train(small(), storage=storage, resume=key)
    monkeypatch.setattr(tensorfile, "VERSION", 0)
    with pytest.raises(ExperimentError, match="newer release"):
        train(small(), storage=storage, resume=result.checkpoint.key)


def test_a_checkpoint_with_a_zeroed_stretch_is_refused(storage):
    content = bytearray(storage.read(train(small(), storage=storage).checkpoint.key))
    content[300_000:500_000] = bytes(200_000)
    storage.write("zeroed", bytes(content))
    with pytest.raises(ExperimentError, match=r"zeroed is damaged: .* checksum.* submit the"):
        train(small(training={"epochs": 4}), storage=storage, resume="zeroed")
