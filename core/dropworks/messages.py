"""Building blocks of messages: quoted values, counts, and "did you mean" hints."""

import json
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

_SHOWN_LENGTH = 80


def shown(value: object) -> str:
    """A value as JSON text for an error message, cut off after 80 characters."""
    text = json.dumps(value, default=str, ensure_ascii=False, skipkeys=True)
    text = text.encode(errors="backslashreplace").decode()
    return text if len(text) <= _SHOWN_LENGTH else text[:_SHOWN_LENGTH] + "…"


def suggest(word: str, choices: Iterable[str]) -> str:
    known = sorted(choices)
    nearest = get_close_matches(word.lower(), known, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"use one of {', '.join(known)}"


def listed(words: Sequence[str]) -> str:
    """Such as `a`, `a and b` or `a, b and c`."""
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def counted(number: float, noun: str) -> str:
    """Such as `1 row`, `1,200 rows` or `0.5 CPUs`."""
    digits = f"{number:,}" if isinstance(number, int) else f"{number:g}"
    return f"{digits} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    """Such as `40 s`, `2.5 min` or `12 h`."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    number, unit = (seconds / 60, "min") if seconds < 5400 else (seconds / 3600, "h")
    return f"{round(number, 1 if number < 10 else None):g} {unit}"
