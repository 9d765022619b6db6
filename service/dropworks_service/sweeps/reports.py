"""Gathering what a sweep's report shows."""

from contextlib import suppress

from sqlalchemy import Connection, func, select

from dropworks.comparison.reports.content import Report
from dropworks.comparison.results import Confirmation, Row
from dropworks.records import DataSummary, Environment
from dropworks.schemas import Confusion
from dropworks_service import experiments
from dropworks_service.database import rows
from dropworks_service.database.tables import ExperimentRow, TrialRow
from dropworks_service.errors import Conflict
from dropworks_service.experiments import predictions
from dropworks_service.service import Service
from dropworks_service.sweeps import comparisons, lifecycle


def of_sweep(service: Service, sweep_id: str) -> Report:
    comparison = comparisons.of_sweep(service.database, service.storage, sweep_id, curves=True)
    confirmation = comparison.verdict.confirmation
    ids = [id for row in comparison.items for id in row.experiment_ids]
    ids += confirmation.experiment_ids if confirmation else []
    succeeded = ExperimentRow.id.in_(ids), ExperimentRow.status == "succeeded"
    with service.database.read() as connection:
        [sweep] = lifecycle.present(connection, [lifecycle.get(connection, sweep_id)], service.url)
        environments = connection.scalars(select(ExperimentRow.environment).where(*succeeded)).all()
        example_id = comparison.baseline.best_experiment_id
        example = experiments.get(connection, example_id) if example_id else None
        earlier = _earlier_sweeps(connection, sweep_id, confirmation) if confirmation else 0
    return Report(
        sweep=sweep,
        comparison=comparison,
        dataset=example.dataset if example else None,
        data=DataSummary.model_validate(example.data) if example and example.data else None,
        environments=[Environment.model_validate(each) for each in environments if each],
        confusion=_confusion(service, comparison.recommended),
        earlier_sweeps=earlier,
    )


def _confusion(service: Service, row: Row | None) -> Confusion | None:
    """None where the predictions are missing or damaged, which the comparison's notes report."""
    with suppress(Conflict, OSError):
        if row and row.best_experiment_id:
            return predictions.confusion(service, row.best_experiment_id, "test")
    return None


def _earlier_sweeps(connection: Connection, sweep_id: str, confirmation: Confirmation) -> int:
    """How many other sweeps had confirmation runs on these test examples before this one's."""
    own = ExperimentRow.id.in_(confirmation.experiment_ids), ExperimentRow.status == "succeeded"
    query = select(ExperimentRow).where(*own).order_by(ExperimentRow.number).limit(1)
    if (first := rows.first(connection, query)) is None or first.environment is None:
        return 0
    # Runs of release 0.1.0 have one fingerprint for all splits, and none for the test split.
    name = "test_fingerprint" if first.environment.get("test_fingerprint") else "data_fingerprint"
    earlier = (
        select(func.count(TrialRow.sweep_id.distinct()))
        .join_from(TrialRow, ExperimentRow, ExperimentRow.trial_id == TrialRow.id)
        .where(TrialRow.role == "confirmation", TrialRow.sweep_id != sweep_id)
        .where(ExperimentRow.status == "succeeded", ExperimentRow.number < first.number)
        .where(ExperimentRow.environment[name].as_string() == first.environment[name])
    )
    return connection.scalar(earlier) or 0
