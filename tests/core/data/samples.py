"""Small data sets, written as users have them."""

import io
import json
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import tifffile
import torch
from PIL import Image
from pyarrow import parquet


def noise(seed, *shape):
    return np.random.default_rng(seed).integers(0, 256, shape or (8, 8, 3), np.uint8)


def encoded(image, format="PNG", **options):
    out = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(
        out, format, **options
    )
    return out.getvalue()


def pictures(**counts):
    """Files by path: `train_cat=2` gives train/cat/0.png and train/cat/1.png, all different."""
    paths = [
        f"{key.replace('_', '/')}/{n}.png" for key, count in counts.items() for n in range(count)
    ]
    return {path: encoded(noise(seed)) for seed, path in enumerate(paths)}


PETS = pictures(train_cat=10, train_dog=10, test_cat=2, test_dog=3)


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def zero_a_stretch(path, start=0.4, end=0.6):
    """Damage a file in place, as a failing disk does."""
    size = path.stat().st_size
    with path.open("r+b") as file:
        file.seek(int(start * size))
        file.write(bytes(max(int((end - start) * size), 1)))


def tiff(values, **options):
    out = io.BytesIO()
    tifffile.imwrite(out, values, **options)
    return out.getvalue()


def zipped(files):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return out.getvalue()


def tarred(files, compression="gz"):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode=f"w:{compression}") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return out.getvalue()


def npz(**arrays):
    out = io.BytesIO()
    np.savez_compressed(out, **arrays)
    return out.getvalue()


def shard(images, labels, names=None, columns=("image", "label"), **more):
    cells = [
        {"bytes": None, "path": image} if isinstance(image, str) else {"bytes": image, "path": None}
        for image in images
    ]
    table = pa.table(dict(zip(columns, (cells, labels), strict=True)) | more)
    if names:
        features = {columns[0]: {"_type": "Image"}, columns[1]: {"names": names}}
        described = json.dumps({"info": {"features": features}})
        table = table.replace_schema_metadata({"huggingface": described})
    out = io.BytesIO()
    parquet.write_table(table, out, row_group_size=3)
    return out.getvalue()


def pixels(split):
    """All of a split's images, through the interface that every kind of split has."""
    return torch.cat(list(split.batches(torch.arange(len(split)).split(7)))).numpy()


def assert_same(data, other):
    for field in ("classes", "channels", "side", "mean", "std", "fingerprint"):
        assert getattr(data, field) == getattr(other, field)
    for split, twin in ((data.train, other.train), (data.val, other.val), (data.test, other.test)):
        assert split.labels.equal(twin.labels)
        if len(split):
            np.testing.assert_array_equal(pixels(split), pixels(twin))
