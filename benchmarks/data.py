"""An epoch of JPEGs: Dropworks' loader beside torchvision's ImageFolder and DataLoader.

Both give shuffled uint8 batches of the resized central square, and neither trains.
"""

import shutil
import tempfile
import time
from collections.abc import Iterable
from functools import partial
from io import BytesIO
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from benchmarks.timing import report, side_by_side
from dropworks.data import cache, loading
from dropworks.data.progress import silent
from dropworks.data.splits import Split
from dropworks.spec.experiment import DatasetSpec
from dropworks.storage import Storage

BATCH = 100
CASES = [
    # The number of files, their size in pixels, and the side that they are resized to.
    (10_000, (32, 32), 32),
    (2_000, (500, 375), 256),
    (300, (1600, 1200), 256),
]


def write_jpegs(folder: Path, count: int, size: tuple[int, int]) -> None:
    """Crops of scikit-learn's two photographs, as `count` training files in ten classes."""
    photos, random, jpegs = load_sample_images().images, np.random.default_rng(0), []
    for n in range(50):
        top, left = random.integers(100, size=2)
        crop = Image.fromarray(photos[n % 2][top : top + 320, left : left + 500]).resize(size)
        crop.save(jpeg := BytesIO(), "JPEG", quality=90)
        jpegs.append(jpeg.getvalue())
    for split, files in (("train", count), ("test", 10)):
        for n in range(files):
            path = folder / split / str(n % 10) / f"{n}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            # Bytes after a JPEG's end make each file distinct, so none is left out as a copy.
            path.write_bytes(jpegs[n % len(jpegs)] + f"{split} {n}".encode())


def drain(batches: Iterable[object]) -> None:
    for _ in batches:
        pass


def epoch(split: Split) -> None:
    drain(split.batches(torch.randperm(len(split)).split(BATCH)))


def compare(root: Path, side: int) -> None:
    storage, later_epochs = Storage(root / "storage"), {}
    fields = {"validation": 0, "fit": "crop", "augment": {"crop": False}}
    spec = DatasetSpec.parse({"name": "photos", **fields})
    steps = [transforms.Resize(side), transforms.CenterCrop(side), transforms.PILToTensor()]

    def with_torchvision() -> float:
        began = time.perf_counter()
        folder = ImageFolder(root / "photos/train", transforms.Compose(steps))
        workers = {"num_workers": torch.get_num_threads(), "persistent_workers": True}
        drain(loader := DataLoader(folder, BATCH, shuffle=True, **workers))
        seconds = time.perf_counter() - began
        later_epochs["torchvision"] = partial(drain, loader)
        return seconds

    def with_dropworks(name: str, disk_share: float) -> float:
        loading.forget()
        shutil.rmtree(storage.location, ignore_errors=True)
        began = time.perf_counter()
        with patch.object(cache, "DISK_SHARE", disk_share):
            data = loading.open_dataset(
                spec, image_size=side, data_dir=root, storage=storage, progress=silent
            ).load()
        epoch(data.train)
        seconds = time.perf_counter() - began
        later_epochs[name] = partial(epoch, data.train)
        return seconds

    first_epochs = {
        "torchvision": with_torchvision,
        "with a cache": partial(with_dropworks, "with a cache", cache.DISK_SHARE),
        "with no room for a cache": partial(with_dropworks, "with no room for a cache", 0),
    }
    for title, contestants in (
        ("first epoch, from nothing", first_epochs),
        ("later epochs", later_epochs),
    ):
        print(f" {title}")
        timings = side_by_side(contestants, rounds=3, warm_up=False)
        baseline = timings.pop("torchvision")
        for name, timing in timings.items():
            target = "2x" if contestants is later_epochs and name == "with a cache" else "1x"
            report(f"speed against torchvision, {name}", baseline / timing, target)


def main() -> None:
    for count, size, side in CASES:
        print(f"{count:,} JPEGs of {size[0]}x{size[1]}, to {side}x{side}")
        # These sets would fit in memory, but the benchmark measures streaming. So the memory budget
        # is patched to 0, which is what `int()` returns.
        with tempfile.TemporaryDirectory() as root, patch.object(loading, "memory_budget", int):
            write_jpegs(Path(root, "photos"), count, size)
            compare(Path(root), side)
