from concurrent.futures import ThreadPoolExecutor

import pytest

from dropworks.protocol import Outcome, Report, Shape
from dropworks.records import Checkpoint, EpochMetrics
from dropworks.schemas import Status
from dropworks.spec import ExperimentSpec
from dropworks_service import experiments
from dropworks_service.database.engine import Database
from dropworks_service.database.metrics import curve
from dropworks_service.queue import jobs, leases, order, states, waiting
from dropworks_service.queue.capacity import Capacity, Node
from dropworks_service.settings import ServerSettings
from tests.support.servers import small

SETTINGS = ServerSettings(max_retries=2)


class Desk:
    """The store's functions, each in a transaction of its own."""

    def __init__(self, database):
        self.database = database

    def do(self, function, *arguments, **options):
        with self.database.write() as connection:
            return function(connection, *arguments, **options)

    def submit(self, **changes):
        spec = ExperimentSpec.parse(small(**changes))
        return self.do(experiments.submit, spec, "admin", can_grow=False).id

    def row(self, id):
        return self.do(experiments.get, id)

    def runner(self, cpus=1):
        return self.do(jobs.add, "runner", shape=Shape(workers=1, cpus=cpus, gpus=0))[0]

    def claim(self, runner=None):
        return self.do(leases.claim, runner or self.runner(), SETTINGS)

    def report(self, claim, sequence, epochs=(), saved=None, loss=1.0, **fields):
        report = Report(
            lease=claim.lease,
            sequence=sequence,
            metrics=[metrics(epoch, loss) for epoch in epochs],
            checkpoints=[Checkpoint(key=f"at-{saved}", epoch=saved, step=saved)] if saved else [],
            **fields,
        )
        return self.do(leases.record, self.row(claim.experiment_id), report, SETTINGS)

    def lapse(self, id, column="lease_expires_at"):
        self.do(states.change, self.row(id), **{column: 0})
        self.do(leases.expire, SETTINGS)

    def stop(self, id, status):
        return self.do(experiments.stop, self.row(id), status, "asked")

    def losses(self, id):
        return [(each.epoch, each.train_loss) for each in self.do(curve, id)]


def metrics(epoch, loss):
    rest = dict.fromkeys(EpochMetrics.model_fields, 1)
    return EpochMetrics(**rest | {"epoch": epoch, "train_loss": loss})


@pytest.fixture
def desk(database):
    return Desk(database)


def test_priority_goes_first_and_then_arrival(desk):
    first, second, urgent = desk.submit(), desk.submit(), desk.submit(priority=1)
    assert [desk.claim().experiment_id for _ in range(3)] == [urgent, first, second]


def test_a_claim_never_jumps_the_head_of_the_queue(desk):
    large, _ = desk.submit(resources={"cpus_per_worker": 4}), desk.submit()
    assert desk.claim() is None
    assert desk.claim(desk.runner(cpus=4)).experiment_id == large


def test_what_a_shrunken_cluster_cannot_hold_stands_aside(desk):
    large, fitting = desk.submit(resources={"cpus_per_worker": 4}), desk.submit()
    desk.do(order.refit, Capacity((Node(2, 0),)))
    assert desk.claim().experiment_id == fitting
    desk.do(order.refit, Capacity((Node(4, 0),)))
    assert desk.do(order.head).id == large


def test_claimers_on_separate_connections_get_one_job_once(desk, database_url):
    desk.submit()
    rivals = [Desk(Database(database_url)) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        claims = list(pool.map(Desk.claim, rivals))
    for rival in rivals:
        rival.database.close()
    assert sum(claim is not None for claim in claims) == 1


def test_a_claim_or_a_report_that_is_sent_again_changes_nothing(desk):
    id, runner = desk.submit(), desk.runner()
    desk.submit()
    claim = desk.claim(runner)
    assert desk.claim(runner) == claim
    assert desk.report(claim, 1, [1])
    assert desk.report(claim, 1, [1])
    assert (desk.row(id).attempt, desk.losses(id)) == (1, [(1, 1.0)])


def test_a_resume_drops_the_metrics_after_its_checkpoint(desk):
    id = desk.submit()
    lost = desk.claim()
    desk.report(lost, 1, [1], saved=1)
    desk.report(lost, 2, [2])
    desk.lapse(id)
    retry = desk.claim()
    desk.report(retry, 1, [2], loss=0.5)
    assert (retry.resume, desk.losses(id)) == ("at-1", [(1, 1.0), (2, 0.5)])
    assert retry.folder != lost.folder


def test_a_runner_that_lost_its_lease_changes_nothing(desk):
    id = desk.submit()
    lost = desk.claim()
    desk.lapse(id)
    desk.claim()
    before = desk.row(id)
    assert desk.report(lost, 1, [1], saved=1, outcome=Outcome(kind="failed")) is None
    assert (desk.row(id), desk.losses(id)) == (before, [])


def test_a_lapsed_lease_that_nobody_took_is_renewed(desk):
    id = desk.submit()
    claim = desk.claim()
    desk.lapse(id)
    assert "went silent" in desk.row(id).status_reason
    row = desk.report(claim, 1, [1])
    assert (row.status, row.attempt, row.status_reason) == ("running", 1, None)


def test_a_cancelled_experiment_is_not_revived_by_its_old_runner(desk):
    id = desk.submit()
    claim = desk.claim()
    desk.lapse(id)
    desk.stop(id, Status.CANCELLED)
    assert desk.report(claim, 1, [1]) is None


def test_only_attempts_without_progress_count_against_the_limit(desk):
    id = desk.submit()
    for epoch in range(1, 6):
        desk.report(desk.claim(), 1, [epoch], saved=epoch)
        desk.lapse(id)
    for _ in range(SETTINGS.max_retries + 1):
        assert desk.row(id).status == "queued"
        desk.report(desk.claim(), 1, outcome=Outcome(kind="crashed", reason="CUDA error"))
    row = desk.row(id)
    assert row.status == "failed"
    assert row.status_reason == "gave up after 3 attempts without progress: CUDA error"


def test_saving_the_same_position_again_is_no_progress(desk):
    id = desk.submit()
    for _ in range(SETTINGS.max_retries + 2):
        desk.report(desk.claim(), 1, saved=1)
        desk.lapse(id)
    assert desk.row(id).status == "failed"


def test_a_runner_that_does_not_stop_when_asked_is_retired(desk):
    id, runner = desk.submit(), desk.runner()
    desk.claim(runner)
    assert desk.stop(id, Status.CANCELLED).status == "running"
    desk.stop(id, Status.PAUSED)
    desk.lapse(id, "stop_by")
    assert desk.row(id).status == "cancelled"
    assert desk.do(jobs.find, runner.id).fault == "it did not stop when asked"


def test_a_resume_that_overtakes_its_pause_keeps_the_run_going(desk):
    id = desk.submit()
    claim = desk.claim()
    desk.do(experiments.resume, desk.stop(id, Status.PAUSED))
    assert desk.report(claim, 1, saved=1, outcome=Outcome(kind="stopped")).status == "queued"


def test_runners_that_never_start_fail_the_experiment_they_were_for(desk):
    id, shape = desk.submit(), Shape(workers=1, cpus=1, gpus=0)
    for _ in range(SETTINGS.max_retries + 1):
        desk.do(leases.count_failed_start, shape, "No module named torch", SETTINGS)
    assert desk.row(id).status == "failed"
    assert "No module named torch" in desk.row(id).status_reason


def test_a_runner_that_asks_again_after_it_has_reported_starts_a_new_attempt(desk):
    id, runner = desk.submit(), desk.runner()
    dropped = desk.claim(runner)
    desk.report(dropped, 1, [1], saved=1)
    desk.report(dropped, 2, [2])
    again = desk.claim(runner)
    assert desk.report(dropped, 3, [3]) is None
    desk.report(again, 1, [2], loss=0.5)
    row = desk.report(again, 2, outcome=Outcome(kind="failed"))
    assert (row.status, row.attempt, desk.losses(id)) == ("failed", 2, [(1, 1.0), (2, 0.5)])


def test_a_runner_that_never_starts_is_blamed_though_the_nodes_cannot_hold_it(desk):
    large, small_one = desk.submit(resources={"cpus_per_worker": 4}), desk.submit()
    desk.do(order.refit, Capacity((Node(2, 0),)))
    for _ in range(SETTINGS.max_retries + 1):
        desk.do(
            leases.count_failed_start, Shape(workers=1, cpus=4, gpus=0), "no such node", SETTINGS
        )
    assert [desk.row(id).status for id in (large, small_one)] == ["failed", "queued"]


def test_a_blocked_runner_gets_no_work_and_another_takes_over_at_no_cost(desk):
    id, blocked = desk.submit(), Outcome(kind="blocked", reason="node-1 can't write")
    for _ in range(SETTINGS.max_retries + 2):
        runner = desk.runner()
        desk.report(desk.claim(runner), 1, outcome=blocked)
        assert desk.claim(desk.do(jobs.find, runner.id)) is None
    [entry] = desk.do(waiting.overview).items
    assert entry.status_reason == "waiting for the storage: node-1 can't write"
    desk.report(desk.claim(), 1, outcome=Outcome(kind="crashed", reason="CUDA error"))
    assert desk.row(id).status == "queued"


def test_a_pause_whose_checkpoint_finds_no_room_is_still_a_pause(desk):
    id = desk.submit()
    claim = desk.claim()
    desk.report(claim, 1, saved=1)
    desk.stop(id, Status.PAUSED)
    row = desk.report(claim, 2, outcome=Outcome(kind="blocked", reason="no room"))
    assert (row.status, row.checkpoint["key"]) == ("paused", "at-1")
