"""Keyset paging: a page's token holds where the page ended, so no row repeats or is skipped."""

import hashlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import BaseModel, Field, StringConstraints
from sqlalchemy import and_, false, literal, or_

from dropworks.messages import shown
from dropworks.validation import Problem, SpecError
from dropworks_service.history.values import Sql

_Serial = Annotated[int, Field(ge=0, lt=2**63)]
_Sorted = float | Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")] | None


@dataclass(frozen=True)
class Key:
    """One term of an order. Missing values come last in both directions."""

    sql: Sql
    descending: bool
    is_text: bool = False
    metric: str | None = None
    """The name of the summary's metric that it is, if it is one."""

    @property
    def term(self) -> Sql:
        term = self.sql.desc() if self.descending else self.sql.asc()
        return term.nulls_last() if self._nullable else term

    @property
    def _nullable(self) -> bool:
        return getattr(self.sql, "nullable", True)

    def passes(self, value: float | str | None) -> Sql:
        if value is None:
            return false()
        later = self.sql < literal(value) if self.descending else self.sql > literal(value)
        return or_(later, self.sql.is_(None)) if self._nullable else later

    def ties(self, value: float | str | None) -> Sql:
        return self.sql.is_(None) if value is None else self.sql == literal(value)


class Cursor(BaseModel):
    newest: _Serial
    """The last row that had arrived when the first page was read. Later ones are left out."""
    values: list[_Sorted]
    """The keys of the last row that was given."""

    def rest(self, keys: Sequence[Key]) -> Sql:
        """The condition on the rows that are still to come."""
        pairs = list(zip(keys, self.values, strict=True))
        return or_(
            *(
                and_(*(before.ties(tied) for before, tied in pairs[:at]), key.passes(value))
                for at, (key, value) in enumerate(pairs)
            )
        )

    def token(self, query: str) -> str:
        content = self.model_dump_json().encode()
        return urlsafe_b64encode(_check(query, content) + content).decode().rstrip("=")

    @classmethod
    def read(cls, token: str, query: str, keys: Sequence[Key]) -> Self:
        with suppress(ValueError):
            raw = urlsafe_b64decode(f"{token}==")
            check, content = raw[:_CHECK_BYTES], raw[_CHECK_BYTES:]
            cursor = cls.model_validate_json(content)
            pairs = zip(keys, cursor.values, strict=True)
            fits = all(value is None or key.is_text == (type(value) is str) for key, value in pairs)
            if fits and check == _check(query, content):
                return cursor
        message = "is not from this query: keep `filter` and `order_by` the same on every page"
        raise SpecError(Problem(field="page_token", value=shown(token), message=message))


_CHECK_BYTES = 9


def _check(query: str, content: bytes) -> bytes:
    return hashlib.blake2b(query.encode() + content, digest_size=_CHECK_BYTES).digest()
