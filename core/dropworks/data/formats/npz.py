"""NumPy arrays, named as Keras (`x_train`) or MedMNIST (`train_images`) names them."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from dropworks.data.examples import Arrays, Examples, Role, Source
from dropworks.data.files.archives import Archive
from dropworks.data.files.errors import reading
from dropworks.data.files.limits import Limits
from dropworks.data.formats.labels import (
    Column,
    number_classes,
    role_in_name,
    unlabelled,
    words_in_name,
)
from dropworks.data.images.decoding import check_shape
from dropworks.data.images.depth import NEARLY_ONE, Range, ValueRanges, bit_range
from dropworks.data.progress import Progress
from dropworks.errors import DataError
from dropworks.records import LeftOut

_KINDS = {
    **dict.fromkeys(["x", "image", "images", "imgs", "data"], "images"),
    **dict.fromkeys(["y", "label", "labels", "target", "targets"], "labels"),
    **dict.fromkeys(["classes", "class_names", "label_names", "target_names"], "classes"),
}
_NAMING_HINT = "name them x_train, y_train, x_test and y_test, or images and labels"
_CHUNK_BYTES = 2**24

Array = NDArray[Any]


class _SavedArray(NamedTuple):
    file: Archive
    name: str

    @property
    def where(self) -> str:
        return self.file.where(self.name)

    def mapped(self) -> Array:
        with reading(self.where), self.file.open(self.name) as reader:
            is_version_1 = npy.read_magic(reader) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
            shape, is_fortran, dtype = read_header(reader)
            if dtype.kind not in "biufSU":
                raise ValueError(f"it should be a plain array of numbers or text, not of {dtype}")
            values = np.asarray(self.file.mapped(self.name))[reader.tell() :].view(dtype)
            return values.reshape(shape, order="F" if is_fortran else "C")


class _ValueStats(NamedTuple):
    """The range of the values in an array of images, and whether any is not a whole number."""

    low: float
    high: float
    has_fractions: bool


def read_npz(
    origin: str, files: Iterable[tuple[Role | None, Archive]], limits: Limits, progress: Progress
) -> Source:
    """Read the arrays. `files` pairs each file with the split that its name indicates, if any."""
    arrays = _by_split_and_kind(files)
    roles: list[Role] = [role for role, kind in arrays if kind == "labels"]
    for role in ("train", *roles):
        if missing := [kind for kind in ("images", "labels") if (role, kind) not in arrays]:
            raise DataError(f"{origin} has no array of {role} {missing[0]}: {_NAMING_HINT}")
    label_arrays = [saved.mapped() for (_, kind), saved in arrays.items() if kind != "images"]
    rows = sum(len(each) for each in label_arrays if each.ndim)
    limits.check_labels(origin, count=rows, size=sum(each.nbytes for each in label_arrays))
    declared = {role: _names(each) for (role, kind), each in arrays.items() if kind == "classes"}
    classes, labels = number_classes(
        [_labels(arrays[r, "labels"], declared.get(r, declared.get("train"))) for r in roles]
    )
    images = {role: _images(arrays[role, "images"]) for role in roles}
    values = {role: _measure(arrays[role, "images"], progress) for role in roles}
    splits: dict[Role, Examples] = {}
    ranges: dict[Role, Range] = {}
    for role, numbers in zip(roles, labels, strict=True):
        where, pixels = arrays[role, "images"].where, images[role]
        if pixels.dtype.kind == "f":
            ranges[role] = _float_range(where, values[role])
        else:
            # Take one range over all splits of this dtype. Otherwise a split of dark 16-bit images
            # would get a narrower range, and be scaled brighter than the others.
            same_dtype = [values[other] for other in roles if images[other].dtype == pixels.dtype]
            low, high = min(each.low for each in same_dtype), max(each.high for each in same_dtype)
            ranges[role] = (0, 1) if 0 <= low <= high <= 1 else bit_range(low, high)
        splits[role] = Arrays(where, pixels, numbers, ranges[role])
    left_out = [
        LeftOut(name=saved.name, reason="has no array of labels")
        for (role, kind), saved in arrays.items()
        if kind == "images" and role not in roles
    ]
    return Source(
        origin,
        classes,
        splits,
        channels=1 if images["train"].shape[3] < 3 else 3,
        ranges=_ranges_for_files(images["train"], ranges["train"]),
        left_out=left_out + unlabelled(dict(zip(roles, labels, strict=True))),
    )


def _by_split_and_kind(
    files: Iterable[tuple[Role | None, Archive]],
) -> dict[tuple[Role, str], _SavedArray]:
    arrays: dict[tuple[Role, str], _SavedArray] = {}
    for file_role, file in files:
        for name in file.names:
            base_name = name.rpartition("/")[2].removesuffix(".npy")
            kind = _KINDS.get(
                "_".join(word for word in words_in_name(base_name) if not role_in_name(word))
            )
            if kind and name.endswith(".npy"):
                key = (role_in_name(base_name) or file_role or "train", kind)
                if key in arrays:
                    both = f"{arrays[key].where} and {file.where(name)}"
                    raise DataError(f"{both} could both be the {' '.join(key)}: {_NAMING_HINT}")
                arrays[key] = _SavedArray(file, name)
    return arrays


def _names(saved: _SavedArray) -> list[str]:
    with reading(saved.where):
        return list(map(str, saved.mapped().astype(str).ravel()))


def _labels(saved: _SavedArray, names: list[str] | None) -> Column:
    where, labels = saved.where, saved.mapped()
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and ((labels == 0) | (labels == 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.ndim != 1:
        raise DataError(f"{where} has the shape {labels.shape}: it should be (N,), or one-hot")
    return Column(where, labels, names)


def _images(saved: _SavedArray) -> Array:
    """The saved images as (N, H, W, C), whichever of the supported layouts they are in."""
    images = saved.mapped()
    shape = images.shape
    if images.ndim == 3:
        images = images[..., None]
    elif images.ndim == 4 and shape[1] <= 4 < shape[3]:
        images = images.transpose(0, 2, 3, 1)
    if images.dtype.kind in "SU" or images.ndim != 4 or not all(shape[1:]) or images.shape[3] > 4:
        raise DataError(
            f"{saved.where} is {images.dtype} {shape}: it should be numbers "
            "in the shape (N, H, W), (N, H, W, C) or (N, C, H, W), with 1 or 3 channels"
        )
    _, height, width, channels = images.shape
    check_shape(saved.where, width, height, channels * images.itemsize)
    return images


def _measure(saved: _SavedArray, progress: Progress) -> _ValueStats:
    """Measure the range of an array's values, chunk by chunk.

    A second or fourth channel is refused unless it is constant, in which case it can be dropped.
    """
    images = _images(saved)
    has_extra = images.shape[3] in (2, 4)
    if images.dtype == np.uint8 and not has_extra:
        return _ValueStats(0, 255, has_fractions=False)
    low, high = 0.0, 255.0 if images.dtype == np.uint8 else 0.0
    has_fractions, extra = False, set()
    step = max(_CHUNK_BYTES // (math.prod(images.shape[1:]) * images.itemsize), 1)
    for start in range(0, len(images), step):
        progress(f"Reading {saved.where}")
        # Map the file again for each chunk. Unmapping releases the previous chunk's pages, so the
        # process's resident memory doesn't grow to the size of the array.
        chunk = _images(saved)[start : start + step]
        least, most = float(chunk.min()), float(chunk.max())
        if not math.isfinite(least) or not math.isfinite(most):
            raise _out_of_range(saved.where, most if math.isfinite(least) else least)
        low, high = min(low, least), max(high, most)
        if images.dtype.kind == "f" and not has_fractions and start < 1000:
            has_fractions = bool((chunk[: 1000 - start] % 1).any())
        extra |= {chunk[..., -1].min(), chunk[..., -1].max()} if has_extra else set()
        if len(extra) > 1:
            raise DataError(
                f"{saved.where} has {images.shape[3]} channels, and the last could be alpha or a "
                "band of its own, such as infrared: save the 1 or 3 channels that you want"
            )
    return _ValueStats(low, high, has_fractions)


def _float_range(where: str, values: _ValueStats) -> Range:
    if values.low < 0:
        raise _out_of_range(where, values.low)
    if values.high <= NEARLY_ONE:
        return 0, 1
    # Floats above 1 are read as 0 to 255 and rounded. For fractional values on a short range, such
    # as 0 to 3, that rounding would destroy most of the detail, so they are refused.
    if values.high > 255 or (values.high < 64 and values.has_fractions):
        raise _out_of_range(where, values.high)
    return 0, 255


def _ranges_for_files(images: Array, value_range: Range) -> ValueRanges:
    """The ranges that scale an image file as this array was scaled, for use in prediction."""
    if images.dtype.kind == "f":
        return ValueRanges(floats=value_range)
    return ValueRanges() if images.dtype in (np.uint8, np.bool_) else ValueRanges(value_range)


def _out_of_range(where: str, value: object) -> DataError:
    return DataError(
        f"{where} has the value {value}: pixels should be from 0 to 1, or 0 to 255, not normalised"
    )
