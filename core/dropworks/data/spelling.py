"""Distinguishes a misspelt class name from a class that really is different."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches


def intended_class(name: str, train_classes: Iterable[str], absent: Iterable[str]) -> str | None:
    """The training class that `name` is most likely a misspelling of, if any.

    A name matches any of `train_classes` if it differs only in case, accents and punctuation. It
    may also differ by a few letters from one of `absent`, the training classes that its own split
    lacks. Names that contain different numbers never match.
    """
    normalised = _normalised(name)
    if equal := [other for other in train_classes if _normalised(other) == normalised]:
        return min(equal)
    similar = {
        _normalised(other): other for other in sorted(absent) if _numbers(other) == _numbers(name)
    }
    return next((similar[match] for match in get_close_matches(normalised, similar, n=1)), None)


def _normalised(name: str) -> str:
    words = re.findall(r"\d+|[^\W\d_]+", unicodedata.normalize("NFKD", name.casefold()))
    return "".join(f"{int(word)}." if word.isdecimal() else word for word in words) or name


def _numbers(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", name)]
