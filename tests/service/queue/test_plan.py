import pytest
from hypothesis import given
from hypothesis import strategies as st

from dropworks.protocol import Shape
from dropworks.spec import SpecError
from dropworks.spec.experiment import ResourcesSpec
from dropworks_service.queue.capacity import Capacity, Node
from dropworks_service.queue.plan import Runner, plan


def shape(cpus=1, gpus=0, workers=1):
    return Shape(workers=workers, cpus=cpus, gpus=gpus)


FOUR = Capacity((Node(4, 0),))


def test_a_warm_runner_is_used_before_a_new_one_starts():
    decided = plan(FOUR, [Runner("a", shape(2))], [shape(2)] * 200)
    assert (decided.served, decided.start, decided.retire) == (2, [shape(2)], [])


def test_small_jobs_do_not_pass_a_large_one_that_waits():
    decided = plan(FOUR, [Runner("a", shape(), busy=True)], [shape(4), shape(), shape()])
    assert (decided.served, decided.start) == (0, [])


def test_only_the_idle_runners_in_the_way_retire():
    runners = [Runner("old", shape(2), idle_for=9), Runner("recent", shape(), idle_for=1)]
    decided = plan(FOUR, runners, [shape(3)])
    assert ([runner.id for runner in decided.retire], decided.start) == (["old"], [shape(3)])


def test_a_worker_needs_one_node_and_a_fraction_needs_one_gpu():
    two = Capacity((Node(2, 1), Node(2, 1)))
    assert two.holds([shape(2, workers=2)])
    assert not two.holds([shape(3)])
    assert two.holds([shape(gpus=0.5)] * 4)
    assert not two.holds([shape(gpus=0.6)] * 3)


@pytest.mark.parametrize(
    ("nodes", "workers", "expected"),
    [
        ([Node(2, 0)], 1, shape(2)),
        ([Node(2, 0)], 2, shape(1, workers=2)),
        ([Node(64, 0)], 1, shape(8)),
        ([Node(0, 0), Node(16, 4)], 1, shape(4, gpus=1)),
    ],
)
def test_defaults_follow_the_cluster(nodes, workers, expected):
    request = ResourcesSpec(workers=workers)
    assert Capacity(tuple(nodes)).shape_for(request, can_grow=False) == expected


def test_too_large_a_request_is_refused_unless_the_cluster_can_grow():
    request = ResourcesSpec(workers=99, gpus_per_worker=1)
    with pytest.raises(SpecError, match="the cluster has 4 CPUs and 0 GPUs on 1 node"):
        FOUR.shape_for(request, can_grow=False)
    assert FOUR.shape_for(request, can_grow=True) == shape(gpus=1, workers=99)


shapes = st.builds(shape, st.integers(1, 4))


@given(st.lists(st.tuples(shapes, st.booleans()), max_size=4), st.lists(shapes, max_size=6))
def test_a_plan_never_overfills_the_cluster_or_retires_a_busy_runner(existing, queue):
    runners = []
    for at, (size, busy) in enumerate(existing):
        if FOUR.holds([size, *(runner.shape for runner in runners)]):
            runners.append(Runner(str(at), size, busy=busy))
    decided = plan(FOUR, runners, queue)
    assert FOUR.holds([r.shape for r in runners if r not in decided.retire] + decided.start)
    assert not any(runner.busy for runner in decided.retire)
    if queue and not any(runner.busy for runner in runners):
        assert decided.served >= 1


def test_a_runner_that_cannot_write_keeps_its_place_and_serves_nobody():
    blocked = [Runner("a", shape(2), storage_fault="no room")]
    decided = plan(FOUR, blocked, [shape(2)] * 2)
    assert (decided.served, decided.start, decided.retire) == (1, [shape(2)], [])
