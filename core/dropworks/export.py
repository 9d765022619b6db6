"""A trained model on its own: with its classes and preprocessing, and without the dropout."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import BaseModel, field_validator
from torch import Tensor, nn

from dropworks import tensorfile
from dropworks.data.catalog import Fit
from dropworks.data.images import Pixels, ValueRanges, read_image
from dropworks.data.splits import Data
from dropworks.errors import ExperimentError
from dropworks.files import atomic_write
from dropworks.models.building import build_network
from dropworks.models.catalog import model_info
from dropworks.models.network import VIEWS, Blueprint, Network
from dropworks.nested import merged
from dropworks.spec import ExperimentSpec

_PREDICTION_BATCH = 32


class Preprocessing(BaseModel):
    """An image is fitted to a square of `side`, cropped to `image_size`, and normalised.

    The defaults are for files from before those fields, and so they must never change.
    """

    channels: int
    side: int
    image_size: int
    mean: tuple[float, ...]
    """For each channel that the network takes, on a scale from 0 to 1."""
    std: tuple[float, ...]
    fit: Fit = "crop"
    ranges: ValueRanges = ValueRanges()

    @classmethod
    def of(cls, data: Data, image_size: int, network: Network) -> Self:
        """What prepares an image for this network as the data's own were."""
        copies = (network.channels or data.channels) // data.channels
        mean, std = network.normalization or (data.mean * copies, data.std * copies)
        return cls(
            channels=data.channels,
            side=data.side,
            image_size=image_size,
            mean=tuple(mean),
            std=tuple(std),
            fit=data.fit,
            ranges=data.ranges,
        )

    def read(self, path: str | Path) -> Pixels:
        """An image file as training stored it: uint8 (side, side, channels)."""
        return read_image(
            path, side=self.side, channels=self.channels, fit=self.fit, ranges=self.ranges
        )


class _Header(BaseModel):
    spec: ExperimentSpec
    classes: list[str]
    preprocessing: Preprocessing

    @field_validator("spec", mode="before")
    @classmethod
    def _cropped_unless_stated(cls, spec: Any) -> Any:
        """A stored spec without `dataset.fit` is from when every image was cropped."""
        return merged({"dataset": {"fit": "crop"}}, spec)


class Classifier(nn.Module):
    """Takes (B, C, image_size, image_size) pixels from 0 to 1, and gives (B, classes) logits."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        network: Network,
        spec: ExperimentSpec,
        classes: list[str],
        preprocessing: Preprocessing,
    ) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)
        self.spec, self.classes, self.preprocessing = spec, list(classes), preprocessing
        self.register_buffer("mean", torch.tensor(preprocessing.mean), persistent=False)
        self.register_buffer("std", torch.tensor(preprocessing.std), persistent=False)
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.network(self.normalized(images.permute(0, 2, 3, 1) * 255))
        return logits

    def normalized(self, pixels: Tensor) -> Tensor:
        """(B, H, W, C) pixels from 0 to 255 as the network's input, in channels-last memory."""
        return torch.addcmul(-self.mean / self.std, pixels, 1 / (255 * self.std)).permute(
            0, 3, 1, 2
        )

    @torch.no_grad()
    def logits(self, pixels: Tensor, *, views: bool = False) -> Tensor:
        """For the centre crops of uint8 (B, side, side, C) images, always in full precision."""
        size = self.preprocessing.image_size
        margin = (pixels.shape[1] - size) // 2
        crops = pixels[:, margin : margin + size, margin : margin + size]
        with torch.autocast(self.mean.device.type, enabled=False):
            images = self.normalized(crops.to(self.mean.device))
            features = self.network.features(images, VIEWS if views else 1)
            return torch.mean(
                self.network.head(features.flatten(0, 1)).unflatten(0, features.shape[:2]), 0
            )

    def predict(
        self, paths: Iterable[str | Path] | str | Path, views: bool = False
    ) -> list[tuple[str, float]]:
        """The likeliest class of each image file, and its probability.

        With `views`, the logits are averaged over the mirrored views that the model trained on.
        """
        if views and not (self.spec.dropout.views and self.spec.dropout.samples >= VIEWS):
            can = model_info(self.spec.model.name).has_views
            why = f"was not trained on all {VIEWS}" if can else "has none"
            raise ExperimentError(f"views can't be averaged: this {self.spec.model.name} {why}")
        files = [paths] if isinstance(paths, str | Path) else list(paths)
        predictions = []
        self.eval()
        for start in range(0, len(files), _PREDICTION_BATCH):
            batch = files[start : start + _PREDICTION_BATCH]
            pixels = np.stack([self.preprocessing.read(path) for path in batch])
            best = self.logits(torch.from_numpy(pixels), views=views).softmax(1).max(1)
            names = [self.classes[index] for index in best.indices.tolist()]
            predictions += list(zip(names, best.values.tolist(), strict=True))
        return predictions

    def to_bytes(self) -> bytes:
        header = _Header(spec=self.spec, classes=self.classes, preprocessing=self.preprocessing)
        return tensorfile.encode("model", header, self.network.state_dict())

    def save(self, path: str | Path) -> None:
        """Write the safetensors file that `load_model` reads."""
        with atomic_write(Path(path)) as file:
            file.write(self.to_bytes())


def load_model(path: str | Path) -> Classifier:
    """An exported model, on the CPU and in evaluation mode. Nothing is downloaded."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise ExperimentError(f"{path} can't be read: {error.strerror}") from None
    header, weights = tensorfile.decode("model", _Header, content, path)
    model, inputs = header.spec.model, header.preprocessing
    blueprint = Blueprint(
        model.name, inputs.channels, inputs.image_size, len(header.classes), model.pretrained
    )
    with torch.random.fork_rng(devices=[]):
        network = build_network(blueprint)
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise ExperimentError(f"{path} doesn't fit the installed {model.name}: {error}") from None
    return Classifier(network, header.spec, header.classes, inputs)
