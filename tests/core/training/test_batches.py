import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dropworks.spec import ExperimentSpec
from dropworks.training import batches
from tests.core.training.runs import prepared, small


def cifar(**training):
    return ExperimentSpec.parse({"dataset": {"name": "cifar10"}, "training": training})


@settings(max_examples=40)
@given(st.integers(1, 40), st.integers(1, 12), st.integers(1, 5))
def test_the_workers_shards_hold_each_example_of_the_batch_once(count, batch_size, workers):
    spec = cifar(batch_size=batch_size)
    sizes, width = batches.batch_sizes(count, batch_size), batches.shard_width(spec, count, workers)
    starts = sizes.cumsum(0) - sizes
    shards = [batches.shard(starts, sizes, width, rank, workers) for rank in range(workers)]
    for step, expected in enumerate(torch.arange(count).split(sizes.tolist())):
        run = [(places[step, : n[step]], padding[step, : n[step]]) for places, padding, n in shards]
        assert torch.equal(torch.cat([places[~padding] for places, padding in run]), expected)
        assert all(len(places) >= 2 for places, _ in run)


def test_each_epoch_and_seed_has_its_own_order_of_all_examples(tmp_path):
    data = prepared(small(), tmp_path)
    orders = [batches.shuffle(data, seed, epoch)[:, 0] for seed in (0, 1) for epoch in (0, 1)]
    assert len(torch.stack(orders).unique(dim=0)) == 4
    assert all(sorted(order.tolist()) == list(range(150)) for order in orders)


@given(st.integers(1, 1000), st.integers(1, 120))
def test_no_batch_is_under_half_the_size_and_a_resume_keeps_the_plan(count, batch_size):
    sizes = batches.batch_sizes(count, batch_size).tolist()
    assert (sum(sizes), len(sizes)) == (count, -(-count // batch_size))
    assert min(count, batch_size / 2) <= min(sizes) <= max(sizes) <= batch_size
    for done in (1, len(sizes) - 1):
        assert batches.batch_sizes(sum(sizes[done:]), batch_size).tolist() == sizes[done:]
