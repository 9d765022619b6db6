"""Gathering what a sweep's report shows."""

from contextlib import suppress

from sqlalchemy import Connection, func, select

from dropworks.comparison.reports.content import Confusion, Report
from dropworks.comparison.results import Confirmation, Row
from dropworks.errors import ExperimentError
from dropworks.records import DataSummary, Environment
from dropworks.storage import Storage
from dropworks.tasks.classification import confusion_matrix
from dropworks_service import experiments
from dropworks_service.database import rows
from dropworks_service.database.tables import ExperimentRow, TrialRow
from dropworks_service.service import Service
from dropworks_service.sweeps import comparisons, lifecycle
from dropworks_service.sweeps.prediction_files import PredictionFiles

_MOST_CLASSES = 1000
"""A confusion matrix grows with the square of the classes."""


def of_sweep(service: Service, sweep_id: str) -> Report:
    comparison = comparisons.of_sweep(service.database, service.storage, sweep_id, curves=True)
    confirmation = comparison.verdict.confirmation
    ids = [id for row in comparison.items for id in row.experiment_ids]
    ids += confirmation.experiment_ids if confirmation else []
    succeeded = ExperimentRow.id.in_(ids), ExperimentRow.status == "succeeded"
    with service.database.read() as connection:
        [sweep] = lifecycle.present(connection, [lifecycle.get(connection, sweep_id)], service.url)
        environments = connection.scalars(select(ExperimentRow.environment).where(*succeeded)).all()
        example = _best_run(connection, comparison.baseline)
        best = _best_run(connection, comparison.recommended) if comparison.recommended else None
        earlier = _earlier_sweeps(connection, sweep_id, confirmation) if confirmation else 0
    return Report(
        sweep=sweep,
        comparison=comparison,
        dataset=example.dataset if example else None,
        data=DataSummary.model_validate(example.data) if example and example.data else None,
        environments=[Environment.model_validate(each) for each in environments if each],
        confusion=_confusion(service.storage, best) if best else None,
        earlier_sweeps=earlier,
    )


def _best_run(connection: Connection, row: Row) -> ExperimentRow | None:
    return experiments.get(connection, row.best_experiment_id) if row.best_experiment_id else None


def _confusion(storage: Storage, run: ExperimentRow) -> Confusion | None:
    """None where the run's predictions are missing or damaged, which the notes report."""
    if run.model_key is None:
        return None
    file = PredictionFiles(storage).beside(run.model_key)
    with suppress(ExperimentError, OSError):
        if len(classes := file.header.classes) <= _MOST_CLASSES:
            answers = file.read("test", ("label", "predicted"))
            return Confusion(run.id, classes, confusion_matrix(answers, len(classes)))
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
