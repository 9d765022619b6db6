import numpy as np
import pytest
from PIL import Image

from dropworks.data import duplicates, loading
from dropworks.data.files.trees import Folder
from dropworks.data.sources import uploads
from dropworks.data.sources.description import describe
from dropworks.errors import DataError
from dropworks.spec import ExperimentSpec
from dropworks.training import train
from tests.core.data.samples import (
    PETS,
    assert_same,
    encoded,
    noise,
    npz,
    pictures,
    pixels,
    shard,
    tiff,
    write,
)

LOOSE = pictures(cat=60, dog=60)


def saved_again(files, times):
    return {f"{name[:-4]}.{n}.png": each for name, each in files.items() for n in range(times)}


def left_out(data):
    return [(each.name, each.reason) for each in data.summary.left_out]


def test_copies_of_noise_no_longer_give_a_good_test_error(data_dir):
    write(data_dir / "once", saved_again(LOOSE, 1))
    write(data_dir / "four", saved_again(LOOSE, 4))

    def error(name, **fields):
        dataset = {"name": name, "image_size": 8, "augment": {"crop": False}, **fields}
        spec = {"dataset": dataset, "model": {"name": "mlp"}, "training": {"epochs": 30}}
        return train(spec, data_dir=data_dir).summary.test_error

    assert error("four", duplicates="keep") < 0.1
    assert error("four") == error("once") > 0.3


@pytest.mark.parametrize("fields", [{}, {"train_limit": 30}, {"folds": 4, "fold": 3}])
@pytest.mark.parametrize("kind", ["files", "npz", "parquet"])
def test_data_with_copies_is_split_as_it_is_without_them(load, data_dir, kind, fields):
    for name, times in {"once": 1, "four": 4}.items():
        files = saved_again(LOOSE, times)
        labels = [path[:3] for path in files]
        if kind == "npz":
            images = np.repeat([noise(seed) for seed in range(120)], times, 0)
            files = {"x.npz": npz(x=images, y=labels)}
        elif kind == "parquet":
            files = {"x.parquet": shard(list(files.values()), labels)}
        write(data_dir / name, files)
    data = load("four", **fields)
    assert_same(data, load("once", duplicates="keep", **fields))
    [(name, reason)] = left_out(data)
    assert (name[:22], reason) == ("360 examples, such as ", "copies of others")


def test_held_out_copies_are_left_out_and_counted(load, data_dir):
    copies = {
        "test/dog/relabelled.png": PETS["train/cat/0.png"],
        "test/dog/twice.png": PETS["test/dog/0.png"],
        "val/cat/from-test.png": PETS["test/cat/0.png"],
        "val/cat/from-train.png": PETS["train/cat/1.png"],
        "val/cat/own.png": encoded(noise(99)),
    }
    write(data_dir / "pets", PETS | copies)
    data = load("pets")
    assert (len(data.train), len(data.val), len(data.test)) == (20, 1, 5)
    assert [(name.rpartition("/")[2], reason) for name, reason in left_out(data)] == [
        ("relabelled.png", "copies from the train split"),
        ("from-train.png", "copies from the train split"),
        ("from-test.png", "copies from the test split"),
        ("twice.png", "copies of others"),
    ]
    assert describe("pets", data_dir, None).data == data.summary
    assert len(load("pets", duplicates="keep").test) == 7


def test_an_image_with_two_labels_is_left_out_altogether(load, data_dir):
    write(data_dir / "pets", PETS | {"train/dog/odd.png": PETS["train/cat/0.png"]})
    data = load("pets", validation=0)
    assert data.summary.train_counts == [9, 10]
    assert left_out(data) == [
        (
            "2 examples of the train split, such as train/cat/0.png",
            "copies of one image with different labels",
        )
    ]


def test_a_split_of_nothing_but_copies_is_refused_where_it_is_used(load, data_dir):
    write(data_dir / "pets", PETS | {"val/cat/0.png": PETS["train/cat/0.png"]})
    with pytest.raises(DataError, match=r"nothing is left of its val split.*validation to a"):
        load("pets")
    assert len(load("pets", validation=0.1).val) == 2
    assert len(load("pets", folds=2, fold="all").train) == 25


def test_an_upload_that_default_settings_refuse_is_stored_with_a_warning(load, storage, tmp_path):
    files = pictures(train_cat=9, train_dog=9)
    files |= {name.replace("train", "test"): content for name, content in files.items()}
    with uploads.pack(write(tmp_path / "pets", files)) as packed:
        assert "nothing is left of its test split" in uploads.store(storage, "pets", packed).warning
    with pytest.raises(DataError, match="nothing is left of its test split"):
        load("pets")
    assert len(load("pets", duplicates="keep").test) == 18


def exif():
    tags = Image.Exif()
    tags[0x010E] = "a description"
    return tags


DEEP = noise(99, 8, 8).astype(np.uint16) * 16
SAME_PIXELS = {
    "another format": (encoded(noise(99)), encoded(noise(99), "BMP")),
    "another compression": (encoded(noise(99)), encoded(noise(99), compress_level=0)),
    "an opaque alpha": (encoded(noise(99)), encoded(Image.fromarray(noise(99)).convert("RGBA"))),
    "other tags": (encoded(noise(99), "JPEG"), encoded(noise(99), "JPEG", exif=exif())),
    "16 bits": (encoded(DEEP), tiff(DEEP)),
}


@pytest.mark.parametrize("case", SAME_PIXELS)
def test_the_same_pixels_in_another_file_are_a_copy(load, data_dir, case):
    first, second = SAME_PIXELS[case]
    assert first != second
    write(data_dir / "pets", PETS | {"train/cat/a.png": first, "test/cat/b.png": second})
    assert len(load("pets").test) == 5


def test_large_data_is_compared_by_its_bytes_without_jpeg_tags(load, data_dir, monkeypatch):
    monkeypatch.setattr(duplicates, "MOST_DECODED_FILES", 3)
    files = {}
    for case in ("another format", "other tags"):
        files[f"train/cat/{case}.png"], files[f"test/cat/{case}.png"] = SAME_PIXELS[case]
    write(data_dir / "pets", PETS | files)
    [(name, _)] = left_out(load("pets"))
    assert name == "1 example of the test split, such as test/cat/other tags.png"


def test_an_image_that_differs_in_one_pixel_is_no_copy(load, data_dir):
    image = noise(0)
    image[0, 0, 0] ^= 1
    write(data_dir / "pets", PETS | {"test/cat/near.png": encoded(image)})
    assert len(pixels(load("pets").test)) == 6


def test_equal_files_that_are_no_images_count_as_undecodable(load, data_dir):
    write(data_dir / "pets", PETS | {f"train/cat/bad{n}.png": b"<html>" for n in range(6)})
    with pytest.raises(DataError, match="6 of its 31 images can't be decoded"):
        load("pets")


def test_looking_for_copies_reads_no_file_more_often(load, data_dir, monkeypatch):
    reads, read = [], Folder.read
    monkeypatch.setattr(Folder, "read", lambda tree, name: reads.append(name) or read(tree, name))

    def counted_load(name, **fields):
        loading.forget()
        reads.clear()
        return load(name, **fields), len(reads)

    write(data_dir / "kept", PETS), write(data_dir / "pets", PETS)
    (kept, before), (data, now) = counted_load("kept", duplicates="keep"), counted_load("pets")
    assert_same(data, kept)
    assert (now, counted_load("pets")[1]) == (before, 0)


@pytest.mark.parametrize(("name", "default"), [("cifar100", "keep"), ("pets", "drop")])
def test_built_in_data_keeps_its_official_splits(name, default):
    assert ExperimentSpec.parse({"dataset": {"name": name}}).dataset.duplicates == default


def test_a_class_of_nothing_but_other_classes_images_is_refused(load, data_dir):
    write(data_dir / "pets", PETS | {"train/owl/0.png": PETS["train/cat/0.png"]})
    with pytest.raises(DataError, match="every training image of 'owl' is also saved under"):
        load("pets")
