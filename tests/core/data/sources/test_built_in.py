import gzip
import hashlib
import io
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.io import savemat

from dropworks.data.catalog import BUILT_IN
from dropworks.data.files.downloads import Download
from dropworks.data.sources import built_in
from dropworks.errors import DataError
from tests.core.data.samples import encoded, noise, npz, pictures, pixels, shard, tarred, write

X, Y = noise(0, 10, 32, 32, 3), np.arange(10, dtype=np.uint8)
NAMES, GREY = [f"class_{n}" for n in Y], X[..., :1]
PLANAR = X.transpose(0, 3, 1, 2).reshape(10, -1)


def inside(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def rows(part, *coarse):
    return np.column_stack([*coarse, Y, PLANAR])[part].tobytes()


def batch(part, key="labels"):
    return pickle.dumps({"data": PLANAR[part], key: Y[part].tolist()}, protocol=2)


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def mat(part, **options):
    out = io.BytesIO()
    arrays = {"X": X[part].transpose(1, 2, 3, 0), "y": np.where(Y, Y, 10)[part, None]}
    savemat(out, arrays, **options)
    return out.getvalue()


ALL, TEST = slice(None), slice(7, None)
FIFTHS = {f"data_batch_{n + 1}": slice(2 * n, 2 * n + 2) for n in range(5)} | {"test_batch": TEST}
BINARY = {f"{name}.bin": rows(part) for name, part in FIFTHS.items()}
BINARY["batches.meta.txt"] = "\r\n".join(NAMES).encode("utf-8-sig") + b"\r\n\r\n"
PYTHON = {name: batch(part) for name, part in FIFTHS.items()}
PYTHON["batches.meta"] = pickle.dumps({"label_names": NAMES})
IDX = {
    f"{split}-{kind}-ubyte": idx(array[part])
    for split, part in (("train", ALL), ("t10k", TEST))
    for kind, array in (("images-idx3", X[..., 0]), ("labels-idx1", Y))
}
GZIPPED = {f"{name}.gz": gzip.compress(content) for name, content in IDX.items()}
SVHN = {"train_32x32.mat": mat(ALL), "test_32x32.mat": mat(TEST)}
PNGS = [encoded(image[..., 0]) for image in GREY]

LAYOUTS = [
    ("cifar10", inside("cifar-10-batches-bin", BINARY)),
    ("cifar10", inside("CIFAR10/cifar-10-batches-py", PYTHON)),
    ("cifar10", {"cifar-10-binary.tar.gz": tarred(inside("cifar-10-batches-bin", BINARY))}),
    ("cifar10", {"cifar10/cifar-10-python.tar.gz": tarred(inside("cifar-10-batches-py", PYTHON))}),
    (
        "cifar100",
        {
            "cifar-100-binary/train.bin": rows(ALL, Y[::-1]),
            "cifar-100-binary/test.bin": rows(TEST, Y[::-1]),
            "cifar-100-binary/fine_label_names.txt": BINARY["batches.meta.txt"],
        },
    ),
    (
        "cifar100",
        {
            "cifar-100-python/train": batch(ALL, "fine_labels"),
            "cifar-100-python/test": batch(TEST, "fine_labels"),
            "cifar-100-python/meta": pickle.dumps({"fine_label_names": NAMES}),
        },
    ),
    ("svhn", SVHN),
    ("svhn", inside("SVHN", SVHN | {"test_32x32.mat": mat(TEST, do_compression=True)})),
    ("mnist", inside("MNIST/raw", IDX | GZIPPED)),
    (
        "mnist",
        inside("mnist/FashionMNIST/raw", dict.fromkeys(IDX, b"")) | inside("mnist/MNIST/raw", IDX),
    ),
    ("mnist", inside("mnist", {name.replace("-idx", ".idx"): each for name, each in IDX.items()})),
    ("mnist", {"mnist.npz": npz(x_train=GREY, y_train=Y, x_test=GREY[TEST], y_test=Y[TEST])}),
    (
        "mnist",
        {"mnist/train.parquet": shard(PNGS, Y), "mnist/test.parquet": shard(PNGS[TEST], Y[TEST])},
    ),
    ("fashion_mnist", inside("fashion-mnist", GZIPPED)),
]


@pytest.mark.parametrize(("name", "files"), LAYOUTS, ids=[next(iter(f)) for _, f in LAYOUTS])
def test_each_layout_gives_its_images_and_labels(load, data_dir, name, files):
    write(data_dir, files)
    data, expected = load(name, 32), GREY if "mnist" in name else X
    assert len(data.classes) == 10
    assert data.classes == NAMES or not name.startswith("cifar")
    for split, part in ((data.train, ALL), (data.test, TEST)):
        assert split.labels.tolist() == Y[part].tolist()
        np.testing.assert_array_equal(pixels(split), expected[part])


def test_every_data_set_in_the_catalogue_has_a_reader():
    assert {"digits", *built_in.BUILT_IN_FILES} == set(BUILT_IN)


def test_imagenet100_is_the_first_hundred_classes_and_val_is_the_test_split(load, data_dir):
    wnids = [f"n{n:03}" for n in range(102)]
    files = {f"{s}/{wnid}/1.JPEG": PNGS[int(wnid[-1])] for s in ("train", "val") for wnid in wnids}
    write(data_dir / "ImageNet", files)
    data = load("imagenet100")
    assert (data.classes, data.test.labels.tolist()) == (wnids[:100], list(range(100)))
    assert load("imagenet").classes == wnids


def test_imagenets_flat_val_folder_needs_kaggles_table(load, data_dir):
    files = pictures(train_n01=2, train_n02=2, val=2, test=2)
    root = write(data_dir / "imagenet", inside("ILSVRC/Data/CLS-LOC", files))
    with pytest.raises(DataError, match="no test or val split with labels"):
        load("imagenet")
    write(
        root, {"LOC_val_solution.csv": b"ImageId,PredictionString\n0,n02 1 2 3 4\n1,n01 1 2 3 4\n"}
    )
    assert load("imagenet").test.labels.tolist() == [1, 0]
    write(root, {"LOC_val_solution.csv": b"PredictionString,ImageId\nn02 1, 0 \n \nn01 1,1\n"})
    assert load("imagenet").test.labels.tolist() == [1, 0]
    write(root, {"LOC_val_solution.csv": b"ImageId;PredictionString\n0;n02 1 2 3 4\n"})
    with pytest.raises(DataError, match="should start with Kaggle's header"):
        load("imagenet")


FAULTS = {
    "name 10 or 100 classes, not 11": ("cifar10", BINARY | {"batches.meta.txt": b"x\n" * 11}),
    "test_batch can't be read: data type": (
        "cifar10",
        PYTHON | {"test_batch": PYTHON["test_batch"].replace(b"u1", b"zz", 1)},
    ),
    r"data_batch_2\.bin can't be read: its 99 bytes": (
        "cifar10",
        BINARY | {"data_batch_2.bin": bytes(99)},
    ),
    "has the label 77, but there are only 10": (
        "cifar10",
        BINARY | {"test_batch.bin": b"M" * 3073},
    ),
    r"lacks test_batch\.bin": ("cifar10", {k: v for k, v in BINARY.items() if "test" not in k}),
    r"only plain arrays, not \w+\.getcwd": (
        "cifar10",
        PYTHON | {"test_batch": pickle.dumps(os.getcwd)},
    ),
    "t10k-labels-idx1-ubyte can't be read: it has 2 of its 3": (
        "mnist",
        IDX | {"t10k-labels-idx1-ubyte": idx(Y[:3])[:-1]},
    ),
    r"test_32x32\.mat can't be read": ("svhn", SVHN | {"test_32x32.mat": mat(TEST)[:999]}),
    "put its class folders in .*imagenet/train": ("imagenet", {}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_damaged_or_missing_data_set_is_refused_with_the_cause(load, data_dir, message):
    name, files = FAULTS[message]
    write(data_dir / name, files)
    with pytest.raises(DataError, match=message):
        load(name)


READ_EACH_SVHN = """
import pathlib, sys
from dropworks.data.progress import silent
from dropworks.data.sources.lookup import locate
from dropworks.errors import DataError
for folder in pathlib.Path(sys.argv[1]).iterdir():
    try:
        locate("svhn", folder, None, silent).read()
    except DataError as error:
        print(error)
"""


def test_a_corrupt_mat_file_is_named_and_crashes_no_process(data_dir):
    whole, packed = mat(TEST), mat(TEST, do_compression=True)
    # The first array's length is at byte 132, its shape at 160, and its numbers' type at 184.
    corruptions = [(135, 127), (163, 255), (184, 0), (184, 14), (184, 200), (185, 99)]
    damaged = [whole[:at] + bytes([value]) + whole[at + 1 :] for at, value in corruptions]
    damaged += [whole[:128] + bytes(len(whole) - 128), packed[:300] + bytes(99) + packed[399:], b""]
    for number, content in enumerate(damaged):
        write(data_dir / str(number), SVHN | {"test_32x32.mat": content})
    said = subprocess.check_output([sys.executable, "-c", READ_EACH_SVHN, data_dir], text=True)
    assert said.count("test_32x32.mat can't be read") == len(damaged)


def test_a_built_in_folders_name_points_to_the_data_sets(load, data_dir):
    write(data_dir / "fashion-mnist", IDX)
    with pytest.raises(DataError, match="name it 'fashion_mnist'"):
        load("fashion-mnist")


@pytest.fixture
def mirror(monkeypatch):
    """Serves MNIST on loopback."""
    state = SimpleNamespace(files=dict(GZIPPED), asked=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.append(name := self.path.lstrip("/"))
            if state.files:
                self.send_response(200 if name in state.files else 404)
                self.end_headers()
                self.wfile.write(state.files.get(name, b""))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        sums = {name: hashlib.md5(content).hexdigest() for name, content in GZIPPED.items()}
        built_in.DOWNLOADS["mnist"] = Download(f"http://127.0.0.1:{server.server_port}/", sums)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield state
        server.shutdown()


def test_a_missing_data_set_is_downloaded_once_with_progress(load, mirror):
    said = []
    with ThreadPoolExecutor(2) as pool:
        for data in pool.map(lambda _: load("mnist", 32, progress=said.append), range(2)):
            np.testing.assert_array_equal(pixels(data.train), GREY)
    assert mirror.asked == list(GZIPPED)
    assert any(message.startswith("Downloading") for message in said)


@pytest.mark.parametrize("cause", ["checksum", "HTTP 404", "disconnected"])
def test_a_failed_download_says_what_to_put_where_and_can_be_repeated(
    load, data_dir, mirror, cause
):
    last = list(GZIPPED)[-1]
    mirror.files.pop(last)
    if cause == "checksum":
        mirror.files[last] = b"<html>"
    elif cause == "disconnected":
        mirror.files.clear()
    with pytest.raises(DataError, match=f"{cause}.*Put these files in {data_dir}/mnist: .*{last}"):
        load("mnist")
    assert not (data_dir / "mnist").exists()
    mirror.files.update(GZIPPED)
    assert len(load("mnist").train) == 10
