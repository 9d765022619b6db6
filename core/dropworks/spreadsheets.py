"""CSV in which users' text stays text when a spreadsheet opens it."""

import csv
import io
import json
from collections.abc import Iterable

BYTE_ORDER_MARK = "\ufeff"
"""Without it at the start of a file, Excel does not read UTF-8."""
_FORMULA_STARTS = tuple("=+-@\t\r\n\uff1d\uff0b\uff0d\uff20'")


def header(names: Iterable[str]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(map(_cell, names))
    return text.getvalue()


def lines(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    """Text that a spreadsheet would run gets an apostrophe, as does text that starts with one."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
