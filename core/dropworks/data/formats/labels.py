"""Recognises splits by their names, and numbers the classes.

All splits share one numbering, so a class that is missing from one split shifts no other label.
"""

import posixpath
import re
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dropworks.data.examples import UNLABELLED, Integers, Role
from dropworks.errors import DataError
from dropworks.messages import counted
from dropworks.records import LeftOut

_ROLES: dict[str, Role] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def words_in_name(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.lower())


def role_in_name(name: str) -> Role | None:
    """The split that a name such as `Train`, `x_test` or `validation-00000.parquet` stands for."""
    roles = {_ROLES[word] for word in words_in_name(name) if word in _ROLES}
    return roles.pop() if len(roles) == 1 else None


def file_roles(names: list[str]) -> list[Role | None]:
    """Each file's split, taken from its own name or else from its nearest folder that names one.

    The prefix that all paths share is ignored, so a wrapping folder called `train` marks no file.
    """
    shared = len(posixpath.commonpath(names))
    paths = (reversed(name[shared:].split("/")) for name in names)
    return [next((role for part in path if (role := role_in_name(part))), None) for path in paths]


class Column(NamedTuple):
    """Labels as saved: text, or whole numbers, which index `names` if the file declares names."""

    where: str
    values: NDArray[Any]
    names: list[str] | None = None


def number_classes(columns: list[Column]) -> tuple[list[str], list[Integers]]:
    """The class names, and each column's labels as indices into them.

    Classes keep the order that the files declare, and are otherwise sorted.
    """
    declared = next((column.names for column in columns if column.names), [])
    distinct = [np.unique(column.values, return_inverse=True) for column in columns]
    keys = [
        [_class_key(value, column, declared) for value in values.tolist()]
        for column, (values, _) in zip(columns, distinct, strict=True)
    ]
    all_keys = {key for each in keys for key in each if key is not None} | set(range(len(declared)))
    if not declared and len(set(map(type, all_keys))) > 1:
        raise DataError(f"{columns[0].where}: labels should be all numbers or all text")
    order = sorted(all_keys, key=lambda key: (isinstance(key, str), key))
    numbers: dict[object, int] = {None: UNLABELLED} | {key: n for n, key in enumerate(order)}
    classes = [declared[key] if declared and isinstance(key, int) else str(key) for key in order]
    return classes, [
        np.array([numbers[key] for key in each], np.int64)[inverse]
        for each, (_, inverse) in zip(keys, distinct, strict=True)
    ]


def unlabelled(labels: Mapping[Role, Integers]) -> list[LeftOut]:
    counts = {role: int((each == UNLABELLED).sum()) for role, each in labels.items()}
    return [
        LeftOut(name=f"{counted(count, 'row')} of the {role} split", reason="no label")
        for role, count in counts.items()
        if count
    ]


def _class_key(value: object, column: Column, declared: list[str]) -> int | str | None:
    """A label's index in `declared`, or its own value if undeclared, or None if it is blank."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if not isinstance(value, str):
        if not isinstance(value, int | float) or value % 1 or value < UNLABELLED:
            raise DataError(
                f"{column.where} has the label {value!r}: labels should be text, "
                "or whole numbers from 0, with -1 for none"
            )
        index, names = int(value), column.names or declared
        if index >= len(names) > 0:
            raise DataError(f"{column.where} has the label {index}, but {len(names)} class names")
        if index == UNLABELLED or names == declared:
            return None if index == UNLABELLED else index
        value = names[index]
    name = unicodedata.normalize("NFC", value)
    return declared.index(name) if name in declared else name or None
