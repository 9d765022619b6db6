"""What the routes of experiments and of sweeps do alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from sqlalchemy import Connection, Table

from dropworks.schemas import HistoryQuery, Page, Status, Work
from dropworks_service import experiments, history, sweeps
from dropworks_service.database import tables
from dropworks_service.queue import states
from dropworks_service.queue.states import AnyRow
from dropworks_service.service import Service

W = TypeVar("W", bound=Work, covariant=True)


@dataclass(frozen=True)
class Collection(Generic[W]):
    """A table, with the store's functions for its rows."""

    table: Table
    present: Callable[[Connection, Sequence[AnyRow], str], Sequence[W]]
    stop_row: Callable[[Connection, AnyRow, Status, str], AnyRow]
    resume_row: Callable[[Connection, AnyRow], AnyRow]

    def shown(self, connection: Connection, service: Service, id: str) -> W:
        return self.present(connection, [states.get(connection, self.table, id)], service.url)[0]

    def get(self, service: Service, id: str) -> W:
        with service.database.read() as connection:
            return self.shown(connection, service, id)

    def page(self, service: Service, query: HistoryQuery) -> Page[W]:
        with service.database.read() as connection:
            rows, token = history.page(connection, self.table, query)
            return Page(items=self.present(connection, rows, service.url), next_page_token=token)

    def stop(self, service: Service, id: str, status: Status, owner: str) -> W:
        with service.database.write() as connection:
            row = states.get(connection, self.table, id)
            self.stop_row(connection, row, status, f"{status} by {owner}")
            return self.shown(connection, service, id)

    def resume(self, service: Service, id: str) -> W:
        with service.database.write() as connection:
            self.resume_row(connection, states.get(connection, self.table, id))
            return self.shown(connection, service, id)


EXPERIMENTS = Collection(
    tables.experiments, experiments.present, experiments.stop, experiments.resume
)
SWEEPS = Collection(tables.sweeps, sweeps.present, sweeps.stop, sweeps.resume)


def collection_of(work_id: str) -> Collection[Work]:
    return SWEEPS if states.table_of(work_id) is SWEEPS.table else EXPERIMENTS
