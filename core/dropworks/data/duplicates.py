"""Finds identical images, and leaves out all but one of each before the data is split."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from dropworks.data.cache import Cache, short_hash
from dropworks.data.examples import Arrays, Integers, Role, Source
from dropworks.data.images.decoding import MAX_SIDE, HighDepth, decode, decoding
from dropworks.data.progress import Progress
from dropworks.errors import DataError
from dropworks.messages import counted
from dropworks.records import LeftOut
from dropworks.spec.experiment import DatasetSpec

MOST_DECODED_FILES, MOST_DECODED_BYTES = 5_000, 2**25
"""Files are compared by their pixels up to these totals, which take about a second to decode."""
_KEPT_FIRST: tuple[Role, ...] = ("train", "test", "val")
_JPEG = b"\xff\xd8"
_JPEG_METADATA = {bytes([0xFF, marker]) for marker in (*range(0xE0, 0xF0), 0xFE)}
_CONFLICT = "copies of one image with different labels"

Saved = tuple[Role, int]
"""A saved split, and a row in it."""


class Duplicates(BaseModel):
    """They cover the whole data set, so no limit, split or image size changes them."""

    groups: list[list[Saved]]
    """Each set of identical examples, starting with the one to keep."""

    @classmethod
    def from_keys(cls, source: Source, keys: Mapping[Role, Sequence[bytes]]) -> "Duplicates":
        """`keys` has a hash for each labelled row of each split, in the order of the rows."""
        roles = [role for role in _KEPT_FIRST if role in keys]
        joined = np.array([key for role in roles for key in keys[role]], "S32")
        _, images, counts = np.unique(joined, return_inverse=True, return_counts=True)
        groups: dict[int, list[Saved]] = defaultdict(list)
        saved = ((role, row) for role in roles for row in source.labelled(role).tolist())
        for each, image, count in zip(saved, images.tolist(), counts[images].tolist(), strict=True):
            if count > 1:
                groups[image].append(each)
        return cls(groups=list(groups.values()))

    def drop(self, source: Source, spec: DatasetSpec) -> Source:
        """The data without the copies. Refuses to lose a class, or a split that the spec uses."""
        if not self.groups:
            return source
        by_cause: dict[tuple[Role, str], list[int]] = defaultdict(list)
        for group in self.groups:
            for role, row, reason in _copies(source, group):
                by_cause[role, reason].append(row)
        dropped = {
            role: np.array([row for (r, _), rows in by_cause.items() if r == role for row in rows])
            for role in source.splits
        }
        _check_remains(source, spec, dropped)
        left_out = [_left_out(source, *cause, rows) for cause, rows in by_cause.items()]
        return replace(source, dropped=dropped, left_out=[*source.left_out, *left_out])


def cached_duplicates(source: Source, stamp: str, cache: Cache, progress: Progress) -> Duplicates:
    """They are cached until the files change."""
    text = cache.remember(duplicates_key(stamp), lambda: find(source, progress).model_dump_json())
    return Duplicates.model_validate_json(text)


def duplicates_key(stamp: str) -> str:
    return short_hash("duplicates", stamp)


def find(source: Source, progress: Progress) -> Duplicates:
    """Read every labelled image once."""
    if not isinstance(source.splits["train"], Arrays):
        return _among_files(source, progress)
    keys = {
        role: [_hash(pixels) for _, pixels in _scan(source, role, progress)]
        for role in source.splits
    }
    return Duplicates.from_keys(source, keys)


def _among_files(source: Source, progress: Progress) -> Duplicates:
    keys: dict[Role, list[bytes]] = {role: [] for role in source.splits}
    to_decode: dict[bytes, bytes] = {}
    size, is_small = 0, True
    for role, examples in source.splits.items():
        hashes = np.zeros(len(examples.labels), "V32")
        for row, content in _scan(source, role, progress):
            hashes[row] = key = _hash(content)
            if content.startswith(_JPEG):
                key = _hash(_after_metadata(content))
            keys[role].append(key)
            if is_small and key not in to_decode:
                to_decode[key], size = content, size + len(content)
                is_small = len(to_decode) <= MOST_DECODED_FILES and size <= MOST_DECODED_BYTES
        examples.hashes = hashes
    # JPEG is lossy, so two JPEGs with different compressed data all but never have equal pixels.
    if is_small and not all(content.startswith(_JPEG) for content in to_decode.values()):
        by_pixels = {}
        for key, content in to_decode.items():
            progress("Comparing the images' pixels")
            by_pixels[key] = _pixel_hash(content, MAX_SIDE) or key
        keys = {role: [by_pixels[key] for key in each] for role, each in keys.items()}
    return _decodable(source, Duplicates.from_keys(source, keys), progress)


def _scan(source: Source, role: Role, progress: Progress) -> Iterator[tuple[int, bytes]]:
    rows = source.labelled(role)
    for done, found in enumerate(source.splits[role].scan(rows, progress)):
        progress(f"Reading images: {done:,} of {len(rows):,}")
        yield found


def _hash(content: bytes | memoryview) -> bytes:
    return hashlib.sha256(content).digest()


def _after_metadata(jpeg: bytes) -> memoryview:
    """A JPEG without the segments at its start that hold EXIF tags, profiles and comments."""
    start = len(_JPEG)
    while jpeg[start : start + 2] in _JPEG_METADATA:
        start += 2 + int.from_bytes(jpeg[start + 2 : start + 4])
    return memoryview(jpeg)[start:]


def _pixel_hash(content: bytes, side: int) -> bytes | None:
    """Equal for the same pixels in any format. None for a file that can't be decoded."""
    try:
        with decoding("an image"):
            image = decode(content, "an image", side).image
            if isinstance(image, HighDepth):
                bands = [np.asarray(band, "<f8") for band in image if band is not None]
                return _hash(b"".join(repr(band.shape).encode() + band.tobytes() for band in bands))
            mode = "RGBA" if image.has_transparency_data else "RGB"
            plain = image if image.mode == mode else image.convert(mode)
            if mode == "RGBA" and plain.getchannel("A").getextrema()[0] == 255:
                plain = plain.convert("RGB")
            return _hash(repr(plain.size).encode() + plain.tobytes())
    except DataError:
        return None


def _decodable(source: Source, found: Duplicates, progress: Progress) -> Duplicates:
    """Equal files that are no images, such as empty ones, are left for the survey to report."""
    faulty = set()
    for role, examples in source.splits.items():
        rows = np.array([row for (first, row), *_ in found.groups if first == role], np.int64)
        for row, content in examples.scan(rows, progress):
            progress("Checking the copies")
            if _pixel_hash(content, side=1) is None:
                faulty.add((role, row))
    return Duplicates(groups=[group for group in found.groups if group[0] not in faulty])


def _copies(source: Source, group: list[Saved]) -> Iterator[tuple[Role, int, str]]:
    """The members of a group to leave out, each with the reason."""
    home, _ = group[0]
    at_home = [row for role, row in group if role == home]
    if len(set(source.splits[home].labels[at_home].tolist())) > 1:
        yield from ((role, row, _CONFLICT) for role, row in group)
        return
    for role, row in group[1:]:
        yield role, row, "copies of others" if role == home else f"copies from the {home} split"


def _left_out(source: Source, role: Role, reason: str, rows: list[int]) -> LeftOut:
    first = source.splits[role].where(min(rows)).removeprefix(f"{source.origin}/")
    split = f" of the {role} split" if len(source.splits) > 1 else ""
    return LeftOut(name=f"{counted(len(rows), 'example')}{split}, such as {first}", reason=reason)


def _check_remains(source: Source, spec: DatasetSpec, dropped: Mapping[Role, Integers]) -> None:
    remaining = {role: np.setdiff1d(source.labelled(role), rows) for role, rows in dropped.items()}
    labels = source.splits["train"].labels
    if len(lost := np.setdiff1d(labels[source.labelled("train")], labels[remaining["train"]])):
        raise DataError(
            f"{source.origin}: every training image of {source.classes[lost[0]]!r} is also saved "
            "under another class, so its label is unknown: check how the images were saved, or "
            "set dataset.duplicates: keep"
        )
    has_test = len(source.labelled("test")) > 0
    used: list[Role] = ["test", "val"] if spec.validation == "auto" or not has_test else ["test"]
    for role in [] if spec.folds else used:
        if (count := len(source.labelled(role))) and not len(remaining[role]):
            instead = "validation to a fraction" if role == "val" and has_test else "folds"
            raise DataError(
                f"{source.origin}: nothing is left of its {role} split, whose "
                f"{counted(count, 'example')} are copies of others, so a score on it would mean "
                f"nothing: give it images of its own, remove that split, or set dataset.{instead}. "
                "dataset.duplicates: keep uses the copies anyway"
            )
