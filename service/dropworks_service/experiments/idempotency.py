"""`Idempotency-Key`: a request that is sent again gives what it gave the first time."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from sqlalchemy import Connection, insert, select

from dropworks.messages import shown
from dropworks.validation import Problem, SpecError
from dropworks_service.database.tables import idempotency_keys as keys
from dropworks_service.queue import states
from dropworks_service.queue.states import AnyRow


@dataclass(frozen=True)
class Submission:
    """A request that creates an experiment or a sweep."""

    owner: str
    path: str
    document: Any
    key: str | None

    def once(self, connection: Connection, create: Callable[[], AnyRow]) -> AnyRow:
        """The row that this key made earlier, or else the one that `create` makes now."""
        if row := self.earlier(connection):
            return row
        row = create()
        if self.key is not None:
            values = {"owner": self.owner, "key": self.key, "digest": self._digest()}
            connection.execute(insert(keys).values(work_id=row.id, **values))
        return row

    def earlier(self, connection: Connection) -> AnyRow | None:
        same = keys.c.owner == self.owner, keys.c.key == self.key
        if (used := connection.execute(select(keys).where(*same)).first()) is None:
            return None
        if used.digest != self._digest():
            message = f"was used for {used.work_id}, with another body: send a new key"
            problem = Problem(field="Idempotency-Key", value=shown(self.key), message=message)
            raise SpecError(problem)
        return states.get(connection, states.table_of(used.work_id), used.work_id)

    def _digest(self) -> str:
        return sha256(json.dumps([self.path, self.document], sort_keys=True).encode()).hexdigest()
