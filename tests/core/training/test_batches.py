import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dropworks.spec import ExperimentSpec
from dropworks.training import batches


def cifar(**training):
    return ExperimentSpec.parse({"dataset": {"name": "cifar10"}, "training": training})


@settings(max_examples=40)
@given(st.integers(1, 40), st.integers(1, 12), st.integers(1, 5))
def test_the_workers_shards_hold_each_example_of_the_batch_once(count, batch_size, workers):
    spec = cifar(batch_size=batch_size)
    drawn = batches.draw_epoch(spec, torch.arange(count), 0, 4)
    sizes, width = batches.batch_sizes(count, batch_size), batches.shard_width(spec, count, workers)
    starts = sizes.cumsum(0) - sizes
    shards = [batches.shard(drawn, starts, sizes, width, rank, workers) for rank in range(workers)]
    assert sorted(drawn[:, batches.INDEX].tolist()) == list(range(count))
    for step, expected in enumerate(drawn.split(sizes.tolist())):
        rows = torch.cat([rows[step, : counts[step]] for rows, counts in shards])
        assert torch.equal(rows[rows[:, batches.LABEL] != batches.IGNORED], expected)


def test_each_image_gets_its_own_crop_and_flip():
    images = torch.randint(256, (200, 8, 8, 3), dtype=torch.uint8)
    rows = batches.draw_epoch(cifar(), torch.arange(200), 0, 2)
    crops = batches.augmented(batches.Batch(images, rows, None), 6, flips=True)
    for crop, (index, label, top, left, flip) in zip(crops, rows.tolist(), strict=True):
        expected = images[index, top : top + 6, left : left + 6]
        assert label == index
        assert torch.equal(crop, expected.flip(1) if flip else expected)
    assert len(rows[:, 2:].unique(dim=0)) == 3 * 3 * 2


def test_the_draw_changes_with_the_epoch_and_the_seed():
    labels = torch.arange(50)
    draws = [
        batches.draw_epoch(cifar(seed=seed), labels, epoch, 4)
        for seed in (0, 1)
        for epoch in (0, 1)
    ]
    assert len(torch.stack(draws).unique(dim=0)) == 4


@given(st.integers(1, 1000), st.integers(1, 120))
def test_no_batch_is_under_half_the_size_and_a_resume_keeps_the_plan(count, batch_size):
    sizes = batches.batch_sizes(count, batch_size).tolist()
    assert (sum(sizes), len(sizes)) == (count, -(-count // batch_size))
    assert min(count, batch_size / 2) <= min(sizes) <= max(sizes) <= batch_size
    for done in (1, len(sizes) - 1):
        assert batches.batch_sizes(sum(sizes[done:]), batch_size).tolist() == sizes[done:]
