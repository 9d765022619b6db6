"""A field's value in SQL. All that the two engines would do differently is made alike here."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Double, Table, Text, case, cast, func, literal, literal_column
from sqlalchemy.dialects.postgresql import JSONPATH

from dropworks_service.database import tables
from dropworks_service.history.fields import Field, Kind

Sql = ColumnElement[Any]


class Value:
    """One value of a row."""

    def __init__(self, stored: Sql, *, is_sqlite: bool) -> None:
        self.stored, self.is_sqlite = stored, is_sqlite

    def read(self, kind: Kind) -> Sql:
        """The value if it is of this kind, or else null. Text sorts by code point."""
        return self.stored.collate("C") if kind is Kind.TEXT and not self.is_sqlite else self.stored

    def is_in(self, kind: Kind, given: Sequence[float | str]) -> Sql:
        return self.read(kind).in_([self.bind(each) for each in given])

    def is_null(self) -> Sql:
        return self.stored.is_(None)

    def bind(self, given: float | str) -> Sql:
        return literal(given)

    def is_like(self, pattern: str) -> Sql:
        """`%` is any text and `_` any character, unless after a backslash. Case is ignored.

        The engines' own LIKE and ILIKE differ on case outside ASCII, so each letter is a class.
        """
        wild = {"%": "*", "_": "?"} if self.is_sqlite else {"%": ".*", "_": "."}
        parts = [
            wild.get(part) or self._either_case(part[-1])
            for part in re.findall(r"\\[%_\\]|.", pattern, re.DOTALL)
        ]
        operator, form = ("GLOB", "{}") if self.is_sqlite else ("~", "^{}$")
        return self.read(Kind.TEXT).bool_op(operator)(form.format("".join(parts)))

    def _either_case(self, character: str) -> str:
        forms = {each for each in (character.lower(), character.upper()) if len(each) == 1}
        if forms - {character} or (self.is_sqlite and character in "*?["):
            return f"[{''.join(sorted({character, *forms}))}]"
        return character if self.is_sqlite else re.escape(character)


class _Column(Value):
    def is_in(self, kind: Kind, given: Sequence[float | str]) -> Sql:
        # Equality is the same in every collation, and the column's own lets it use an index.
        return self.stored.in_([self.bind(each) for each in given])


class _SqliteJson(Value):
    def __init__(self, stored: Sql, type_: Sql | None) -> None:
        super().__init__(stored, is_sqlite=True)
        self._type = type_

    def read(self, kind: Kind) -> Sql:
        if self._type is None:
            return self.stored
        if kind is Kind.PERCENTAGE:
            return case((self.stored.bool_op("GLOB")("*[0-9]*%*"), cast(self.stored, Double)))
        types = {Kind.NUMBER: ["integer", "real"], Kind.BOOLEAN: ["true", "false"]}
        return case((self._type.in_(types.get(kind, ["text"])), self.stored))

    def bind(self, given: float | str) -> Sql:
        # SQLite may read a number's last bit wrongly, so it has to read both sides.
        return literal(given) if isinstance(given, str) else cast(literal(repr(given)), Double)


class _PostgresqlJson(Value):
    def __init__(self, stored: Sql, type_: Sql | None) -> None:
        super().__init__(stored, is_sqlite=False)
        self._type = type_

    def read(self, kind: Kind) -> Sql:
        text = self.stored.collate("C")
        if kind is Kind.PERCENTAGE:
            return cast(func.substring(text, r"^\s*([0-9]{0,30}\.?[0-9]{1,30})\s*%\s*$"), Double)
        type_, value = {
            Kind.NUMBER: ("number", cast(self.stored, Double)),
            Kind.BOOLEAN: ("boolean", case({"true": 1, "false": 0}, value=text)),
        }.get(kind, ("string", text))
        return value if self._type is None else case((self._type == type_, value))


@dataclass(frozen=True)
class Source:
    """A table on one of the engines."""

    table: Table
    is_sqlite: bool

    def value(self, field: Field) -> Value:
        document, *keys = field.keys
        name = tables.COPIES.get(field.keys) if self.table is tables.experiments else None
        if name or not keys:
            column: Sql = self.table.c[name or str(document)]
            if document == "status":  # hides the queue's index, which leads to most of the rows
                column = func.coalesce(column, None)
            return _Column(column, is_sqlite=self.is_sqlite)
        stored = self.table.c[str(document)]
        if self.is_sqlite:
            place = stored, _json_path(field)
            return self._json(field, func.json_extract(*place), func.json_type(*place))
        path = [str(key) for key in keys]
        text = func.jsonb_extract_path_text(stored, *path, type_=Text)
        return self._json(field, text, func.jsonb_typeof(func.jsonb_extract_path(stored, *path)))

    def items(self, field: Field) -> tuple[Any, Value]:
        """A list as a table to select from, and the value of one of its rows."""
        stored, path = self.table.c[str(field.keys[0])], _json_path(field)
        if self.is_sqlite:
            rows = func.json_each(stored, path).table_valued("atom", "type")
            return rows, self._json(field, rows.c.atom, rows.c.type)
        found = func.jsonb_path_query(stored, cast(f"{path}[*]", JSONPATH))
        rows = found.table_valued("item").render_derived()
        text = rows.c.item.op("#>>", return_type=Text)(literal_column("'{}'"))
        return rows, self._json(field, text, func.jsonb_typeof(rows.c.item))

    def _json(self, field: Field, stored: Sql, type_: Sql) -> Value:
        # A sweep keeps parts of its spec as they were written, so their types are never sure.
        is_sure = len(field.kinds) < 2 and self.table is tables.experiments
        engine = _SqliteJson if self.is_sqlite else _PostgresqlJson
        return engine(stored, None if is_sure else type_)


def _json_path(field: Field) -> str:
    steps = [f"[{key}]" if isinstance(key, int) else f'."{key}"' for key in field.keys[1:]]
    return "$" + "".join(steps)
