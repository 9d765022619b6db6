import os
import unicodedata
from functools import partial

import numpy as np
import pytest

from dropworks.errors import DataError
from dropworks.spec import ExperimentSpec
from tests.core.data.samples import (
    PETS,
    assert_same,
    encoded,
    noise,
    npz,
    pictures,
    pixels,
    shard,
    write,
    zipped,
)

X, Y = noise(0, 6, 8, 8, 3), np.array([0, 1, 2, 0, 1, 2])
PNGS, NAMES = [encoded(image) for image in X], ["zebra", "ant", "moth"]
CLUTTER = {
    ".DS_Store": b"x",
    "README.txt": b"x",
    "cover.png": PNGS[0],
    "train/cat/._0.png": b"x",
    "train/cat/Thumbs.db": b"x",
    "train/.ipynb_checkpoints/0.png": PNGS[0],
    "__MACOSX/train/cat/0.png": b"x",
}


@pytest.fixture
def load(load):
    """These data sets use the same few images in every split."""
    return partial(load, duplicates="keep")


def renamed(*pairs):
    files = PETS
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        files = {name.replace(old, new): content for name, content in files.items()}
    return files


MESSES = {
    "clutter": PETS | CLUTTER,
    "wrapped": {f"my pets/v 2/{name}": content for name, content in (PETS | CLUTTER).items()},
    "upper case": renamed(".png", ".PNG", "train/", "Train/", "test/", "TEST/"),
    "doubled": renamed("train/", "seg_train/seg_train/", "test/", "test_set/test_set/"),
    "nested": renamed("cat/", "cat/day 1/"),
    "val as test": renamed("test/", "validation/") | {"test/1.png": PNGS[0]},
    "unlabelled val": PETS | pictures(val_images=2),
    "unlabelled beside classes": PETS | pictures(test_unknown=2),
    "nested copy": PETS | {f"train/{name}": PETS[name] for name in PETS if "train" in name},
    "zip": {"a.zip": zipped(renamed("t/", "t\\") | CLUTTER)},
}


@pytest.mark.parametrize("mess", MESSES)
def test_ordinary_mess_changes_nothing(load, data_dir, mess):
    write(data_dir / "clean", PETS)
    write(data_dir / "messy", MESSES[mess])
    assert_same(load("messy"), load("clean"))


def test_accents_name_one_class_however_they_are_coded(load, data_dir):
    apart = unicodedata.normalize("NFD", "café crème")
    files = renamed(
        "train/cat", f"train/{apart}", "test/cat", "test/café crème", "dog", os.fsdecode(b"d\xf6g")
    )
    write(data_dir / apart, files)
    assert load("café crème").classes == ["café crème", "d%F6g"]


def test_a_class_that_a_split_lacks_shifts_no_label(load, data_dir):
    write(data_dir / "x", pictures(train_a=1, train_c=1, val_c=1, test_b=1, test_c=1))
    data = load("x")
    assert data.classes == ["a", "b", "c"]
    assert [s.labels.tolist() for s in (data.train, data.val, data.test)] == [[0, 2], [2], [1, 2]]


def test_a_class_may_be_called_train(load, data_dir):
    write(data_dir / "x", pictures(train=5, bus=5))
    assert load("x").classes == ["bus", "train"]


def test_linked_folders_are_followed_but_not_in_circles(load, data_dir):
    sample = write(data_dir / "sample", pictures(a=1, b=1))
    (sample / "a/loop").symlink_to(sample)
    (data_dir / "x").mkdir()
    for split in ("train", "test"):
        (data_dir / "x" / split).symlink_to(sample)
    data = load("x")
    assert (len(data.train), len(data.val), len(data.test)) == (2, 0, 2)
    assert data.val.images.shape == (0, 8, 8, 3)
    (data_dir / "x/val").symlink_to("gone")
    with pytest.raises(DataError, match="x/val"):
        load("x")


def splits(x=X, y=Y, **more):
    return {"x.npz": npz(x_train=x, y_train=y, x_test=x[4:], y_test=y[4:], **more)}


def shards(labels=Y, names=NAMES, **options):
    return {
        "x/figure.png": PNGS[0],
        "x/data/train-00000-of-00002.parquet": shard(PNGS[:4], labels[:4], names, **options),
        "x/data/train-00001-of-00002.parquet": shard(PNGS[4:], labels[4:], names, **options),
        "x/data/test-00000-of-00001.parquet": shard(PNGS[4:], labels[4:], names, **options),
    }


TABLES = {
    "keras": (splits(file_names=list("abcdef"), num_classes=3), "012"),
    "medmnist": (
        {
            "x.NPZ": npz(
                train_images=X, train_labels=Y[:, None], test_images=X[4:], test_labels=Y[4:]
            )
        },
        "012",
    ),
    "a file a split": ({"x/train.npz": npz(X=X, y=Y), "x/test.npz": npz(X=X[4:], y=Y[4:])}, "012"),
    "planar floats": (splits(X.transpose(0, 3, 1, 2).copy() / 255, Y / 1), "012"),
    "floats to 255": (splits(np.asfortranarray(X, np.float32)), "012"),
    "16 bits": (splits(X.astype(np.uint16) * 257), "012"),
    "alpha": (splits(np.concatenate([X, np.full((6, 8, 8, 1), 255)], 3)), "012"),
    "constant band": (splits(np.concatenate([X, np.full((6, 8, 8, 1), 3, np.uint8)], 3)), "012"),
    "one-hot": (splits(y=np.eye(3)[Y], class_names=NAMES), NAMES),
    "numbers with gaps": (splits(y=Y * 4 + 2), ["2", "6", "10"]),
    "text": (splits(y=np.array([b"a", b"b", b"c"])[Y]), "abc"),
    "hugging face": (shards(), NAMES),
    "fine labels": (shards(columns=("img", "fine_label")), NAMES),
    "parquet text": (shards(list("abcabc"), None), "abc"),
    "names by split": (
        shards() | {"x/data/test-00000-of-00001.parquet": shard(PNGS[4:], [1, 0], ["moth", "ant"])},
        NAMES,
    ),
    "split column": (
        {"x.parquet": shard(PNGS + PNGS[4:], [*Y, *Y[4:]], split=["train"] * 6 + ["Test"] * 2)},
        "012",
    ),
    "paths": (
        {f"x/images/{n}.png": content for n, content in enumerate(PNGS)}
        | {
            "x/data/train.parquet": shard([f"images/{n}.png" for n in range(6)], Y),
            "x/data/test.parquet": shard(["..\\images\\4.png", PNGS[5]], Y[4:]),
        },
        "012",
    ),
    "unlabelled rows": (
        {
            "x/train/0.parquet": shard([b"x", *PNGS, b"x"], [-1, *Y, None], NAMES),
            "x/validation/0.parquet": shard(PNGS[4:], Y[4:], NAMES),
            "x/test/0.parquet": shard(PNGS, [-1] * 6, NAMES),
        },
        NAMES,
    ),
}


@pytest.mark.parametrize("table", TABLES)
def test_arrays_and_tables_give_their_images_labels_and_names(load, data_dir, table):
    files, classes = TABLES[table]
    write(data_dir, files)
    data = load("x", validation=0)
    assert data.classes == list(classes)
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == (Y.tolist(), [1, 2])
    np.testing.assert_array_equal(pixels(data.train), X)
    np.testing.assert_array_equal(pixels(data.test), X[4:])


def test_grey_arrays_keep_one_channel(load, data_dir):
    write(data_dir, splits(X[..., 0]))
    np.testing.assert_array_equal(pixels(load("x.npz").test), X[4:, ..., :1])


def folder(files):
    return {f"x/{name}": content for name, content in files.items()}


FAULTS = {
    "x has no usable data": {"x/notes.txt": b""},
    "fewer than two classes": folder(pictures(cat=3)),
    "images without classes": folder(pictures(train=3, test=3)),
    "folders holdout, train": folder(renamed("test/", "holdout/")),
    "'cat' in train and 'Cat' in test": folder(renamed("test/cat", "test/Cat")),
    "no class of its val split": folder(PETS | pictures(val_elk=2, val_bee=2)),
    "'sea_lion' in train and 'sea lion' in test": folder(
        renamed("train/cat", "train/sea_lion", "test/cat", "test/sea lion")
    ),
    "'dog' in train and 'dgo' in test": folder(renamed("test/dog", "test/dgo")),
    "'01' in train and '1' in test": folder(renamed("train/cat", "train/01", "test/cat", "test/1")),
    "'cat' in train and 'cats' in val": folder(PETS | pictures(val_cats=2)),
    "'ant' in train and 'Ant' in test": {
        "x.npz": npz(x_train=X, y_train=NAMES * 2, x_test=X[:2], y_test=["zebra", "Ant"])
    },
    "x/old/ has folders named as the classes beside it": folder(
        pictures(cat=3, dog=3, old_cat=4, old_dog=4)
    ),
    "has 4 channels, and the last could be alpha or a band": splits(noise(0, 6, 8, 8, 4)),
    "has 2 channels, and the last could be alpha or a band": splits(noise(0, 6, 2, 8, 8)),
    "training images are all alike": folder(dict.fromkeys(PETS, PNGS[0])),
    "images are all alike, so": splits(X * 0),
    "row 0 has no image bytes, and its path '../0.png' is not in the data set": {
        "x/train.parquet": shard(["../0.png"] * 6, Y),
        "x/test.parquet": shard(PNGS, Y),
        "0.png": PNGS[0],
    },
    "could be .*x.npz or .*x.zip": splits() | {"x.zip": b""},
    r"x\.npz can't be read": {"x.npz": splits()["x.npz"][:-30]},
    "no array of train images: name them": {"x.npz": npz(arr_0=X, arr_1=Y)},
    "plain array of numbers or text, not of object": splits(y=Y.astype(object)),
    "2 images and 1 labels": splits(y=Y[:5]),
    "value -0.4.*: pixels should be": splits(X / 255 - 0.5),
    "value nan: pixels should be": splits(X * np.nan),
    "value 2.9.*: pixels should be": splits(X / 85),
    r"\(2, 192\): it should be numbers in the shape": splits(X.reshape(6, -1)),
    "label 0.5": splits(y=Y / 2),
    "label 2, but 2 class names": shards(names=["a", "b"]),
    "1 of the 2 train shards": {k: v for k, v in shards().items() if "00001-of" not in k},
    "column of labels named 'label': it has image, kind": shards(
        names=None, columns=("image", "kind")
    ),
    r"x\.parquet, row 5 has no image bytes": {"x.parquet": shard([*PNGS[:5], None], Y)},
    r"x\.parquet can't be read": {"x.parquet": shard(PNGS, Y)[:-9]},
    "folders cat, test, train_aug": folder(
        pictures(cat_a=1, test_a=1, test_b=1) | {f"train_aug/{c}/0.png": PNGS[0] for c in "ab"}
    ),
    "folders extra, holdout, train": folder(renamed("test/", "holdout/") | pictures(extra_cat=1)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_bad_data_is_refused_with_the_cause(load, data_dir, message):
    write(data_dir, FAULTS[message])
    with pytest.raises(DataError, match=message):
        load("x")


@pytest.mark.parametrize(
    ("role", "one", "rival"),
    [
        ("train", "train-00000", "train_all-00000"),
        ("train", "train-00000-of-00001", "train-00001-of-00002"),
        ("train", "train-00000-of-00001-1a", "train-00000-of-00001-2b"),
        ("train", "train-0", "train-00"),
        ("train", "train_v1", "train_v2"),
        ("train", "train_10k", "train_50k"),
        ("train", "v-1/train", "v-2/train"),
        ("train", "all", "sample"),
        ("val", "dev", "validation"),
    ],
)
def test_rival_shards_are_refused_and_not_merged(load, data_dir, role, one, rival):
    write(data_dir / "x", {f"{name}.parquet": shard(PNGS, Y) for name in (one, rival)})
    with pytest.raises(DataError, match=f"two sets of {role} files, {one}.parquet and {rival}"):
        load("x")


@pytest.mark.parametrize(
    "names",
    [
        ("train-00000-of-00002-1a", "train-00001-of-00002-2b"),
        ("train/0000", "train/0001"),
        ("train1", "train2"),
        ("part-00000-9f3a-c000.snappy", "part-00001-9f3a-c000.snappy"),
    ],
)
def test_the_shards_of_one_series_are_one_split(load, data_dir, names):
    write(data_dir / "x", {f"{name}.parquet": shard(PNGS, Y) for name in (*names, "test")})
    assert len(load("x", validation=0).train) == 12


@pytest.mark.parametrize("wrapper", ["my-test-data", "training-data", "eval/v2"])
@pytest.mark.parametrize(
    "files",
    [
        {f"{name}.parquet": shard(PNGS, Y) for name in ("train", "test", "extra")},
        {f"{name}.parquet": shard(PNGS, Y) for name in ("0", "1")},
        {f"{name}.npz": npz(x=X, y=Y) for name in ("data", "test/data")},
    ],
)
def test_a_wrapping_folders_name_marks_no_split(load, data_dir, wrapper, files):
    write(data_dir / "bare", files)
    write(data_dir / "wrapped" / wrapper, files)
    assert_same(load("wrapped"), load("bare"))


@pytest.mark.parametrize(
    "classes",
    [
        ["bullet_train", "cat", "dog", "test_tube"],
        ["bus", "car", "train"],
        ["bullet_train", "bus", "car", "steam_train"],
    ],
)
def test_classes_with_subfolders_may_hold_a_splits_word(load, data_dir, classes):
    paths = [f"{name}/{part}/{n}.png" for name in classes for part in "ab" for n in range(3)]
    write(data_dir / "x", {path: PNGS[n % 6] for n, path in enumerate(paths)})
    data = load("x", validation=0)
    assert (data.classes, len(data.train) + len(data.test)) == (classes, len(paths))


def test_other_folders_beside_a_pair_of_splits_are_passed_over(load, data_dir):
    write(data_dir / "clean", PETS)
    others = pictures(masks_cat=1, plots_loss=1)
    write(data_dir / "x", renamed("train/", "seg_train/", "test/", "seg_test_set/") | others)
    assert_same(load("x"), load("clean"))


def test_numbered_subfolders_of_numbered_classes_are_no_copies(load, data_dir):
    write(data_dir / "x", pictures(**{f"{a}_{b}": 2 for a in "123" for b in "123"}))
    assert load("x").classes == ["1", "2", "3"]


LEFT_OUT = {
    "folders": (
        folder(
            PETS
            | CLUTTER
            | pictures(val_images=2, masks_cat=3, train=1)
            | {f"train/dog/{n}.tga": b"" for n in range(3)}
        ),
        [
            "1 image in ./ (in no class's folder of a split)",
            "3 images in masks/ (in no class's folder of a split)",
            "1 image in train/ (in no class's folder of a split)",
            "2 images in val/images/ (no labels, as train has no class of this name)",
            "train/dog/0.tga and 2 more with its suffix (not an image's suffix)",
        ],
    ),
    "tables": (
        TABLES["unlabelled rows"][0] | {"x/extra.parquet": shard(PNGS, Y)},
        [
            "extra.parquet (its name is that of no split)",
            "2 rows of the train split (no label)",
            "6 rows of the test split (no label)",
        ],
    ),
    "arrays": (splits(x_val=X), ["x_val.npy (has no array of labels)"]),
    "own val": (
        splits(x_val=X, y_val=Y),
        ["the val split (6 examples, unused as dataset.validation is not auto)"],
    ),
    "nothing": (folder(PETS), []),
}


@pytest.mark.parametrize("kind", LEFT_OUT)
def test_all_that_is_left_out_is_listed(load, data_dir, kind):
    files, expected = LEFT_OUT[kind]
    write(data_dir, files)
    left_out = load("x", validation=0).summary.left_out
    assert [f"{each.name} ({each.reason})" for each in left_out] == expected


def test_the_log_gives_the_classes_with_their_counts(load, data_dir):
    write(data_dir / "x", PETS | pictures(test_owl=1, test=1))
    assert load("x").summary.lines() == [
        "Data: 18 training, 2 validation and 6 test examples in 3 classes",
        "Classes (train/val/test): cat 9/1/2, dog 9/1/3, owl 0/0/1",
        "Evaluated but never trained on: owl",
        "Left out: 1 image in test/ (in no class's folder of a split)",
    ]


def test_mnist_is_cropped_from_its_own_pixels(load, data_dir):
    spec = ExperimentSpec.parse({"dataset": {"name": "mnist", "augment": {"crop": True}}})
    images = noise(0, 6, 28, 28)
    write(data_dir, {"mnist.npz": splits(images)["x.npz"]})
    data = load("mnist", spec.dataset.image_size, crop=True, validation=0)
    assert (spec.dataset.image_size, data.side) == (24, 28)
    np.testing.assert_array_equal(pixels(data.train)[..., 0], images)
