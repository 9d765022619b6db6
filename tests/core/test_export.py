import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open

from dropworks.data.loading import open_dataset
from dropworks.errors import DataError, ExperimentError
from dropworks.export import load_model
from dropworks.storage import Storage
from dropworks.training import train
from tests.core.data.samples import encoded, noise, npz, write

CLASSES = ["bird", "café", "dog"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """cnn8 with views, on a folder of images of mixed sizes whose classes overlap."""
    root, random = tmp_path_factory.mktemp("export"), np.random.default_rng(0)
    for split in ("train", "test"):
        for number in range(30):
            folder = root / "pets" / split / CLASSES[number % 3]
            folder.mkdir(parents=True, exist_ok=True)
            pixels = (
                random.integers(100, size=(14 + number, 20, 3))
                + 25 * (number % 3)
                + random.integers(60)
            )
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    spec = {
        "dataset": {"name": "pets", "image_size": 12, "augment": {"flip": True}},
        "dropout": {"samples": 4},
        "training": {"epochs": 4, "batch_size": 7},
        "resources": {"cpus_per_worker": 1, "gpus_per_worker": 0},
    }
    result = train(spec, data_dir=root, storage=Storage(root / "storage"))
    return result, root / "storage" / result.model_key, sorted(root.glob("pets/test/*/*.png"))


def test_the_exported_model_gives_the_recorded_test_error_again(trained):
    result, path, files = trained
    model = load_model(path)
    predictions = model.predict(files)
    wrong = sum(
        name != file.parent.name for (name, _), file in zip(predictions, files, strict=True)
    )
    assert wrong / len(files) == result.summary.test_error
    assert len({name for name, _ in predictions}) > 1
    assert predictions == result.model.predict(files)
    assert (model.classes, model.spec) == (CLASSES, result.model.spec)


def test_it_is_a_plain_module_with_one_sample_and_no_dropout(trained):
    model = load_model(trained[1])
    pixels = torch.randint(256, (2, 14, 14, 3), dtype=torch.uint8)
    images = pixels[:, 1:13, 1:13].permute(0, 3, 1, 2) / 255
    torch.testing.assert_close(model(images), model.logits(pixels), rtol=1e-4, atol=1e-4)
    assert torch.equal(model.train()(images), model(images))


def test_the_file_is_safetensors_with_a_version_and_all_that_prediction_needs(trained):
    with safe_open(trained[1], "pt") as file:
        metadata = file.metadata()
    header = json.loads(metadata["dropworks"])
    assert (metadata["version"], header["classes"]) == ("2", CLASSES)
    assert header["spec"]["dropout"]["samples"] == 4
    fields = {"channels", "side", "image_size", "mean", "std", "fit", "ranges"}
    assert set(header["preprocessing"]) == fields


@pytest.mark.parametrize("saved_as", ["files", "arrays"])
@pytest.mark.parametrize("fit", ["pad", "stretch", "crop"])
def test_files_are_prepared_with_the_fit_and_the_range_of_training(tmp_path, saved_as, fit):
    images, labels = noise(0, 8, 6, 12).astype(np.uint16) * 16, [0, 1] * 4
    images[4:] //= 4
    files = {f"{'test' if n > 3 else 'train'}/{n % 2}/{n}.png": images[n] for n in range(8)}
    write(tmp_path / "files", {name: encoded(image) for name, image in files.items()})
    arrays = npz(x_train=images[:4], y_train=labels[:4], x_test=images[4:], y_test=labels[4:])
    write(tmp_path, {"arrays.npz": arrays})
    dataset = {"name": saved_as, "image_size": 7, "fit": fit, "validation": 0}
    spec = {"dataset": dataset, "model": {"name": "mlp"}, "training": {"epochs": 1}}
    train(spec, data_dir=tmp_path).model.save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    options = {"image_size": 7, "data_dir": tmp_path, "storage": None, "progress": print}
    data = open_dataset(model.spec.dataset, **options).load()
    assert 40 < data.test.images.max() <= 64
    [(_, probability)] = model.predict(tmp_path / "files/test/0/4.png")
    assert probability == model.logits(data.test.images[:1]).softmax(1).max().item()


def test_a_model_of_the_first_release_crops_and_takes_the_upper_bits(tmp_path):
    shutil.unpack_archive(
        Path(__file__).parents[1] / "releases/0.1.0.tar.xz", tmp_path, filter="data"
    )
    model = load_model(min(tmp_path.rglob("model-*.safetensors")))
    side = model.preprocessing.side
    grey = noise(0, side, side + 2)
    twins = {
        "square.png": encoded(grey[:, 1:-1]),
        "wide.png": encoded(grey),
        "deep.png": encoded(grey.astype(np.uint16) * 256 + 255),
        "float.tif": encoded(grey.astype(np.float32) / 255, "TIFF"),
    }
    write(tmp_path, twins)
    assert len({model.predict(tmp_path / name)[0] for name in twins}) == 1
    assert model.spec.dataset.fit == "crop"


def test_views_are_averaged_only_for_a_model_that_trained_on_them(trained):
    model, file = load_model(trained[1]), trained[2][0]
    assert model.predict([file], views=True)[0][1] != model.predict(file)[0][1]
    model.spec.dropout.views = False
    with pytest.raises(ExperimentError, match="not trained"):
        model.predict([file], views=True)


def test_files_that_cannot_be_read_are_named(trained, tmp_path):
    (tmp_path / "notes.png").write_text("not an image, and not a model")
    with pytest.raises(DataError, match=r"notes\.png"):
        load_model(trained[1]).predict([tmp_path / "notes.png"])
    for name in ("notes.png", "absent.safetensors"):
        with pytest.raises(ExperimentError, match=f"{name} can't be read"):
            load_model(tmp_path / name)
