"""What only decoding all of a data set's files can tell: which fail, and what their values span."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from dropworks.data.cache import Cache, short_hash
from dropworks.data.examples import Arrays, Examples, Role, Source
from dropworks.data.images.decoding import Deep, Undecodable, decode
from dropworks.data.images.depth import Extent, ValueRanges
from dropworks.data.progress import Progress
from dropworks.errors import DataError

SKIPPED_FILES, SKIPPED_SHARE = 5, 0.01
"""The most that are left out is the greater of these."""
_NAMED_IN_A_REFUSAL = 20


class Survey(BaseModel):
    """Of the whole data set, so that no limit, split or image size changes it."""

    undecodable: dict[Role, dict[int, str]] = {}
    """The cause for each such row of each saved split."""
    ranges: ValueRanges = ValueRanges()

    def check(self, source: Source) -> None:
        """Refuse a data set that would lose too much."""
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
        elif not (problem := self._emptied(source)):
            return
        named, more = faults[:_NAMED_IN_A_REFUSAL], len(faults) - _NAMED_IN_A_REFUSAL
        raise DataError(
            f"{source.origin}: {len(faults):,} of its {total:,} images can't be decoded, and "
            f"{problem}. Replace or remove them. {'; '.join(named)}"
            + (f"; and {more:,} more" if more > 0 else "")
        )

    def _emptied(self, source: Source) -> str:
        for role, causes in self.undecodable.items():
            labels = source.splits[role].labels
            kept = labels[np.setdiff1d(source.labelled(role), list(causes))]
            if not len(kept):
                return f"its {role} split has no other"
            if role == "train" and len(lost := np.setdiff1d(labels[list(causes)], kept)):
                return f"the class {source.classes[lost[0]]!r} has no other to train on"
        return ""


def count_files(source: Source) -> int:
    """The labelled images that need decoding."""
    return sum(len(source.labelled(role)) for role in _encoded(source))


def survey(source: Source, progress: Progress, threads: int = 1) -> Survey:
    """Holds one decoded image for each thread."""
    undecodable: dict[Role, dict[int, str]] = {}
    extents: dict[bool, Extent] = {}
    total = count_files(source)
    for done, (role, row, found) in enumerate(_findings(source, progress, threads)):
        progress(f"Checking images: {done:,} of {total:,}")
        if isinstance(found, str):
            undecodable.setdefault(role, {})[row] = found
        elif found:
            extents[found.floats] = found.extent.joined(extents.get(found.floats, found.extent))
    ranges = {floats: extent.range(floats=floats) for floats, extent in extents.items()}
    return Survey(undecodable=undecodable, ranges=ValueRanges(ranges.get(False), ranges.get(True)))


def cached_survey(
    source: Source, stamp: str, cache: Cache, progress: Progress, threads: int = 1
) -> Survey:
    """The survey of an accepted data set, which is made once while its files stay the same."""
    text = cache.remember(
        survey_key(stamp), lambda: survey(source, progress, threads).model_dump_json()
    )
    found = Survey.model_validate_json(text)
    found.check(source)
    return found


def survey_key(stamp: str) -> str:
    return short_hash("survey", stamp)


class _Values(NamedTuple):
    floats: bool
    extent: Extent


def _encoded(source: Source) -> dict[Role, Examples]:
    return {role: each for role, each in source.splits.items() if not isinstance(each, Arrays)}


def _findings(
    source: Source, progress: Progress, threads: int
) -> Iterator[tuple[Role, int, _Values | str | None]]:
    with ThreadPoolExecutor(threads, "dropworks-data") as pool:
        for role, examples in _encoded(source).items():
            files = examples.scan(source.labelled(role), progress)
            while batch := dict(islice(files, 1 if threads == 1 else 8 * threads)):
                apply = map if threads == 1 else pool.map
                findings = apply(_finding, batch.values(), map(examples.where, batch))
                yield from ((role, *each) for each in zip(batch, findings, strict=True))


def _finding(content: bytes, where: str) -> _Values | str | None:
    """A deep image's values, or why the file is no image."""
    try:
        image = decode(content, where, side=1).image
    except Undecodable as error:
        return error.cause
    if isinstance(image, Deep):
        return _Values(image.colours.dtype.kind == "f", Extent.of(image.colours))
    return None
