"""A frozen trunk's features in place of the examples, so that only the head runs in training."""

import hashlib
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dropworks.data.examples import Integers, Role
from dropworks.data.progress import Progress
from dropworks.inputs.base import Input, in_ranges
from dropworks.models.network import Network
from dropworks.spec import ExperimentSpec

MAX_BYTES = 2**30
"""Of the training split's features. It is fixed, so that a run trains alike on any machine."""
_CACHE_BYTES = 3 * MAX_BYTES
# Kernels round differently by the batch's size. With one size for all, an example's features don't
# depend on which others were already in the cache.
_TRUNK_BATCH = 8


class _Cache:
    """Tensors by key, of which the least recently used make room."""

    def __init__(self) -> None:
        self._tensors: OrderedDict[object, Tensor] = OrderedDict()
        self._bytes = 0

    def get(self, key: object) -> Tensor | None:
        if key in self._tensors:
            self._tensors.move_to_end(key)
        return self._tensors.get(key)

    def put(self, key: object, tensor: Tensor) -> None:
        if key not in self._tensors:
            self._tensors[key] = tensor
            self._bytes += tensor.nbytes
        while self._bytes > _CACHE_BYTES:
            self._bytes -= self._tensors.popitem(last=False)[1].nbytes


_cache = _Cache()
"""Whole splits for the runs that repeat one, and single examples for other splits and folds."""


def are_fixed(spec: ExperimentSpec, network: Network, examples: int) -> bool:
    """Whether the trunk gives each example the same features in every epoch, and those fit."""
    augment = spec.dataset.augment
    is_random = augment.crop or augment.flip or spec.dropout.views or spec.plugin("dataset")
    if (
        not spec.model.freeze
        or is_random
        or not isinstance(next(iter(network.head), None), nn.Linear)
    ):
        return False
    return 4 * examples * width(network) <= MAX_BYTES


def width(network: Network) -> int:
    return network.sites[0].linears[0].in_features


class Features(Input):
    """The input of `network.head`, computed in full precision. All else is that of `data`."""

    def __init__(
        self, data: Input, name: str, network: Network, device: torch.device, progress: Progress
    ) -> None:
        """`name` tells the model apart from any other whose trunk has equal weights."""
        self.trunk_digest = network.trunk_digest()
        self._data, self._device, self._progress = data, device, progress
        self._network = network.to(memory_format=network.memory_format).to(device).eval()
        self._key = name, self.trunk_digest, str(device), torch.get_num_threads()
        self._features = {role: self._of_split(role).to(device) for role in data.targets}
        self.evaluation_batch_size = 4096

    def __getattr__(self, name: str) -> Any:
        return getattr(self._data, name)

    def draw_augmentation(self, random: np.random.Generator, count: int) -> list[Integers]:
        return []

    def batches(self, rows: Tensor, counts: Sequence[int]) -> Iterator[tuple[Tensor, Tensor]]:
        rows = rows.to(self._device)
        return ((self._features["train"], rows[step, :count]) for step, count in enumerate(counts))

    def augmented(self, examples: Tensor, rows: Tensor) -> Tensor:
        return examples.index_select(0, rows[:, 0])

    def held_out(self, role: Role, chunks: Sequence[range]) -> Iterator[Tensor]:
        # A copy, since a head may change its input in place.
        return (self._features[role][chunk.start : chunk.stop].clone() for chunk in chunks)

    def _of_split(self, role: Role) -> Tensor:
        data, count = self._data, len(self._data.targets[role])
        key = self._key, data.fingerprints[role], data.preprocessing.model_dump_json()
        if (features := _cache.get(key)) is None:
            chunks = in_ranges(count, _TRUNK_BATCH)
            rows: list[Tensor | None] = []
            waiting: dict[int, tuple[object, Tensor]] = {}
            for example in (each for batch in data.held_out(role, chunks) for each in batch):
                its_key = self._key, hashlib.sha256(example.cpu().numpy().tobytes()).digest()
                rows.append(_cache.get(its_key))
                if rows[-1] is None:
                    waiting[len(rows) - 1] = its_key, example
                if len(waiting) == _TRUNK_BATCH or (waiting and len(rows) == count):
                    self._progress(
                        f"Running the frozen backbone: {len(rows):,} of {count:,} {role}"
                    )
                    for place, row in zip(waiting, self._compute([*waiting.values()]), strict=True):
                        rows[place] = row
                    waiting.clear()
            found = [row for row in rows if row is not None]
            features = torch.stack(found) if found else torch.empty(0)
            _cache.put(key, features)
        return features

    @torch.no_grad()
    def _compute(self, keyed: list[tuple[object, Tensor]]) -> list[Tensor]:
        examples = [example for _, example in keyed]
        batch = torch.stack(examples + examples[:1] * (_TRUNK_BATCH - len(examples)))
        with torch.autocast(self._device.type, enabled=False):
            features = self._network.features(batch.to(memory_format=self._network.memory_format))
        rows = [row.clone() for row in features.cpu()[: len(keyed)]]
        for (key, _), row in zip(keyed, rows, strict=True):
            _cache.put(key, row)
        return rows
