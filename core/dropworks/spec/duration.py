"""A length of time in a spec: seconds, or a text such as "90m"."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from dropworks.validation import NotBoolean

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"\s*(\d*\.?\d+)\s*([smhd])\s*", value):
        return float(match[1]) * _UNITS[match[2]]
    raise ValueError('should be a number of seconds, or a time such as "90m", "12h" or "7d"')


Duration = Annotated[
    float,
    Field(gt=0, le=1e9),
    NotBoolean,
    BeforeValidator(_seconds, json_schema_input_type=float | str),
]
