"""Sweeps for tests, and a stand-in for the runners and the driver where no Ray is needed."""

from dropworks.client.transport import Transport
from dropworks.protocol import WORKER_API, Outcome, Report, Shape
from dropworks.records import Checkpoint, EpochMetrics, Summary
from dropworks_service.store import experiments, jobs, leases, sweeps
from tests.support.servers import small


def small_sweep(samples=(1, 2), epochs=2, **fields):
    base = small(training={"epochs": epochs})
    return {"base": base, "space": {"dropout.samples": {"values": list(samples)}}, **fields}


def runs_of(client, sweep):
    """Its experiments, in the order of their arrival."""
    return list(client.experiments(f"sweep_id = '{sweep.id}'"))[::-1]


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
        sweeps.advance_all(self.service.database)
        if (claim := self.do(leases.claim, self.runner, self.service.settings)) is None:
            return False
        row = self.do(experiments.get, claim.experiment_id)
        report = Report(lease=claim.lease, sequence=row.report_sequence + 1)
        if row.stop_as:
            report.outcome = Outcome(kind="stopped")
        else:
            self._train(row, report)
        self.do(leases.record, row, report, self.service.settings)
        return True

    def drain(self):
        while self.step():
            pass

    def _train(self, row, report):
        error, epoch = self.error(row.spec), row.step + 1
        fields = dict.fromkeys(EpochMetrics.model_fields, 1) | {"epoch": epoch, "step": epoch}
        fields["val_error"] = error or 0
        report.step, report.metrics = epoch, [EpochMetrics(**fields)]
        report.checkpoints = [Checkpoint(key="none", epoch=epoch, step=epoch)]
        if error is None:
            report.outcome = Outcome(kind="failed", reason="it crashed")
        elif epoch == row.spec["training"]["epochs"]:
            summary = Summary(**fields, test_loss=1, test_error=error, test_examples=1000)
            report.outcome = Outcome(kind="succeeded", summary=summary)
