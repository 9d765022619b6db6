"""Filters and orders as SQL. Users' values reach the database as bound parameters only."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from lark import Token, Tree
from sqlalchemy import and_, case, exists, false, func, not_, or_, true

from dropworks.messages import suggest
from dropworks_service.database.tables import SweepRow
from dropworks_service.history.cursors import Key
from dropworks_service.history.fields import Field, Kind
from dropworks_service.history.grammar import Clause
from dropworks_service.history.values import Source, Sql, Value, metric_name

MAX_DEPTH = 12
MAX_CONDITIONS = 64
MAX_PATTERN = 250
MAX_ORDER_FIELDS = 8

# Unbounded text is ordered by this many characters, since a page's token has to hold them.
_SORTED_LENGTH = 200
_INEQUALITIES: dict[str, Callable[[Sql, Sql], Sql]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_UNEQUAL = ("!=", "<>")
_PERCENTAGE = re.compile(r"\s*([0-9]*\.?[0-9]+)\s*%\s*")
_TIME = re.compile(r"\d{4}-\d\d-\d\d(?P<time>[T ].+)?")
_MICROSECOND, _DAY = 1e-6, 86400


def condition(source: Source, text: str) -> Sql:
    """As in SQL, a comparison with a missing value is never true, and nor is its negation."""
    clause = Clause("filter", text)
    return and_(
        true(),
        *(_Filter(source, clause).read(tree, 0, required=True) for tree in _parts(clause.parse())),
    )


def order(source: Source, text: str) -> list[Key]:
    """A field that holds several kinds gives a key for each."""
    clause, keys = Clause("order_by", text), []
    for count, tree in enumerate(_parts(clause.parse()), 1):
        path, *direction = _parts(tree)
        field = _field(source, clause, path)
        if count > MAX_ORDER_FIELDS:
            clause.fail(path, f"an order has at most {MAX_ORDER_FIELDS} fields")
        if field.is_list:
            clause.fail(path, f"{path} is a list: order by an item, such as {path}[0]")
        _needs_values(source, clause, path, field)
        descending = any(each.type == "DESC" for each in direction)
        for kind in field.kinds:
            sql = source.value(field).read(kind)
            if kind is Kind.TEXT and (path == "status_reason" or source.table is SweepRow):
                sql = func.substr(sql, 1, _SORTED_LENGTH)
            keys.append(Key(sql, descending, kind is Kind.TEXT, metric_name(field)))
    return keys


def _parts(tree: Tree[Token]) -> list[Any]:
    return tree.children


def _field(source: Source, clause: Clause, path: Token) -> Field:
    if (field := source.fields.find(path)) is None:
        table, advice = source.table.__tablename__, source.fields.advice(path)
        clause.fail(path, f"{path[:100]} is not a field of {table}: {advice}")
    return field


def _needs_values(source: Source, clause: Clause, path: Token, field: Field) -> None:
    if not field.kinds:
        for inner in source.fields.by_path:
            if inner.startswith(f"{path}."):
                clause.fail(path, f"{path} is a section: name a field in it, such as {inner}")
        clause.fail(path, f"{path} holds records, which can only be tested with `is null`")


def _unquoted(token: Token) -> str:
    return token[1:-1].replace(token[0] * 2, token[0])


class _Filter:
    def __init__(self, source: Source, clause: Clause) -> None:
        self._source, self._clause, self._conditions = source, clause, 0

    def read(self, tree: Tree[Token], depth: int, *, required: bool = False) -> Sql:
        """With `required`, no row matches the filter unless this part of it is true."""
        parts = _parts(tree)
        if depth > MAX_DEPTH:
            while isinstance(parts[0], Tree):
                parts = _parts(parts[0])
            self._clause.fail(parts[0], f"nests deeper than the limit of {MAX_DEPTH} levels")
        if tree.data == "negation":
            return not_(self.read(parts[1], depth + 1))
        if tree.data in ("any", "all"):
            join = or_ if tree.data == "any" else and_
            required = required and tree.data == "all"
            return join(*(self.read(part, depth + 1, required=required) for part in parts))
        path, *rest = parts
        sign = next((token for token in rest if token.type == "OPERATOR"), "=")
        given = [token for token in rest if token.type not in ("OPERATOR", "NOT")]
        is_negated = sign in _UNEQUAL or any(token.type == "NOT" for token in rest)
        test = self._test(tree.data, path, sign, given, required=required and not is_negated)
        return not_(test) if is_negated else test

    def _test(
        self, form: str, path: Token, sign: str, given: list[Token], *, required: bool
    ) -> Sql:
        field = _field(self._source, self._clause, path)
        if form == "absence":
            if field.is_list:
                return not_(self._holds(path, field, lambda item: not_(item.is_null())))
            return self._holds(path, field, lambda value: value.is_null())
        _needs_values(self._source, self._clause, path, field)
        if form == "whole_list":
            if not field.is_list or sign in _INEQUALITIES:
                self._clause.fail(
                    path, "a list in brackets goes after `in`, or after `=` on a list"
                )
            places = [(field.below(at), token) for at, token in enumerate(given)]
            items = [
                self._holds(path, item, self._comparison(path, item, "=", [token]))
                for item, token in places
            ]
            ends = self._holds(path, field.below(len(given)), lambda value: value.is_null())
            return func.coalesce(and_(*items, ends), false())
        if form == "likeness":
            if Kind.TEXT not in field.kinds:
                self._clause.fail(path, f"{path} is not text: compare it with {field.kinds[0]}")
            if len(pattern := _unquoted(given[0])) > MAX_PATTERN:
                self._clause.fail(given[0], f"a pattern has at most {MAX_PATTERN} characters")
            return self._holds(
                path, field, lambda v: _false_for_other_kinds(field, v, v.is_like(pattern))
            )
        comparison = self._comparison(path, field, sign, given)
        if required and (metric := metric_name(field)):
            self._source.require(metric, comparison)
        return self._holds(path, field, comparison)

    def _holds(self, path: Token, field: Field, test: Callable[[Value], Sql]) -> Sql:
        """A test on a list holds if it holds for any item."""
        self._conditions += 1
        if self._conditions > MAX_CONDITIONS:
            self._clause.fail(path, f"is past the limit of {MAX_CONDITIONS} conditions: use `in`")
        if not field.is_list:
            return test(self._source.value(field))
        rows, item = self._source.items(field)
        return exists().select_from(rows).where(test(item))

    def _comparison(
        self, path: Token, field: Field, sign: str, given: list[Token]
    ) -> Callable[[Value], Sql]:
        by_kind: dict[Kind, list[Any]] = {}
        for token in given:
            kind, literal = self._literal(path, field, token)
            is_exact = kind is Kind.TEXT and sign not in _INEQUALITIES
            if is_exact and field.choices and literal not in field.choices:
                self._clause.fail(token, f"{path} is never that: {suggest(literal, field.choices)}")
            by_kind.setdefault(kind, []).append(literal)

        def test(value: Value) -> Sql:
            tests = (_compared(value, kind, sign, each) for kind, each in by_kind.items())
            return _false_for_other_kinds(field, value, or_(*tests))

        return test

    def _literal(self, path: Token, field: Field, token: Token) -> tuple[Kind, Any]:
        """What a token means beside this field. A time is a span: a whole day, or an instant."""
        text = _unquoted(token) if token.type == "TEXT" else str(token)
        if Kind.PERCENTAGE in field.kinds and (share := _PERCENTAGE.fullmatch(text)):
            return Kind.PERCENTAGE, self._number(token, share[1])
        if token.type == "NUMBER" and Kind.NUMBER in field.kinds:
            if text.endswith("%"):
                fraction = self._number(token, text[:-1]) / 100
                self._clause.fail(token, f"{path} is a plain number: write {fraction:g}")
            return Kind.NUMBER, self._number(token, text)
        if token.type in ("TRUE", "FALSE") and Kind.BOOLEAN in field.kinds:
            return Kind.BOOLEAN, float(token.type == "TRUE")
        if token.type == "TEXT" and Kind.TEXT in field.kinds:
            return Kind.TEXT, text
        if token.type == "TEXT" and Kind.TIME in field.kinds and (date := _TIME.fullmatch(text)):
            with suppress(ValueError):
                time = datetime.fromisoformat(text)
                start = time.replace(tzinfo=time.tzinfo or UTC).timestamp() - _MICROSECOND / 2
                return Kind.TIME, (start, start + (_MICROSECOND if date["time"] else _DAY))
        return self._clause.fail(token, f"compare {path} with {' or '.join(field.kinds)}")

    def _number(self, token: Token, text: str) -> float:
        if not math.isfinite(number := float(text)):
            self._clause.fail(token, "is too large a number")
        return number


def _compared(value: Value, kind: Kind, sign: str, literals: Sequence[Any]) -> Sql:
    stored = value.read(kind)
    if kind is Kind.TIME:
        start, end = literals[0]
        bounds: dict[str, Sql] = {"<": stored < start, "<=": stored < end, ">": stored >= end}
        bounds[">="] = stored >= start
        return bounds.get(sign, or_(*(stored.between(*span) for span in literals)))
    if sign in _INEQUALITIES:
        return _INEQUALITIES[sign](stored, value.bind(literals[0]))
    return value.is_in(kind, literals)


def _false_for_other_kinds(field: Field, value: Value, test: Sql) -> Sql:
    """A value of another kind is not missing, so its test is false and not null."""
    if len(field.kinds) == 1:
        return test
    return func.coalesce(test, case((not_(value.is_null()), false())))
