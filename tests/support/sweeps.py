"""Sweeps for tests, and a stand-in for the runners and the driver where no Ray is needed."""

from sqlalchemy import insert, select, update

from dropworks.client.transport import Transport
from dropworks.protocol import WORKER_API, Outcome, Report, Shape
from dropworks.recipe import RECIPE
from dropworks.records import Checkpoint, Environment, EpochMetrics, Summary
from dropworks_service import experiments, sweeps
from dropworks_service.database.tables import EpochRow, ExperimentRow, LogRow
from dropworks_service.queue import jobs, leases
from tests.support import histories
from tests.support.servers import small

ENVIRONMENT = Environment(
    versions={},
    device="a CPU",
    threads=1,
    precision="float32",
    data_fingerprint="the same",
    recipe=RECIPE,
)


def small_sweep(samples=(1, 2), epochs=2, **fields):
    base = small(training={"epochs": epochs})
    return {"base": base, "space": {"dropout.samples": {"values": list(samples)}}, **fields}


def runs_of(client, sweep):
    """Its experiments, in the order of their arrival."""
    return list(client.experiments(f"sweep_id = '{sweep.id}'"))[::-1]


def wide_sweep(points, seeds, **fields):
    """The first point is the baseline. As many trials as the limit allows are queued at once."""
    rates = [round(0.001 + at / 1e6, 6) for at in range(points)]
    return {
        "base": small(optimizer={"lr": rates[0]}),
        "space": {"optimizer.lr": {"values": rates}},
        "seeds": list(range(seeds)),
        "concurrency": min(points, 256),
    } | fields


def succeed_all(database, sweep, epochs=2):
    """Give its queued experiments their results at once: the higher the rate, the better."""
    queued = ExperimentRow.sweep_id == sweep.id, ExperimentRow.status == "queued"
    rate = ExperimentRow.spec["optimizer", "lr"].as_float()
    with database.write() as connection:
        found = connection.execute(select(ExperimentRow.id, rate).where(*queued)).all()
        if not found:
            return 0
        rows = [e for id, lr in found for e in histories.curve(id, epochs, val_error=0.5 - lr)]
        connection.execute(insert(EpochRow), rows)
        lines = [{"work_id": row["experiment_id"], "at": 0, "text": "an epoch"} for row in rows]
        connection.execute(insert(LogRow), lines)
        done = {"status": "succeeded", "attempt": 1, "summary": histories.summary()}
        done["environment"] = ENVIRONMENT.model_dump()
        connection.execute(update(ExperimentRow).where(*queued).values(done))
    return len(found)


class Stage:
    """One runner, whose errors are `error(spec)`. It fails after a perfect epoch for None."""

    def __init__(self, service, error):
        self.service, self.error = service, error
        self.runner = self.do(jobs.add, "runner", shape=Shape(workers=1, cpus=1, gpus=0))[0]

    def do(self, function, *arguments, **options):
        with self.service.database.write() as connection:
            return function(connection, *arguments, **options)

    def driver(self, sweep):
        token = self.do(jobs.add, "sweep", work=self.do(sweeps.get, sweep.id))[1]
        return Transport(f"{self.service.url}{WORKER_API}/sweep", token, patience=0)

    def step(self):
        """Train one epoch of what runs, or of the head of the queue. False if there is neither."""
        sweeps.advance_all(self.service.database, self.service.storage)
        offers = []
        if (row := self.do(leases.held_by, self.runner.id)) is None:
            if (claim := self.do(leases.claim, self.runner, self.service.settings)) is None:
                return False
            row, offers = self.do(experiments.get, claim.experiment_id), claim.offers
        report = Report(lease=row.lease, sequence=row.report_sequence + 1)
        if row.stop_as:
            report.outcome = Outcome(kind="stopped")
        elif offers:
            report.outcome = Outcome(kind="reused", reused_from=offers[-1].id)
        else:
            self._train(row, report)
        self.do(leases.record, row, report, self.service.settings)
        return True

    def drain(self):
        while self.step():
            pass

    def _train(self, row, report):
        error, epoch = self.error(row.spec), row.step + 1
        fields = dict.fromkeys(EpochMetrics.names(), 1) | {"epoch": epoch, "step": epoch}
        fields["val_error"] = error or 0
        report.step, report.metrics = epoch, [EpochMetrics(**fields)]
        report.environment = None if row.report_sequence else ENVIRONMENT
        report.checkpoints = [Checkpoint(key="none", epoch=epoch, step=epoch)]
        if error is None:
            report.outcome = Outcome(kind="failed", reason="it crashed")
        elif epoch == row.spec["training"]["epochs"]:
            summary = Summary(**fields, test_loss=1, test_error=error, test_examples=1000)
            report.outcome = Outcome(kind="succeeded", summary=summary, model_key=f"model-{row.id}")
