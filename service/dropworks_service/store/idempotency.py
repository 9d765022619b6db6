"""`Idempotency-Key`: a request that is sent again gives what it gave the first time."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from sqlalchemy import Connection, insert, select

from dropworks.spec.base import Problem, SpecError, shown
from dropworks_service.store import states
from dropworks_service.store.states import AnyRow
from dropworks_service.store.tables import idempotency_keys as keys


@dataclass(frozen=True)
class Submission:
    """A request that creates an experiment or a sweep."""

    owner: str
    path: str
    document: Any
    key: str | None

    def once(self, connection: Connection, create: Callable[[], AnyRow]) -> AnyRow:
        """The row that this key made earlier, or else the one that `create` makes now."""
        if self.key is None:
            return create()
        digest = sha256(json.dumps([self.path, self.document], sort_keys=True).encode()).hexdigest()
        same = keys.c.owner == self.owner, keys.c.key == self.key
        if (earlier := connection.execute(select(keys).where(*same)).first()) is None:
            row = create()
            values = {"owner": self.owner, "key": self.key, "digest": digest, "work_id": row.id}
            connection.execute(insert(keys).values(values))
            return row
        if earlier.digest != digest:
            message = f"was used for {earlier.work_id}, with another body: send a new key"
            raise SpecError(
                Problem(field="Idempotency-Key", value=shown(self.key), message=message)
            )
        return states.get(connection, states.table_of(earlier.work_id), earlier.work_id)
