"""What the routes of experiments and of sweeps do alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sqlalchemy import Connection

from dropworks.schemas import HistoryQuery, Page, Status, Work
from dropworks_service import experiments, history, sweeps
from dropworks_service.database.tables import ExperimentRow, SweepRow, WorkRow
from dropworks_service.queue import states
from dropworks_service.service import Service

R = TypeVar("R", bound=WorkRow)
W = TypeVar("W", bound=Work, covariant=True)


@dataclass(frozen=True)
class Collection(Generic[R, W]):
    """A table, with the functions that show, stop and resume its rows."""

    table: type[R]
    present: Callable[[Connection, Sequence[R], str], Sequence[W]]
    stop_row: Callable[[Connection, R, Status, str], R]
    resume_row: Callable[[Connection, R], R]

    def shown(self, connection: Connection, service: Service, id: str) -> W:
        return self.present(connection, [states.get(connection, self.table, id)], service.url)[0]

    def get(self, service: Service, id: str) -> W:
        with service.database.read() as connection:
            return self.shown(connection, service, id)

    def page(self, service: Service, query: HistoryQuery) -> Page[W]:
        with service.database.read() as connection:
            found, token = history.page(connection, self.table, query)
            return Page(items=self.present(connection, found, service.url), next_page_token=token)

    def stop(self, service: Service, id: str, status: Status, owner: str) -> W:
        with service.database.write() as connection:
            row = states.get(connection, self.table, id)
            self.stop_row(connection, row, status, f"{status} by {owner}")
            return self.shown(connection, service, id)

    def resume(self, service: Service, id: str) -> W:
        with service.database.write() as connection:
            self.resume_row(connection, states.get(connection, self.table, id))
            return self.shown(connection, service, id)


AnyCollection = Collection[Any, Work]

EXPERIMENTS = Collection(ExperimentRow, experiments.present, experiments.stop, experiments.resume)
SWEEPS = Collection(SweepRow, sweeps.present, sweeps.stop, sweeps.resume)


def collection_of(work_id: str) -> AnyCollection:
    return SWEEPS if states.table_of(work_id) is SWEEPS.table else EXPERIMENTS
