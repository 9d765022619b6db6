"""A trained model on its own: with its classes and preprocessing, and without the dropout."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, field_validator
from torch import Tensor, nn

from dropworks import tensorfile
from dropworks.errors import ExperimentError
from dropworks.files import atomic_write
from dropworks.inputs import AnyPreprocessing
from dropworks.inputs.base import Preprocessing
from dropworks.models.building import build_network
from dropworks.models.network import VIEWS, Network
from dropworks.nested import merged
from dropworks.plugins.tracebacks import blaming
from dropworks.seeds import restoring_generators
from dropworks.spec import ExperimentSpec

_PREDICTION_BATCH = 32


class _Header(BaseModel):
    spec: ExperimentSpec
    classes: list[str]
    preprocessing: AnyPreprocessing
    trunk_digest: str | None = None
    """Set where the file leaves out a frozen trunk, which has its published weights."""

    @field_validator("spec", mode="wrap")
    @classmethod
    def _as_stored(cls, spec: Any, _: object) -> ExperimentSpec:
        """Release 0.1.0 cropped every image and kept duplicates, and had no field for either."""
        if isinstance(spec, ExperimentSpec):
            return spec
        return ExperimentSpec.stored(
            merged({"dataset": {"fit": "crop", "duplicates": "keep"}}, spec)
        )


class Classifier(nn.Module):
    """Takes (B, C, image_size, image_size) pixels from 0 to 1, and gives (B, classes) logits.

    After training on a plugin's data set, it takes batches of that data set's tensors.
    """

    def __init__(
        self,
        network: Network,
        spec: ExperimentSpec,
        classes: list[str],
        preprocessing: Preprocessing,
    ) -> None:
        super().__init__()
        self.network = network.to(memory_format=network.memory_format)
        self.spec, self.classes, self.preprocessing = spec, list(classes), preprocessing
        self.transform = preprocessing.transform()
        self.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.network(self.transform(inputs))
        return logits

    def logits(self, examples: Tensor, *, views: bool = False) -> Tensor:
        """As in evaluation: for images, from uint8 (B, side, side, C), which are centre-cropped."""
        device = next(self.parameters()).device
        return self.network.infer(
            self.transform.held_out(examples.to(device)), VIEWS if views else 1
        )

    def predict(
        self, paths: Iterable[str | Path] | str | Path, views: bool = False
    ) -> list[tuple[str, float]]:
        """The likeliest class of each image file, and its probability.

        With `views`, the logits are averaged over the mirrored views that the model trained on.
        """
        if views and not (self.spec.dropout.views and self.spec.dropout.samples >= VIEWS):
            can = self.spec.model_info.has_views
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

    def to_bytes(self, trunk_digest: str | None = None) -> bytes:
        """With the digest of a trunk that has its published weights, the file leaves those out."""
        fields = {"spec": self.spec, "classes": self.classes, "preprocessing": self.preprocessing}
        header = _Header.model_validate(fields | {"trunk_digest": trunk_digest})
        stored = self.network.head_only() if trunk_digest else self.network
        return tensorfile.encode("model", header, stored.state_dict())

    def save(self, path: str | Path) -> None:
        """Write the safetensors file that `load_model` reads."""
        with atomic_write(Path(path)) as file:
            file.write(self.to_bytes())


def load_model(path: str | Path) -> Classifier:
    """An exported model, on the CPU and in evaluation mode.

    The file holds no code, so the plugin that defines its model, if any, has to be imported first.
    Nothing is downloaded, except a frozen backbone for the model of a single fold.
    """
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise ExperimentError(f"{path} can't be read: {error.strerror}") from None
    header, weights = tensorfile.decode("model", _Header, content, path)
    spec, name = header.spec, header.spec.model.name
    try:
        info = spec.model_info
    except KeyError:
        raise ExperimentError(f"{path} holds {name}: install the package that adds it") from None
    blueprint = header.preprocessing.blueprint(spec.model, len(header.classes))
    definition = spec.available.definition("model", name)
    with restoring_generators(), blaming([definition.path] if definition else []):
        network = build_network(replace(blueprint, fetch_weights=bool(header.trunk_digest)), info)
    if header.trunk_digest:
        network.check_trunk(header.trunk_digest, path)
    try:
        (network.head_only() if header.trunk_digest else network).load_state_dict(weights)
    except RuntimeError as error:
        raise ExperimentError(f"{path} doesn't fit the installed {name}: {error}") from None
    return Classifier(network, spec, header.classes, header.preprocessing)
