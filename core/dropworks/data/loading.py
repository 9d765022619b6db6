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
from dropworks.data.duplicates import cached_duplicates
from dropworks.data.examples import Role, Source
from dropworks.data.images import Square
from dropworks.data.images.decoding import Undecodable
from dropworks.data.preparation import Preparation, in_chunks, memory_budget
from dropworks.data.progress import Progress, throttled
from dropworks.data.sources.lookup import locate
from dropworks.data.splits import Data, Split
from dropworks.data.subsets import Subset, choose, folded, pooled
from dropworks.data.summary import all_alike, summarise
from dropworks.data.survey import Survey, cached_survey
from dropworks.spec.experiment import DatasetSpec
from dropworks.storage import Storage

MEMO_ENTRIES = 8
"""Each fold of a data set is an entry."""
_STATISTICS_PIXELS = 2**26


class _Loaded(NamedTuple):
    data: Data
    stamp: str
    copies: list[Copy]


_memo: OrderedDict[tuple[object, ...], _Loaded] = OrderedDict()
_memo_lock = threading.Lock()


class OpenDataset(NamedTuple):
    """The sizes that are known before a data set's images are hashed or decoded."""

    channels: int
    classes: int
    train: int
    """The number of training examples. Duplicates and undecodable ones may still be left out."""
    load: Callable[[], Data]
    """Split and decode it. A later call gives the same object, unless a file has changed."""


def open_dataset(
    spec: DatasetSpec,
    *,
    image_size: int,
    data_dir: Path,
    storage: Storage | None,
    progress: Progress,
) -> OpenDataset:
    """Find a data set and read its labels. This and its `load` may raise `DataError`.

    `progress` is called on the calling thread about twice a second, and may raise to stop the work.
    """
    progress = throttled(progress)
    side = dataset_info(spec.name).stored_side(image_size, crop=spec.augment.crop)
    found = locate(spec.name, data_dir, storage, progress)
    key: tuple[object, ...] = (
        spec.name,
        data_dir,
        spec.test_limit,
        _training_choice(spec),
        spec.folds,
        spec.fold,
    )
    key += (side, spec.fit)
    if known := _memoized(key, found.stamp):
        return OpenDataset(known.channels, len(known.classes), len(known.train), lambda: known)
    source = found.read()

    def load() -> Data:
        data, cache = None, Cache(storage, spec.name, progress)
        unique = source
        if spec.duplicates == "drop":
            unique = cached_duplicates(source, found.stamp, cache, progress).drop(source, spec)
        prepare = partial(_prepare, unique, found.stamp, spec, side, cache, progress)
        # Most data sets have only intact 8-bit images, which are decoded in a single pass. Where
        # that pass fails, a survey of all files comes first, and the cache remembers to start so.
        needs_survey_key = short_hash(
            "irregular", found.stamp, spec.test_limit, _training_choice(spec), bool(spec.folds)
        )
        if cache.recall(needs_survey_key) is None:
            with suppress(Undecodable):
                data = prepare(None)
        if data is None:
            cache.remember(needs_survey_key, str)
            threads = torch.get_num_threads()
            data = prepare(cached_survey(source, found.stamp, cache, progress, threads))
        _memoize(key, _Loaded(data, found.stamp, cache.opened))
        return data

    train = choose(source, spec)["train"]
    return OpenDataset(source.channels, len(source.classes), len(train.rows), load)


def forget() -> None:
    """Empty this process's in-memory cache of loaded data sets."""
    with _memo_lock:
        _memo.clear()


def _training_choice(spec: DatasetSpec) -> tuple[object, ...]:
    """The fields that decide the training and validation examples."""
    return spec.train_limit, spec.validation, spec.validation_from, spec.duplicates


def _memoized(key: tuple[object, ...], stamp: str) -> Data | None:
    with _memo_lock:
        loaded = _memo.pop(key, None)
        if loaded and loaded.stamp == stamp and all(copy.is_unchanged() for copy in loaded.copies):
            _memo[key] = loaded
            return loaded.data
        return None


def _memoize(key: tuple[object, ...], loaded: _Loaded) -> None:
    def held() -> int:
        splits = {s for data, *_ in _memo.values() for s in (data.train, data.val, data.test)}
        return sum(split.images.nbytes for split in splits if split.images is not None)

    with _memo_lock:
        _memo[key] = loaded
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
    """Prepare all splits. Without a survey, a bad or high-depth image raises `Undecodable`."""
    found = survey or Survey()
    square = Square(side, source.channels, spec.fit, survey.ranges if survey else None)
    splits: dict[Role, Split] = {}
    digests: dict[Role, str] = {}

    def prepared(subset: Subset, slot: str, examples_in_all: int) -> tuple[str, Split]:
        preparation = Preparation(subset, square, cache, slot, progress)
        digest = preparation.digest(f"{stamp} {subset.saved_as}")
        resident = examples_in_all * math.prod(square.shape) <= memory_budget()
        return digest, preparation.split(digest, resident=resident)

    if spec.folds:
        # All folds take their images from one decoded copy, so each is hashed and decoded once.
        pool = pooled(source, spec, found.undecodable)
        subsets = folded(pool, source, spec)
        slot = f"folds {spec.train_limit} {spec.validation_from} {spec.duplicates}"
        pool_digest, whole = prepared(pool, slot, len(pool.rows))
        for role, subset in subsets.items():
            indices = np.searchsorted(pool.rows, subset.rows)
            contents = pool_digest.encode() + indices.astype("<i8").tobytes()
            digests[role], splits[role] = hashlib.sha256(contents).hexdigest(), whole.take(indices)
    else:
        subsets = choose(source, spec, found.undecodable)
        distinct = {role: each for role, each in subsets.items() if each is not subsets["test"]}
        distinct["test"] = subsets["test"]
        count = sum(len(subset.rows) for subset in distinct.values())
        for role, subset in distinct.items():
            limits = (
                (spec.test_limit, spec.duplicates) if role == "test" else _training_choice(spec)
            )
            digests[role], splits[role] = prepared(subset, f"{role} {limits}", count)
    if _are_identical(splits["train"], progress):
        raise all_alike(source.origin)
    mean, std = _statistics(splits["train"], square.shape, progress)
    splits.setdefault("val", splits["test"])
    return Data(
        classes=source.classes,
        channels=source.channels,
        side=side,
        fit=spec.fit,
        ranges=source.ranges or found.ranges,
        mean=mean,
        std=std,
        fingerprint=fingerprint(source.classes, digests),
        fingerprints={
            role: fingerprint(source.classes, digests.get(role, digests["test"])) for role in splits
        },
        origins={role: subsets[role].origins() for role in ("val", "test")},
        summary=summarise(source, subsets, found),
        train=splits["train"],
        val=splits["val"],
        test=splits["test"],
    )


def fingerprint(classes: list[str], digests: object) -> str:
    return hashlib.sha256(json.dumps([classes, digests]).encode()).hexdigest()


def _are_identical(train: Split, progress: Progress) -> bool:
    """Whether there are several images and all are identical. Stops at the first that differs."""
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
    """Each channel's mean and standard deviation, over all images or a fixed sample of them."""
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
    # A constant channel gets a standard deviation of 1, so that normalising can't divide by zero.
    return tuple(mean), tuple(math.sqrt(each) or 1.0 for each in variance)
