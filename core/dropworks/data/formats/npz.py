"""NumPy arrays, named as Keras (`x_train`) or MedMNIST (`train_images`) names them."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from dropworks.data.archives import Archive
from dropworks.data.examples import Arrays, Examples, Role, Source, reading
from dropworks.data.formats.labels import Column, number_classes, role_in, words
from dropworks.data.progress import Progress
from dropworks.errors import DataError

_KINDS = {
    **dict.fromkeys(["x", "image", "images", "imgs", "data"], "images"),
    **dict.fromkeys(["y", "label", "labels", "target", "targets"], "labels"),
    **dict.fromkeys(["classes", "class_names", "label_names", "target_names"], "classes"),
}
_NAMES = "name them x_train, y_train, x_test and y_test, or images and labels"

Array = NDArray[Any]


def read_npz(
    origin: str, files: Iterable[tuple[Role | None, Archive]], progress: Progress
) -> Source:
    """Each file comes with the split that its own name stands for, if any."""
    arrays: dict[tuple[Role, str], tuple[str, Array]] = {}
    for file_role, file in files:
        for name in file.names:
            own_name = name.rpartition("/")[2].removesuffix(".npy")
            kind = _KINDS.get("_".join(word for word in words(own_name) if not role_in(word)))
            if kind and name.endswith(".npy"):
                key = (role_in(own_name) or file_role or "train", kind)
                if key in arrays:
                    both = f"{arrays[key][0]} and {file.where(name)}"
                    raise DataError(f"{both} could both be the {' '.join(key)}: {_NAMES}")
                arrays[key] = file.where(name), _map(file, name)
    roles: list[Role] = [role for role, kind in arrays if kind == "labels"]
    for role in ("train", *roles):
        if missing := [kind for kind in ("images", "labels") if (role, kind) not in arrays]:
            raise DataError(f"{origin} has no array of {role} {missing[0]}: {_NAMES}")
    declared = {role: _names(*each) for (role, kind), each in arrays.items() if kind == "classes"}
    classes, labels = number_classes(
        [
            _labels(*arrays[role, "labels"], declared.get(role, declared.get("train")))
            for role in roles
        ]
    )
    images = {role: _images(*arrays[role, "images"]) for role in roles}
    tops = {role: _largest(arrays[role, "images"][0], images[role], progress) for role in roles}
    splits: dict[Role, Examples] = {}
    for role, numbers in zip(roles, labels, strict=True):
        where, pixels = arrays[role, "images"][0], images[role]
        # A dark split of 16-bit images must be scaled as the others are.
        alike = [r for r in roles if images[r].dtype == pixels.dtype and pixels.dtype.kind != "f"]
        top = max(tops[each] for each in [role, *alike])
        splits[role] = Arrays(where, pixels, numbers, _scale(where, pixels, top))
    return Source(origin, classes, splits, channels=1 if images["train"].shape[3] < 3 else 3)


def _map(file: Archive, name: str) -> Array:
    with reading(file.where(name)), file.open(name) as reader:
        is_first_version = npy.read_magic(reader) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(reader)
        if dtype.kind not in "biufSU":
            raise ValueError(f"it should be a plain array of numbers or text, not of {dtype}")
        values = np.asarray(file.mapped(name))[reader.tell() :].view(dtype)
        return values.reshape(shape, order="F" if is_fortran else "C")


def _names(where: str, names: Array) -> list[str]:
    with reading(where):
        return list(map(str, names.astype(str).ravel()))


def _labels(where: str, labels: Array, names: list[str] | None) -> Column:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.ndim != 1:
        raise DataError(f"{where} has the shape {labels.shape}: it should be (N,), or one-hot")
    return Column(where, labels, names)


def _images(where: str, images: Array) -> Array:
    if images.dtype.kind in "biuf" and all(images.shape[1:]):
        if images.ndim == 3:
            return images[..., None]
        if images.ndim == 4 and images.shape[3] <= 4:
            return images
        if images.ndim == 4 and images.shape[1] <= 4:
            return images.transpose(0, 2, 3, 1)
    raise DataError(
        f"{where} is {images.dtype} {images.shape}: it should be numbers "
        "in the shape (N, H, W), (N, H, W, C) or (N, C, H, W), with up to 4 channels"
    )


def _largest(where: str, images: Array, progress: Progress) -> float:
    if images.dtype == np.uint8:
        return 255
    top, step = 0.0, max(2**24 // math.prod(images.shape[1:]), 1)
    for start in range(0, len(images), step):
        progress(f"Reading {where}")
        low, high = images[start : start + step].min(), images[start : start + step].max()
        if not 0 <= low <= high < math.inf:
            raise _out_of_range(where, high if low >= 0 else low)
        top = max(top, float(high))
    return top


def _scale(where: str, images: Array, top: float) -> float:
    """What brings the values to the range 0 to 255."""
    if top <= 1.001:
        return 255
    if images.dtype.kind != "f":
        return 255 / max(2 ** int(top).bit_length() - 1, 255)
    # Fractions on a short range, such as 0 to 3, would be lost in rounding.
    if top > 255 or (top < 64 and (images[:1000] % 1).any()):
        raise _out_of_range(where, top)
    return 1


def _out_of_range(where: str, value: object) -> DataError:
    return DataError(
        f"{where} has the value {value}: pixels should be from 0 to 1, or 0 to 255, not normalised"
    )
