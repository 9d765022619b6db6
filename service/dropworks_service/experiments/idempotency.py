"""`Idempotency-Key`: a request that is sent again gives what it gave the first time."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, TypeVar

from sqlalchemy import Connection, insert, select

from dropworks.messages import shown
from dropworks.validation import Problem, SpecError
from dropworks_service.database import rows
from dropworks_service.database.tables import IdempotencyKeyRow, WorkRow
from dropworks_service.queue import states

W = TypeVar("W", bound=WorkRow)


@dataclass(frozen=True)
class Submission:
    """A request that creates an experiment or a sweep."""

    owner: str
    path: str
    document: Any
    key: str | None

    def once(self, connection: Connection, table: type[W], create: Callable[[], W]) -> W:
        """The row that this key made earlier, or else the one that `create` makes now."""
        if row := self.earlier(connection, table):
            return row
        row = create()
        if self.key is not None:
            values = {"owner": self.owner, "key": self.key, "digest": self._digest()}
            connection.execute(insert(IdempotencyKeyRow).values(work_id=row.id, **values))
        return row

    def earlier(self, connection: Connection, table: type[W]) -> W | None:
        same = IdempotencyKeyRow.owner == self.owner, IdempotencyKeyRow.key == self.key
        if (used := rows.first(connection, select(IdempotencyKeyRow).where(*same))) is None:
            return None
        if used.digest != self._digest():
            message = f"was used for {used.work_id}, with another body: send a new key"
            problem = Problem(field="Idempotency-Key", value=shown(self.key), message=message)
            raise SpecError(problem)
        return states.get(connection, table, used.work_id)

    def _digest(self) -> str:
        return sha256(json.dumps([self.path, self.document], sort_keys=True).encode()).hexdigest()
