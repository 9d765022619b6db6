"""From a spec to the data that training takes."""

import hashlib
import json
import math
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from dropworks.data.cache import Cache, Copy, short_hash
from dropworks.data.catalog import dataset_info
from dropworks.data.examples import Role, Source
from dropworks.data.images import Square
from dropworks.data.images.decoding import Undecodable
from dropworks.data.preparation import Preparation, in_chunks, memory_budget
from dropworks.data.progress import Progress, throttled
from dropworks.data.sources.lookup import locate
from dropworks.data.splits import Data, Split
from dropworks.data.subsets import choose
from dropworks.data.summary import all_alike, summarise
from dropworks.data.survey import Survey, cached_survey
from dropworks.spec.experiment import DatasetSpec
from dropworks.storage import Storage

MEMO_ENTRIES = 4
_STATISTICS_PIXELS = 2**26


class _Kept(NamedTuple):
    data: Data
    stamp: str
    copies: list[Copy]


_memo: OrderedDict[tuple[object, ...], _Kept] = OrderedDict()
_memo_lock = threading.Lock()


class Outline(NamedTuple):
    """What is known of a data set before its images are hashed or decoded."""

    channels: int
    classes: int
    train: int
    """The training examples, of which a few may yet turn out not to decode."""


def load(
    spec: DatasetSpec,
    *,
    image_size: int,
    data_dir: Path,
    storage: Storage | None,
    progress: Progress,
    on_outline: Callable[[Outline], None] = lambda _: None,
) -> Data:
    """Find, split and decode a data set, or raise `DataError`.

    A repeated call gives the same object, unless a file has changed. `progress` hears from the
    calling thread about twice a second, and may raise to stop the work. So may `on_outline`,
    which is called once, before the costly part.
    """
    progress = throttled(progress)
    side = dataset_info(spec.name).stored_side(image_size, crop=spec.augment.crop)
    found = locate(spec.name, data_dir, storage, progress)
    key = (spec.name, data_dir, spec.test_limit, _training_choice(spec), side, spec.fit)
    if data := _recall(key, found.stamp):
        on_outline(Outline(data.channels, len(data.classes), len(data.train)))
        return data
    source = found.read()
    train = choose(source, spec)["train"]
    on_outline(Outline(source.channels, len(source.classes), len(train.rows)))
    cache = Cache(storage, spec.name, progress)
    prepare = partial(_prepare, source, found.stamp, spec, side, cache, progress)
    # Most data is in 8 bits and whole, and is decoded once. Only the rest needs a survey first.
    irregular = short_hash("irregular", found.stamp, spec.test_limit, _training_choice(spec))
    if cache.recall(irregular) is None:
        with suppress(Undecodable):
            data = prepare(None)
    if data is None:
        cache.remember(irregular, str)
        threads = torch.get_num_threads()
        data = prepare(cached_survey(source, found.stamp, cache, progress, threads))
    _keep(key, _Kept(data, found.stamp, cache.opened))
    return data


def forget() -> None:
    """Let go of the data sets that this process holds."""
    with _memo_lock:
        _memo.clear()


def _training_choice(spec: DatasetSpec) -> tuple[object, ...]:
    """The fields that decide the training and validation examples."""
    return spec.train_limit, spec.validation, spec.validation_from


def _recall(key: tuple[object, ...], stamp: str) -> Data | None:
    with _memo_lock:
        kept = _memo.pop(key, None)
        if kept and kept.stamp == stamp and all(copy.is_unchanged() for copy in kept.copies):
            _memo[key] = kept
            return kept.data
        return None


def _keep(key: tuple[object, ...], kept: _Kept) -> None:
    def held() -> int:
        splits = {s for data, *_ in _memo.values() for s in (data.train, data.val, data.test)}
        return sum(split.images.nbytes for split in splits if split.images is not None)

    with _memo_lock:
        _memo[key] = kept
        while len(_memo) > MEMO_ENTRIES or held() > memory_budget():
            _memo.popitem(last=False)


def _prepare(
    source: Source,
    stamp: str,
    spec: DatasetSpec,
    side: int,
    cache: Cache,
    progress: Progress,
    survey: Survey | None,
) -> Data:
    """Without a survey, raises `Undecodable` at the first image that needs one."""
    found = survey or Survey()
    square = Square(side, source.channels, spec.fit, survey.ranges if survey else None)
    subsets, shape = choose(source, spec, found.undecodable), square.shape
    summary = summarise(source, subsets, found)
    if subsets["val"] is subsets["test"]:
        del subsets["val"]
    count = sum(len(subset.rows) for subset in subsets.values())
    resident = count * math.prod(shape) <= memory_budget()
    splits: dict[Role, Split] = {}
    digests: dict[Role, str] = {}
    for role, subset in subsets.items():
        limits = spec.test_limit if role == "test" else _training_choice(spec)
        preparation = Preparation(subset, square, cache, f"{role} {limits}", progress)
        digests[role] = preparation.digest(f"{stamp} {subset.saved_as}")
        splits[role] = preparation.split(digests[role], resident=resident)
    if _are_alike(splits["train"], progress):
        raise all_alike(source.origin)
    mean, std = _statistics(splits["train"], shape, progress)
    splits.setdefault("val", splits["test"])
    return Data(
        classes=source.classes,
        channels=source.channels,
        side=side,
        fit=spec.fit,
        ranges=source.ranges or found.ranges,
        mean=mean,
        std=std,
        fingerprint=_fingerprint(source.classes, digests),
        fingerprints={
            role: _fingerprint(source.classes, digests.get(role, digests["test"]))
            for role in splits
        },
        summary=summary,
        train=splits["train"],
        val=splits["val"],
        test=splits["test"],
    )


def _fingerprint(classes: list[str], digests: object) -> str:
    return hashlib.sha256(json.dumps([classes, digests]).encode()).hexdigest()


def _are_alike(train: Split, progress: Progress) -> bool:
    """Whether there are several images and all are the same. Two that differ end the search."""
    first = None
    for batch in train.batches(torch.arange(len(train)).split(4)):
        progress("Comparing the training images")
        first = batch[0] if first is None else first
        if (batch != first).any():
            return False
    return len(train) > 1


def _statistics(
    train: Split, shape: tuple[int, int, int], progress: Progress
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each channel's mean and deviation: of all images, or of a fixed sample of a large set."""
    side, _, channels = shape
    sample = np.random.RandomState(0).permutation(len(train))[: _STATISTICS_PIXELS // side**2]
    counts = np.zeros((channels, 256), np.int64)
    for batch in train.batches(map(torch.from_numpy, in_chunks(np.sort(sample), shape))):
        progress("Measuring the training images")
        size = (side, len(batch) * side)
        strip = Image.frombytes("L" if channels == 1 else "RGB", size, batch.numpy().data)
        counts += np.reshape(strip.histogram(), (channels, 256))
    shares, levels = counts / counts.sum(1, keepdims=True), np.arange(256) / 255
    mean = [math.fsum(share * levels) for share in shares]
    variance = [math.fsum(share * (levels - m) ** 2) for share, m in zip(shares, mean, strict=True)]
    # A constant channel would otherwise be divided by zero.
    return tuple(mean), tuple(math.sqrt(each) or 1.0 for each in variance)
