"""A field's value in SQL. The differences between SQLite and PostgreSQL are evened out here."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Double,
    FromClause,
    Text,
    and_,
    case,
    cast,
    func,
    literal,
    literal_column,
    type_coerce,
)
from sqlalchemy.dialects.postgresql import JSONPATH

from dropworks.records import Summary
from dropworks_service.database.tables import COPIED_FIELDS, ExperimentRow, SummaryValueRow
from dropworks_service.history.fields import Field, Fields, Kind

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
        # SQLite may parse a JSON number one bit off. Parsing the given one too keeps them equal.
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


class Source:
    """What one search reads: a table on one of the engines, and the metrics that it names."""

    def __init__(self, fields: Fields, *, is_sqlite: bool) -> None:
        self.fields, self.table, self.is_sqlite = fields, fields.table, is_sqlite
        self.required_values: list[Sql] = []
        """Tests of `summary_values`. A matching experiment has a row there that passes each."""
        self._metrics: dict[str, FromClause] = {}

    def joined(self) -> FromClause:
        """The table with each metric that `value` was asked for."""
        joined: FromClause = self.table.__table__
        for name, values in self._metrics.items():
            matches = and_(values.c.name == name, values.c.experiment_number == self.table.number)
            joined = joined.outerjoin(values, matches)
        return joined

    def value(self, field: Field) -> Value:
        document, *keys = field.keys
        if metric := metric_name(field):
            values = self._metrics.setdefault(metric, SummaryValueRow.__table__.alias())
            return _Column(_without_index(values.c.value), is_sqlite=self.is_sqlite)
        copy = COPIED_FIELDS.get(field.keys) if self.table is ExperimentRow else None
        stored = self.table.__table__.c[copy or str(document)]
        if copy or not keys:
            column = _without_index(type_coerce(stored, Text)) if document == "status" else stored
            return _Column(column, is_sqlite=self.is_sqlite)
        if self.is_sqlite:
            place = stored, _json_path(field)
            return self._json(field, func.json_extract(*place), func.json_type(*place))
        path = [str(key) for key in keys]
        text = func.jsonb_extract_path_text(stored, *path, type_=Text)
        return self._json(field, text, func.jsonb_typeof(func.jsonb_extract_path(stored, *path)))

    def require(self, metric: str, test: Callable[[Value], Sql]) -> None:
        value = _Column(SummaryValueRow.__table__.c.value, is_sqlite=self.is_sqlite)
        self.required_values.append(and_(SummaryValueRow.name == metric, test(value)))

    def items(self, field: Field) -> tuple[Any, Value]:
        """A list as a table to select from, and the value of one of its rows."""
        stored, path = self.table.__table__.c[str(field.keys[0])], _json_path(field)
        if self.is_sqlite:
            rows = func.json_each(stored, path).table_valued("atom", "type")
            return rows, self._json(field, rows.c.atom, rows.c.type)
        found = func.jsonb_path_query(stored, cast(f"{path}[*]", JSONPATH))
        rows = found.table_valued("item").render_derived()
        text = rows.c.item.op("#>>", return_type=Text)(literal_column("'{}'"))
        return rows, self._json(field, text, func.jsonb_typeof(rows.c.item))

    def _json(self, field: Field, stored: Sql, type_: Sql) -> Value:
        # A sweep keeps parts of its spec as they were written, so their types are never sure.
        is_sure = len(field.kinds) < 2 and self.table is ExperimentRow
        engine = _SqliteJson if self.is_sqlite else _PostgresqlJson
        return engine(stored, None if is_sure else type_)


def metric_name(field: Field) -> str | None:
    """The field's name in the table `summary_values`, if that holds it."""
    if field.keys[0] != "summary" or len(field.keys) != 2 or field.keys[1] in Summary.model_fields:
        return None
    return str(field.keys[1])


def _without_index(column: Sql) -> Sql:
    """The column's value, in a form for which no planner uses the column's own index.

    That index would lead to the experiments' wide rows one at a time, often to most of them.
    Scanning the history's narrow index is several times quicker.
    """
    return func.coalesce(column, None)


def _json_path(field: Field) -> str:
    steps = [f"[{key}]" if isinstance(key, int) else f'."{key}"' for key in field.keys[1:]]
    return "$" + "".join(steps)
