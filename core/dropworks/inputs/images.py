"""Images: stored as uint8 squares, and cropped, flipped and normalised on the device."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from dropworks.data import loading
from dropworks.data.catalog import Fit
from dropworks.data.examples import Integers, Role
from dropworks.data.images import Pixels, ValueRanges, read_image
from dropworks.data.progress import Progress
from dropworks.data.splits import Data, Split
from dropworks.inputs import gpu_cache
from dropworks.inputs.base import Input, Outline, Preprocessing, Transform, to_device
from dropworks.models.building import default_image_size
from dropworks.models.network import Blueprint, Network
from dropworks.spec.experiment import ExperimentSpec, ModelSpec

if TYPE_CHECKING:
    from dropworks.storage import Storage

INDEX, TOP, LEFT, FLIP = range(4)
_EVALUATION_PIXELS = 2**16


class ImagePreprocessing(Preprocessing):
    """An image is fitted to a square of `side`, cropped to `image_size`, and normalised.

    Models of release 0.1.0 lack `fit` and `ranges`, so those two defaults must never change.
    """

    channels: int
    side: int
    image_size: int
    mean: tuple[float, ...]
    """For each channel that the network takes, on a scale from 0 to 1."""
    std: tuple[float, ...]
    fit: Fit = "crop"
    ranges: ValueRanges = ValueRanges()

    def blueprint(self, model: ModelSpec, classes: int) -> Blueprint:
        return Blueprint(model.name, self.channels, self.image_size, classes, model.pretrained)

    def transform(self) -> "Normalize":
        return Normalize(self)

    def read(self, path: str | Path) -> Pixels:
        """An image file as training stored it: uint8 (side, side, channels)."""
        return read_image(
            path, side=self.side, channels=self.channels, fit=self.fit, ranges=self.ranges
        )


class Normalize(Transform):
    mean: Tensor
    std: Tensor

    def __init__(self, preprocessing: ImagePreprocessing) -> None:
        super().__init__()
        self.size = preprocessing.image_size
        self.register_buffer("mean", torch.tensor(preprocessing.mean), persistent=False)
        self.register_buffer("std", torch.tensor(preprocessing.std), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """From (B, C, size, size) values between 0 and 1."""
        return self.from_pixels(images.permute(0, 2, 3, 1) * 255)

    def held_out(self, examples: Tensor) -> Tensor:
        """From the centres of uint8 (B, side, side, C) images."""
        start = (examples.shape[1] - self.size) // 2
        centres = examples[:, start : start + self.size, start : start + self.size]
        return self.from_pixels(centres.to(self.mean.device))

    def from_pixels(self, pixels: Tensor) -> Tensor:
        """From (B, H, W, C) values between 0 and 255 to (B, C, H, W), in channels-last memory."""
        standard = torch.addcmul(-self.mean / self.std, pixels, 1 / (255 * self.std))
        return standard.permute(0, 3, 1, 2)


class Images(Input):
    preprocessing: ImagePreprocessing

    def __init__(
        self,
        data: Data,
        preprocessing: ImagePreprocessing,
        device: torch.device,
        gpu_memory: float,
        *,
        flip: bool,
    ) -> None:
        self.summary, self.preprocessing = data.summary, preprocessing
        self.fingerprint, self.fingerprints = data.fingerprint, data.fingerprints
        self._splits: dict[Role, Split] = {"train": data.train, "val": data.val, "test": data.test}
        self.origins = data.origins
        self.targets = {role: split.labels for role, split in self._splits.items()}
        self.evaluation_batch_size = _EVALUATION_PIXELS // preprocessing.image_size**2
        self._device, self._flip = device, flip
        self._normalize = preprocessing.transform().to(device)
        self._resident = {
            role: gpu_cache.on_device(split, device, gpu_memory, evict=role == "train")
            for role, split in self._splits.items()
        }

    def draw_augmentation(self, random: np.random.Generator, count: int) -> list[Integers]:
        margin = self.preprocessing.side - self.preprocessing.image_size
        tops, lefts = random.integers(margin + 1, size=(2, count))
        return [tops, lefts, random.integers(1 + self._flip, size=count)]

    def batches(self, rows: Tensor, counts: Sequence[int]) -> Iterator[tuple[Tensor, Tensor]]:
        """Where the whole split is on the device, it stands for the examples: no copy is made."""
        if (resident := self._resident["train"]) is not None:
            rows = rows.to(self._device)
            for step, count in enumerate(counts):
                yield resident, rows[step, :count]
            return
        indices = (rows[step, :count, INDEX] for step, count in enumerate(counts))
        within_batch = rows.to(self._device, copy=True)
        within_batch[..., INDEX] = torch.arange(rows.shape[1], device=self._device)
        for step, images in enumerate(self._splits["train"].batches(indices)):
            yield to_device(images, self._device), within_batch[step, : len(images)]

    def augmented(self, examples: Tensor, rows: Tensor) -> Tensor:
        size = self.preprocessing.image_size
        return self._normalize.from_pixels(crop_and_flip(examples, rows, size, flip=self._flip))

    def held_out(self, role: Role, chunks: Sequence[range]) -> Iterator[Tensor]:
        if (resident := self._resident[role]) is None:
            batches = self._splits[role].batches(map(torch.tensor, chunks))
        else:
            batches = (resident[chunk.start : chunk.stop] for chunk in chunks)
        return map(self._normalize.held_out, batches)


def crop_and_flip(images: Tensor, rows: Tensor, size: int, *, flip: bool) -> Tensor:
    """uint8 (B, size, size, C) from (N, side, side, C): all rows' crops and flips in one gather."""
    side = images.shape[1]
    if side == size and not flip:
        return images.index_select(0, rows[:, INDEX])
    span = torch.arange(size, device=rows.device)
    lines = rows[:, INDEX, None] * side + rows[:, TOP, None] + span
    columns = rows[:, LEFT, None] + torch.where(rows[:, FLIP, None] > 0, size - 1 - span, span)
    return images.flatten(0, 2)[lines[:, :, None] * side + columns[:, None, :]]


def image_size(spec: ExperimentSpec) -> int:
    """The side of the network's input, for a spec that leaves it open."""
    model, info = spec.model, spec.model_info
    data_size = spec.dataset.data_size(info)
    return default_image_size(model.name, info, pretrained=model.pretrained, data_size=data_size)


def outline(
    spec: ExperimentSpec,
    data_dir: Path,
    storage: "Storage | None",
    progress: Progress,
    default_size: int | None,
) -> Outline:
    size = spec.dataset.image_size or default_size or image_size(spec)
    source = loading.open_dataset(
        spec.dataset, image_size=size, data_dir=data_dir, storage=storage, progress=progress
    )

    def prepare(network: Network, device: torch.device, gpu_memory: float) -> Images:
        data = source.load()
        copies = (network.channels or data.channels) // data.channels
        mean, std = network.normalization or (data.mean * copies, data.std * copies)
        preprocessing = ImagePreprocessing(
            channels=data.channels,
            side=data.side,
            image_size=size,
            mean=tuple(mean),
            std=tuple(std),
            fit=data.fit,
            ranges=data.ranges,
        )
        return Images(data, preprocessing, device, gpu_memory, flip=spec.dataset.augment.flip)

    model = spec.model
    blueprint = Blueprint(model.name, source.channels, size, source.classes, model.pretrained)
    return Outline(blueprint, source.train, prepare)
