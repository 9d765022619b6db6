"""`@dropworks.dataset` on torch Datasets with their own transforms."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.data import DataLoader, TensorDataset, random_split
from torchvision import datasets, transforms

import dropworks
from dropworks.errors import DataError, ExperimentError
from dropworks.export import load_model
from dropworks.inputs.dataset_reading import SeededExamples
from dropworks.plugins.tracebacks import PluginError
from dropworks.training import train
from tests.core.training.runs import Watcher, assert_identical

POINTS, LABELS = torch.linspace(-1, 1, 80).view(40, 2), torch.arange(40) // 20


def on(name, model="mlp", **training):
    return {
        "dataset": {"name": name},
        "model": {"name": model},
        "training": {"epochs": 3, "batch_size": 8} | training,
        "resources": {"cpus_per_worker": 1, "gpus_per_worker": 0},
    }


@pytest.fixture
def photos(tmp_path):
    """An ImageFolder of dark and light images, with random transforms."""
    generator = np.random.default_rng(0)
    for number in range(40):
        folder = tmp_path / "photos" / ("dark", "light")[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        pixels = generator.integers(120, size=(12, 14, 3)) + 120 * (number % 2)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    steps = [transforms.RandomCrop(8), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    return datasets.ImageFolder(tmp_path / "photos", transforms.Compose(steps))


def test_random_transforms_follow_the_seed_and_resume_to_the_bit(photos, storage):
    dropworks.dataset(name="photos")(lambda: {"train": photos})
    spec, watcher = on("photos", "poster_cnn"), Watcher(stop_at_step=6)
    stopped, whole = train(spec, storage=storage, observer=watcher), train(spec)
    resumed = train(spec, storage=storage, resume=stopped.checkpoint.key)
    assert_identical(resumed, whole, earlier=stopped.metrics)
    assert (whole.model.classes, whole.summary.test_examples) == (["dark", "light"], 8)
    other_seed = train(on("photos", "poster_cnn", seed=1))
    assert other_seed.environment.data_fingerprint == whole.environment.data_fingerprint


def test_reading_processes_give_what_this_one_reads(photos):
    examples = SeededExamples("photos", photos, lambda _: None)
    keys = [[(0, 1), (0, 2)], [(5, 1), (39, 7)]]
    here, forked = (torch.cat(list(examples.batches(keys, processes))) for processes in (0, 1))
    assert torch.equal(here, forked)
    assert not torch.equal(here[0], here[1])


def test_vectors_train_and_the_exported_model_takes_them(tmp_path):
    @dropworks.dataset
    def line():
        train, test = random_split(TensorDataset(POINTS.double(), LABELS), [30, 10])
        return {"train": train, "test": test}

    result = train(on("line", epochs=10))
    assert result.summary.test_error <= 0.1
    result.model.save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert model(POINTS[[0, -1]]).argmax(1).tolist() == [0, 1]
    with pytest.raises(ExperimentError, match=r"call the model on \(batch, 2\) tensors"):
        model.predict("any.png")


def test_the_fingerprint_follows_the_held_out_examples():
    def fingerprints(points):
        splits = {
            "train": TensorDataset(POINTS, LABELS),
            "test": TensorDataset(points, LABELS),
        }
        dropworks.dataset(name="line")(lambda: splits)
        environment = train(on("line", epochs=1)).environment
        return environment.val_fingerprint, environment.test_fingerprint

    (val, test), (same_val, other_test) = fingerprints(POINTS), fingerprints(POINTS + 1)
    assert val == same_val
    assert test != other_test


def test_labels_come_from_the_examples_where_the_listed_targets_differ(photos):
    photos.target_transform = lambda label: 1 - label
    examples = SeededExamples("photos", photos, lambda _: None)
    assert examples.labels.tolist() == [1 - label for label in photos.targets]


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        (TensorDataset(POINTS, LABELS), "should return Datasets by split"),
        ({"train": DataLoader(TensorDataset(POINTS, LABELS))}, "give its .dataset"),
        ({"train": TensorDataset(POINTS, LABELS), "dev": []}, "a split named 'dev'"),
        ({"train": []}, "is empty"),
        ({"train": [(Image.new("L", (4, 4)), 0)]}, "ToTensor"),
        ({"train": TensorDataset(POINTS, LABELS / 2)}, "should have a class number"),
        ({"train": TensorDataset(POINTS, LABELS - 1)}, "should have a class number"),
        (
            {"train": [(torch.zeros(2 + n // 9), n % 2) for n in range(10)]},
            "9 has the shape",
        ),
        ({"train": TensorDataset(POINTS, LABELS * 0)}, "has one class"),
    ],
)
def test_datasets_that_cannot_be_used_are_refused_with_the_cause(splits, message):
    dropworks.dataset(name="odd")(lambda: splits)
    with pytest.raises(DataError, match=message):
        train(on("odd"))


def test_an_error_in_a_transform_gives_the_users_traceback(photos):
    def broken(image):
        raise KeyError("no such colour")

    photos.transform = broken
    dropworks.dataset(name="photos")(lambda: {"train": photos})
    with pytest.raises(PluginError, match=r"(?s)in broken.*no such colour"):
        train(on("photos"))


def test_folds_pool_the_splits_of_a_plugin():
    splits = {
        "train": TensorDataset(POINTS[::2], LABELS[::2]),
        "test": TensorDataset(POINTS[1::2], LABELS[1::2]),
    }
    dropworks.dataset(name="points")(lambda: splits)
    spec = on("points")
    fold, final = (
        train(spec | {"dataset": {"name": "points", "folds": 3, "fold": fold}})
        for fold in (2, "all")
    )
    test = fold.predictions.read("test")
    rows = 2 * test["example"] + (test["saved_in"] == 2)
    assert (len(rows), {*test["saved_in"]}) == (10, {0, 2})
    with torch.no_grad():
        expected = fold.model(POINTS[rows.astype(int)]).softmax(1)
    np.testing.assert_allclose(test["probabilities"], expected, atol=1e-5)
    assert (final.predictions.header.train_examples, final.summary.test_error) == (40, None)


def test_splits_that_number_their_classes_differently_are_refused(photos, tmp_path):
    shutil.copytree(tmp_path / "photos/light", tmp_path / "test/light")
    test = datasets.ImageFolder(tmp_path / "test", photos.transform)
    dropworks.dataset(name="photos")(lambda: {"train": photos, "test": test})
    with pytest.raises(DataError, match=r"numbers its classes as \['light'\]"):
        train(on("photos"))


def test_held_out_examples_under_random_transforms_get_a_notice(photos, caplog):
    fixed = transforms.Compose([transforms.CenterCrop(8), transforms.ToTensor()])
    test = datasets.ImageFolder(photos.root, fixed)
    dropworks.dataset(name="photos")(lambda: {"train": photos, "test": test})
    train(on("photos", epochs=1))
    [notice] = caplog.messages
    assert notice.startswith("The val examples are scored under the random transforms")


def test_a_model_of_padded_tokens_trains():
    @dropworks.model
    class Tokens(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.gru = nn.Embedding(3, 4), nn.GRU(4, 4)
            self.output = nn.Linear(4, 2)

        def forward(self, tokens):
            lengths = (tokens != 0).sum(1)
            packed = pack_padded_sequence(self.embedding(tokens), lengths, True, False)
            return self.output(self.gru(packed)[1][0])

    tokens = torch.stack([LABELS + 1, LABELS + 1, LABELS * 0], 1)
    dropworks.dataset(name="texts")(lambda: {"train": TensorDataset(tokens, LABELS)})
    spec = on("texts", "tokens", epochs=10) | {"optimizer": {"lr": 0.05}, "dropout": {"samples": 2}}
    assert train(spec).summary.test_error == 0


def test_equal_tensors_are_dropped_only_where_that_is_asked_for():
    splits = {
        "train": TensorDataset(POINTS[5:35], LABELS[5:35]),
        "test": TensorDataset(POINTS, LABELS),
    }
    dropworks.dataset(name="points")(lambda: splits)
    assert train(on("points")).summary.test_examples == 40
    dropping = on("points") | {"dataset": {"name": "points", "duplicates": "drop"}}
    assert train(dropping).summary.test_examples == 10
