"""What `train` is timed against: the paper's recipe in plain PyTorch, and the floor."""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice, repeat

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torch.utils.flop_counter import FlopCounterMode
from torchvision import transforms

from benchmarks.timing import Contestant
from dropworks.data.catalog import CROP_FRACTION


@dataclass(frozen=True)
class Workload:
    """Random images: no step's time depends on what they show."""

    device: str
    steps: int
    """In one timed round."""
    samples: int = 1
    batch: int = 100
    size: int = 28
    classes: int = 10

    @property
    def side(self) -> int:
        return round(self.size / CROP_FRACTION)

    def examples(self) -> tuple[np.ndarray, np.ndarray]:
        count = max(self.steps * self.batch, self.classes)
        images = np.random.default_rng(0).integers(
            256, size=(count, self.side, self.side, 3), dtype=np.uint8
        )
        return images, np.arange(count) % self.classes


class PaperCnn8(nn.Module):
    """Figure 9 of the paper, with a loop over the samples."""

    def __init__(self, work: Workload) -> None:
        super().__init__()
        self.samples, self.trunk, channels = work.samples, nn.Sequential(), 3
        for block, width in enumerate((64, 96, 96, 128, 128, 192)):
            self.trunk.extend([nn.BatchNorm2d(channels), nn.Conv2d(channels, width, 3, padding=1)])
            self.trunk.extend([nn.ReLU(inplace=True)] + [nn.MaxPool2d(2)] * (block in (1, 3)))
            channels = width
        self.last_pool = nn.Sequential(nn.MaxPool2d(2, ceil_mode=True), nn.BatchNorm2d(channels))
        hidden = nn.Linear(channels * (-(-work.size // 8)) ** 2, 512)
        self.head = nn.Sequential(
            nn.Flatten(),
            nn.Dropout(0.4),
            hidden,
            nn.ReLU(),
            nn.Dropout(0.3),
            nn.Linear(512, work.classes),
        )

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        maps = self.trunk(images)
        pooled = [self.last_pool(maps)]
        if self.samples > 2:
            pooled.append(self.last_pool(maps.flip(3)))
        losses = []
        for sample in range(self.samples):
            view = pooled[(sample >> 1) & 1]
            logits = self.head(view.flip(3) if sample & 1 else view)
            losses.append(functional.cross_entropy(logits, labels))
        return torch.stack(losses).mean()


class _Pictures(Dataset):
    """As torchvision's CIFAR10 serves them, without an end."""

    def __init__(self, work: Workload) -> None:
        self.images, self.labels = work.examples()
        self.transform = transforms.Compose(
            [
                transforms.RandomCrop(work.size),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize(0.5, 0.25),
            ]
        )

    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        index %= len(self.labels)
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


def from_a_loader(work: Workload) -> Iterator[tuple[Tensor, Tensor]]:
    """Baseline (a). On a CPU, a loader's processes would take their cores from the step."""
    on_gpu = work.device == "cuda"
    workers = min(8, os.cpu_count() or 1) if on_gpu else 0
    loader = DataLoader(_Pictures(work), work.batch, True, num_workers=workers, pin_memory=on_gpu)
    for images, labels in loader:
        yield images.to(work.device, non_blocking=True), labels.to(work.device, non_blocking=True)


def from_the_device(work: Workload) -> Iterator[tuple[Tensor, Tensor]]:
    """Baseline (b): normalised images on the device, with one crop and flip for a whole batch."""
    images, labels = (torch.from_numpy(array).to(work.device) for array in work.examples())
    images = (images.permute(0, 3, 1, 2).contiguous() / 255 - 0.5) / 0.25
    augment = transforms.Compose(
        [transforms.RandomCrop(work.size), transforms.RandomHorizontalFlip()]
    )
    for count in repeat(len(labels)):
        for index in torch.randperm(count, device=work.device).split(work.batch):
            yield augment(images[index]), labels[index]


def plain_loop(
    work: Workload, batches: Iterator[tuple[Tensor, Tensor]], *, autocast: bool
) -> Contestant:
    model = PaperCnn8(work).to(work.device)
    optimizer = torch.optim.Adam(model.parameters())

    def seconds_per_step() -> float:
        began = time.perf_counter()
        for images, labels in islice(batches, work.steps):
            with torch.autocast(work.device, torch.bfloat16, enabled=autocast):
                loss = model(images, labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()
        return (time.perf_counter() - began) / work.steps

    return seconds_per_step


def floor(work: Workload, precision: torch.dtype) -> Contestant:
    """Baseline (d): the step's FLOPs at the best rate of a square matrix product just now."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        images = torch.empty(work.batch, 3, work.size, work.size)
        PaperCnn8(work)(images, torch.zeros(work.batch, dtype=torch.long)).backward()
    sizes = (4096, 8192) if work.device == "cuda" else (1024, 2048)

    def as_convolution(left: Tensor, right: Tensor) -> Tensor:
        """The same product through the convolution library, which on some CPUs is the faster."""
        size = len(left)
        pixels = left.view(size // 64, 8, 8, size).permute(0, 3, 1, 2)
        return functional.conv2d(pixels, right.view(size, size, 1, 1))

    def rate(multiply: Callable[[Tensor, Tensor], Tensor], size: int) -> float:
        matrix = _matrix(size, work.device, precision)
        began = time.perf_counter()
        product = multiply(matrix, matrix)
        product[(0,) * product.ndim].item()
        return 2 * size**3 / (time.perf_counter() - began)

    trials = [(multiply, size) for multiply in (torch.mm, as_convolution) for size in sizes * 2]
    return lambda: counter.get_total_flops() / max(rate(*trial) for trial in trials)


@cache
def _matrix(size: int, device: str, precision: torch.dtype) -> Tensor:
    return torch.randn(size, size, device=device).to(precision)
