"""Tells a misspelt class from a class of its own."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches


def meant(name: str, trained: Iterable[str], absent: Iterable[str]) -> str | None:
    """The trained class that `name` most likely stands for, if any.

    It may differ from any of them in case, accents and punctuation, and in a few letters from
    those that are `absent` from its own split. Different numbers make different classes.
    """
    plain = _plain(name)
    if same := [other for other in trained if _plain(other) == plain]:
        return min(same)
    similar = {
        _plain(other): other for other in sorted(absent) if _numbers(other) == _numbers(name)
    }
    return next((similar[match] for match in get_close_matches(plain, similar, n=1)), None)


def _plain(name: str) -> str:
    words = re.findall(r"\d+|[^\W\d_]+", unicodedata.normalize("NFKD", name.casefold()))
    return "".join(f"{int(word)}." if word.isdecimal() else word for word in words) or name


def _numbers(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", name)]
