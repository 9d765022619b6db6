"""A survey decodes every file of a data set, to find undecodable files and the pixel ranges."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from dropworks.data.cache import Cache, short_hash
from dropworks.data.examples import Arrays, Examples, Role, Source
from dropworks.data.images.decoding import HighDepth, Undecodable, decode
from dropworks.data.images.depth import Extent, ValueRanges
from dropworks.data.progress import Progress
from dropworks.errors import DataError

SKIPPED_FILES, SKIPPED_SHARE = 5, 0.01
"""At most this many undecodable files are left out, or this fraction of all if that is more."""
_NAMED_IN_A_REFUSAL = 20


class Survey(BaseModel):
    """The findings.

    They cover the whole data set, so no limit, split or image size changes them.
    """

    undecodable: dict[Role, dict[int, str]] = {}
    """For each saved split, the rows that can't be decoded, each with the cause."""
    ranges: ValueRanges = ValueRanges()

    def check(self, source: Source) -> None:
        """Refuse too many undecodable files, or the loss of a whole split or class."""
        faults = [
            str(Undecodable(source.splits[role].where(row), cause))
            for role, causes in self.undecodable.items()
            for row, cause in causes.items()
        ]
        if not faults:
            return
        total = count_files(source)
        allowed = max(SKIPPED_FILES, int(SKIPPED_SHARE * total))
        if len(faults) > allowed:
            problem = f"at most {allowed:,} may be left out"
        elif not (problem := self._lost_split_or_class(source)):
            return
        listed, more = faults[:_NAMED_IN_A_REFUSAL], len(faults) - _NAMED_IN_A_REFUSAL
        raise DataError(
            f"{source.origin}: {len(faults):,} of its {total:,} images can't be decoded, and "
            f"{problem}. Replace or remove them. {'; '.join(listed)}"
            + (f"; and {more:,} more" if more > 0 else "")
        )

    def _lost_split_or_class(self, source: Source) -> str:
        for role, causes in self.undecodable.items():
            labels = source.splits[role].labels
            remaining = labels[np.setdiff1d(source.labelled(role), list(causes))]
            if not len(remaining):
                return f"its {role} split has no other"
            if role == "train" and len(lost := np.setdiff1d(labels[list(causes)], remaining)):
                return f"the class {source.classes[lost[0]]!r} has no other to train on"
        return ""


def count_files(source: Source) -> int:
    """The labelled images that need decoding."""
    return sum(len(source.labelled(role)) for role in _splits_of_files(source))


def survey(source: Source, progress: Progress, threads: int = 1) -> Survey:
    """Decode every labelled image file. Each thread holds one decoded image at a time."""
    undecodable: dict[Role, dict[int, str]] = {}
    extents: dict[bool, Extent] = {}
    total = count_files(source)
    for done, (role, row, finding) in enumerate(_inspect_all(source, progress, threads)):
        progress(f"Checking images: {done:,} of {total:,}")
        if isinstance(finding, str):
            undecodable.setdefault(role, {})[row] = finding
        elif finding:
            floats, extent = finding
            extents[floats] = extent.joined(extents.get(floats, extent))
    ranges = {floats: extent.range(floats=floats) for floats, extent in extents.items()}
    return Survey(undecodable=undecodable, ranges=ValueRanges(ranges.get(False), ranges.get(True)))


def cached_survey(
    source: Source, stamp: str, cache: Cache, progress: Progress, threads: int = 1
) -> Survey:
    """Survey a data set and check the result. The survey is cached until the files change."""
    text = cache.remember(
        survey_key(stamp), lambda: survey(source, progress, threads).model_dump_json()
    )
    result = Survey.model_validate_json(text)
    result.check(source)
    return result


def survey_key(stamp: str) -> str:
    return short_hash("survey", stamp)


class _HighDepthValues(NamedTuple):
    floats: bool
    extent: Extent


def _splits_of_files(source: Source) -> dict[Role, Examples]:
    return {role: each for role, each in source.splits.items() if not isinstance(each, Arrays)}


def _inspect_all(
    source: Source, progress: Progress, threads: int
) -> Iterator[tuple[Role, int, _HighDepthValues | str | None]]:
    with ThreadPoolExecutor(threads, "dropworks-data") as pool:
        for role, examples in _splits_of_files(source).items():
            files = examples.scan(source.labelled(role), progress)
            while batch := dict(islice(files, 1 if threads == 1 else 8 * threads)):
                apply = map if threads == 1 else pool.map
                findings = apply(_inspect, batch.values(), map(examples.where, batch))
                yield from ((role, *each) for each in zip(batch, findings, strict=True))


def _inspect(content: bytes, where: str) -> _HighDepthValues | str | None:
    """A high-depth image's value range, the cause if it is undecodable, or None if it is 8-bit."""
    try:
        image = decode(content, where, side=1).image
    except Undecodable as error:
        return error.cause
    if isinstance(image, HighDepth):
        return _HighDepthValues(image.colours.dtype.kind == "f", Extent.of(image.colours))
    return None
