"""A plugin's torch Datasets, whose own transforms give the network's inputs."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor

from dropworks.data.duplicates import Duplicates
from dropworks.data.examples import Integers, Pool, Role, Source
from dropworks.data.loading import fingerprint
from dropworks.data.preparation import memory_budget
from dropworks.data.progress import Progress, throttled
from dropworks.data.subsets import Subset, choose
from dropworks.data.summary import summarise
from dropworks.data.survey import Survey
from dropworks.errors import ExperimentError
from dropworks.inputs.base import Input, Outline, Preprocessing, Transform, to_device
from dropworks.inputs.dataset_reading import PooledExamples, SeededExamples, fixed_seed, read_splits
from dropworks.models.network import Blueprint, Network
from dropworks.seeds import derive, seed_generators
from dropworks.spec.experiment import ExperimentSpec, ModelSpec

_EVALUATION_NUMBERS = 2**18
_HASHED_TRAINING_EXAMPLES = 256


class TensorPreprocessing(Preprocessing):
    """The plugin's transforms are code, so a model's file records only what they gave."""

    shape: tuple[int, ...]
    dtype: str
    channels: int | None = None
    """The number to which a single channel is repeated, for a network that takes no other."""

    def blueprint(self, model: ModelSpec, classes: int) -> Blueprint:
        channels, side = (self.shape[0], self.shape[-1]) if len(self.shape) == 3 else (1, 1)
        dtype = getattr(torch, self.dtype)
        return Blueprint(
            model.name, channels, side, classes, model.pretrained, False, self.shape, dtype
        )

    def transform(self) -> "RepeatChannels":
        return RepeatChannels(self.channels)

    def read(self, path: str | Path) -> NoReturn:
        raise ExperimentError(
            f"{path} can't be prepared, since this model trained on a plugin's data set with "
            f"transforms of its own: apply those, and call the model on (batch, "
            f"{', '.join(map(str, self.shape))}) tensors"
        )


class RepeatChannels(Transform):
    def __init__(self, channels: int | None) -> None:
        super().__init__()
        self.channels = channels

    def forward(self, examples: Tensor) -> Tensor:
        return examples.expand(-1, self.channels, -1, -1) if self.channels else examples

    def held_out(self, examples: Tensor) -> Tensor:
        return self.forward(examples)


class TorchDatasets(Input):
    def __init__(
        self,
        source: Source,
        examples: dict[Role, SeededExamples],
        subsets: dict[Role, Subset],
        preprocessing: TensorPreprocessing,
        device: torch.device,
        progress: Progress,
    ) -> None:
        self.summary, self.preprocessing = summarise(source, subsets, Survey()), preprocessing
        self.origins = {role: subsets[role].origins() for role in ("val", "test")}
        self.targets = {role: torch.from_numpy(part.labels) for role, part in subsets.items()}
        self.evaluation_batch_size = _EVALUATION_NUMBERS // math.prod(preprocessing.shape)
        self._examples = {role: examples[part.saved_as] for role, part in subsets.items()}
        if isinstance(pool := subsets["train"].examples, Pool):
            self._examples = dict.fromkeys(subsets, PooledExamples(pool, examples))
        self._rows = {role: part.rows for role, part in subsets.items()}
        self._transform, self._device = preprocessing.transform(), device
        # On the CPU, reading processes would take their cores from the training step.
        self._processes = torch.get_num_threads() - 1 if device.type == "cuda" else 0
        self._in_memory: dict[Role, Tensor] = {}
        self.notices = [
            f"The {role} examples are scored under the random transforms of {split.name}. To score "
            f"them as they are, return a {role} split whose transforms draw nothing"
            for role, split in self._examples.items()
            if role != "train" and len(self._rows[role]) and split.is_random()
        ]
        digests = {role: self._digest(role, progress) for role in subsets}
        self.fingerprint = fingerprint(source.classes, digests)
        self.fingerprints = {role: fingerprint(source.classes, digests[role]) for role in subsets}

    def draw_augmentation(self, random: np.random.Generator, count: int) -> list[Integers]:
        return [random.integers(2**56, size=count)]

    def batches(self, rows: Tensor, counts: Sequence[int]) -> Iterator[tuple[Tensor, Tensor]]:
        saved_rows = self._rows["train"].tolist()
        keys = (
            [(saved_rows[index], seed) for index, seed in rows[step, :count].tolist()]
            for step, count in enumerate(counts)
        )
        on_device = rows.to(self._device)
        for step, batch in enumerate(self._examples["train"].batches(keys, self._processes)):
            yield to_device(batch, self._device), on_device[step, : len(batch)]

    def augmented(self, examples: Tensor, rows: Tensor) -> Tensor:
        return self._transform.forward(examples)

    def held_out(self, role: Role, chunks: Sequence[range]) -> Iterator[Tensor]:
        if (stored := self._in_memory.get(role)) is None:
            batches = self._read(
                role, [self._rows[role][each.start : each.stop] for each in chunks]
            )
        else:
            # A copy, since the user's network may change its input in place.
            batches = (stored[chunk.start : chunk.stop].clone() for chunk in chunks)
        return (self._transform.held_out(to_device(batch, self._device)) for batch in batches)

    def _read(self, role: Role, chunks: Sequence[Integers]) -> Iterator[Tensor]:
        keys = ([(row, fixed_seed(row)) for row in chunk.tolist()] for chunk in chunks)
        return self._examples[role].batches(keys, self._processes)

    def _digest(self, role: Role, progress: Progress) -> str:
        """Hash a split's labels and examples, and keep held-out ones in memory where they fit.

        Reading all training examples would take as long as an epoch, so a fixed sample counts.
        """
        rows, examples = self._rows[role], self._examples[role]
        digest = hashlib.sha256(examples.labels[rows].tobytes())
        if role == "train":
            rows = rows[:: -(-len(rows) // _HASHED_TRAINING_EXAMPLES)]
        keep = role != "train" and len(rows) * examples.first.nbytes <= memory_budget() / 4
        size, batches = max(self.evaluation_batch_size, 1), []
        for batch in self._read(role, [rows[at : at + size] for at in range(0, len(rows), size)]):
            progress(f"Reading {examples.name}")
            digest.update(batch.numpy().tobytes())
            if keep:
                batches.append(batch)
        if batches:
            self._in_memory[role] = torch.cat(batches)
        return digest.hexdigest()


def outline(spec: ExperimentSpec, progress: Progress) -> Outline:
    name, progress = spec.dataset.name, throttled(progress)
    progress(f"Calling {name}")
    # With a fixed seed, a `random_split` in the user's function gives every run the same splits.
    seed_generators(derive(0, "dataset"), for_plugins=True)
    source, examples = read_splits(name, spec.available.dataset(name)(), progress)
    if spec.dataset.duplicates == "drop":
        keys = {role: split.hash_all(progress) for role, split in examples.items()}
        source = Duplicates.from_keys(source, keys).drop(source, spec.dataset)
    subsets, first = choose(source, spec.dataset), examples["train"].first
    described = TensorPreprocessing(
        shape=first.shape, dtype=str(first.dtype).removeprefix("torch.")
    )

    def prepare(network: Network, device: torch.device, gpu_memory: float) -> TorchDatasets:
        preprocessing = described.model_copy(update={"channels": network.channels})
        return TorchDatasets(source, examples, subsets, preprocessing, device, progress)

    blueprint = described.blueprint(spec.model, len(source.classes))
    return Outline(blueprint, len(subsets["train"].rows), prepare)
